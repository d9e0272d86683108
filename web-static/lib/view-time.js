// The time that the views show: following the live program, pinning a snapshot, and rewinding.

import { reportError, sendRequest } from "./api.js";
import { Observable, useSelector } from "./observable.js";
import { isLive, session, useLive } from "./connection.js";
import { getItemThunk } from "./spans.js";
import {
  replaceRoute,
  pushRoute,
  route,
  buildThunkSelection,
  formatSpanKey,
  useRoute,
} from "./route.js";

/** The window lengths in nanoseconds, by label. An undefined length is the whole run. */
export const WINDOW_LENGTHS = new Map([
  ["all", undefined],
  ["1 min", 60e9],
  ["10 s", 10e9],
  ["1 s", 1e9],
  ["100 ms", 100e6],
  ["10 ms", 10e6],
  ["1 ms", 1e6],
]);

/** The default window of a live timeline has at most about this many spans. */
const MAX_INITIAL_SPANS = 40_000;

/** The current view's key of {@link WINDOW_LENGTHS}, and the route field that stores it. */
export function useWindowLength() {
  /** @type {"tail" | "last"} */
  const field = useRoute("view") === "timeline" ? "tail" : "last";
  const [chosen, live] = [useRoute(field), useLive()];
  const defaultLength = useSelector(
    session,
    ({ status }) => field === "tail" && getDefaultLength(status),
  );
  if (chosen && WINDOW_LENGTHS.has(chosen)) return { field, length: chosen };
  return { field, length: live ? defaultLength || "10 s" : "all" };
}

/**
 * Uses the mean span rate of the whole run, so that a burst does not change the scale.
 * @param {Api.Status} status
 */
function getDefaultLength({ spans, start_ns, now_ns }) {
  const longest = Math.min(
    1e9,
    (MAX_INITIAL_SPANS * (now_ns - start_ns + 1e9)) / (spans.emitted + 1),
  );
  return [...WINDOW_LENGTHS].find(([, ns]) => ns !== undefined && ns <= longest)?.[0] ?? "1 ms";
}

/** The parameters of a query's window. */
export const useWindow = (pixels = 200) => ({
  last_ns: WINDOW_LENGTHS.get(useWindowLength().length),
  pixels,
});

/** The end of the rendered timeline, which identifies the snapshot that it was drawn from. */
export const renderedEndNs = new Observable(/** @type {number | undefined} */ (undefined));

/** Pins the view to a snapshot, unless it is pinned already or not live. The program continues. */
export async function pinSnapshot() {
  if (route.value.at !== undefined || !isLive(session.value)) return;
  const estimatedNs = renderedEndNs.value ?? session.value.status.now_ns;
  replaceRoute({ at: estimatedNs });
  try {
    const { held: snapshotId, at_ns } = await sendRequest(
      "holds",
      { drawn_ns: renderedEndNs.value },
      { method: "POST" },
    );
    if (route.value.at === undefined) releaseSnapshot(snapshotId);
    else
      replaceRoute({
        held: snapshotId,
        at: route.value.at === estimatedNs ? at_ns : route.value.at,
      });
  } catch (error) {
    reportError(error);
  }
}

/** @param {number} snapshotId */
function releaseSnapshot(snapshotId) {
  // The server evicts old snapshots itself, so a failure is harmless.
  sendRequest("holds", { held: snapshotId }, { method: "DELETE" }).catch(() => {});
}

export function followLive() {
  if (route.value.held !== undefined) releaseSnapshot(route.value.held);
  replaceRoute({ at: undefined, held: undefined, start: undefined, end: undefined });
}

export const toggleSnapshotPin = () =>
  route.value.at === undefined ? pinSnapshot() : followLive();

/** @param {number} timestampNs */
export function rewindTo(timestampNs) {
  pinSnapshot();
  replaceRoute({ at: timestampNs, start: undefined, end: undefined });
}

/**
 * The range from `start` to `end` with padding on each side.
 * @param {number} start
 * @param {number} end
 */
export function padRange(start, end) {
  const padding = Math.max((end - start) * 0.15, 5);
  return { start: start - padding, end: end + padding };
}

/**
 * @param {number} start
 * @param {number} end
 * @param {import("./route.js").Route} [selection]
 */
export function showTimeRange(start, end, selection = {}) {
  pushRoute({ view: "timeline", ...padRange(start, end), ...selection });
  pinSnapshot();
}

/** @param {Api.TimelineItem} item */
export const buildItemSelection = (item) => ({
  ...buildThunkSelection(getItemThunk(item)),
  span: item.count > 1 ? undefined : formatSpanKey(item),
});

/**
 * Selects a span and shows it in the timeline, with its surroundings.
 * @param {Api.TimelineItem} item
 */
export function showSpan(item) {
  const length = item.end_ns - item.start_ns;
  showTimeRange(item.start_ns - 2 * length, item.end_ns + 2 * length, buildItemSelection(item));
}

/**
 * Finds the nearest retained span of thunk `id`, and reports an error if there is none.
 * @param {number} id
 * @param {Api.SeekDirection} towards
 * @param {number} [from_ns] defaults to the viewed timestamp
 */
export async function seekSpan(id, towards, from_ns) {
  await pinSnapshot();
  const { held: snapshotId, at: timestampNs = session.value.status.end_ns } = route.value;
  const found = await sendRequest("seek", {
    id,
    towards,
    from_ns: from_ns ?? timestampNs,
    held: snapshotId,
  }).catch(reportError);
  if (found === null) reportError(`No ${towards} span of this thunk is kept.`);
  return found?.item;
}
