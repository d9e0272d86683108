// The time range that the timeline shows, and the operations that move it.

import { useLatest, useSelector } from "../../lib/observable.js";
import { session } from "../../lib/connection.js";
import { useLayoutEffect } from "../../lib/html.js";
import { padRange, renderedEndNs, pinSnapshot, useWindow } from "../../lib/view-time.js";
import { clamp } from "../../lib/numbers.js";
import { useQuery } from "../../lib/query.js";
import { replaceRoute, useRoute } from "../../lib/route.js";

/** @import { Range } from "./layout.js" */

const MIN_RANGE_NS = 10;
/** The width of an aggregate. One pixel would double the items to send and draw, with no visible gain. */
const AGGREGATE_PX = 2;
/** The clock leads the latest span by up to this much, and by any amount during a pause. */
const CLOCK_LEAD_NS = 50e6;

/**
 * Shows a range, clamped so that it overlaps the run, and pins the view.
 * @param {Range} range
 */
export function setRange({ start, end }) {
  const { start_ns, end_ns } = session.value.status;
  const length = clamp(end - start, MIN_RANGE_NS, (end_ns - start_ns) * 1.5);
  const middle = clamp((start + end) / 2, start_ns - length / 4, end_ns + length / 4);
  const range = { start: middle - length / 2, end: middle + length / 2 };
  replaceRoute(range);
  pinSnapshot();
  return range;
}

export function showAll() {
  const { start_ns, end_ns } = session.value.status;
  setRange({ start: start_ns, end: end_ns });
}

/** @param {Api.TimelineItem} item */
export const fitItem = (item) => setRange(padRange(item.start_ns, item.end_ns));

/**
 * The range in the route, or else the one that follows the live program, with its timeline.
 * @param {number} width
 */
export function useRange(width) {
  const pixels = Math.ceil(width / AGGREGATE_PX);
  const [start, end, window] = [useRoute("start"), useRoute("end"), useWindow(pixels)];
  const paused = useSelector(session, ({ status }) => status.pause !== null);
  const explicitRange =
    start !== undefined && end !== undefined && start < end ? { start, end } : null;
  const parameters = explicitRange
    ? { start_ns: explicitRange.start, end_ns: explicitRange.end, pixels, at_ns: undefined }
    : { ...window, to_last_span: paused || (window.last_ns ?? Infinity) < CLOCK_LEAD_NS };
  const timeline = useQuery("packed-timeline", pixels > 0 ? parameters : null);
  const range =
    explicitRange ?? (timeline && { start: timeline.window.start_ns, end: timeline.window.end_ns });

  useLayoutEffect(() => {
    renderedEndNs.set(timeline?.window.end_ns);
    return () => renderedEndNs.set(undefined);
  }, [timeline]);

  // Several moves may occur between two renders.
  const latest = useLatest(range);
  /** @param {(start: number, length: number) => [start: number, length: number]} change */
  const move = (change) => {
    if (!latest.current) return;
    const [start, length] = change(latest.current.start, latest.current.end - latest.current.start);
    latest.current = setRange({ start, end: start + length });
  };
  return {
    timeline,
    range,
    /** @param {number} fraction of the range's length; zero only pins the view */
    pan: (fraction) => move((start, length) => [start + fraction * length, length]),
    /**
     * @param {number} factor above one zooms in
     * @param {number} pivot the fixed point, as a fraction of the range
     */
    zoom: (factor, pivot) =>
      move((start, length) => {
        const next = Math.max(MIN_RANGE_NS, length / factor);
        return [start + pivot * (length - next), next];
      }),
    /** @param {Api.TimelineItem} item */
    reveal: (item) =>
      move((start, length) => {
        const inView = item.start_ns < start + length && item.end_ns > start;
        return [inView ? start : item.start_ns - length / 2, length];
      }),
  };
}
