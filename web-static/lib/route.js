// The view, the selection and the viewed timestamp, which are stored in the URL fragment.

import { Observable, useSelector } from "./observable.js";

/**
 * @typedef {object} Route
 * @property {string} [view]
 * @property {number} [thunk]
 * @property {number} [after] with `thunk`, selects the edge from this earlier thunk
 * @property {number} [value]
 * @property {string} [span] see {@link formatSpanKey}
 * @property {number} [start] the timeline's range
 * @property {number} [end]
 * @property {number} [at] the timestamp at which the view is pinned
 * @property {number} [held] the id of the server's pinned snapshot
 * @property {string} [last] the window length of the charts
 * @property {string} [tail] the window length of the timeline
 * @property {string} [filter]
 * @property {string} [sort]
 */

const NUMBER_FIELDS = ["thunk", "after", "value", "start", "end", "at", "held"];
const STRING_FIELDS = ["view", "span", "last", "tail", "filter", "sort"];

/** Browsers rate-limit `history.replaceState`. */
const DEBOUNCE_MS = 150;

/** @type {Route} */
export const NO_SELECTION = {
  thunk: undefined,
  after: undefined,
  value: undefined,
  span: undefined,
};

export const route = new Observable(/** @type {Route} */ ({}));

/** @type {number | undefined} */
let debounceTimer;

export function syncRouteWithUrl() {
  const readUrl = () => {
    clearTimeout(debounceTimer);
    route.set(parseRoute(location.hash.slice(1)));
  };
  addEventListener("popstate", readUrl);
  readUrl();
}

/**
 * @param {string} fragment
 * @returns {Route}
 */
function parseRoute(fragment) {
  /** @type {Record<string, string | number>} */
  const fields = {};
  for (const [key, text] of new URLSearchParams(fragment)) {
    if (STRING_FIELDS.includes(key)) fields[key] = text;
    if (NUMBER_FIELDS.includes(key) && Number.isFinite(Number(text))) fields[key] = Number(text);
  }
  return fields;
}

/** @param {Route} change */
export function buildHref(change) {
  const fields = Object.entries({ ...route.value, ...change }).filter(
    ([, value]) => (value ?? "") !== "",
  );
  return `#${new URLSearchParams(fields.map(([key, value]) => [key, String(value)]))}`;
}

const replaceUrl = () => history.replaceState(null, "", buildHref({}));

/**
 * Applies `change` as a new history entry.
 * @param {Route} change
 */
export function pushRoute(change) {
  if (buildHref(change) === buildHref({})) return;
  if (location.hash !== buildHref({})) replaceUrl();
  history.pushState(null, "", buildHref(change));
  route.set({ ...route.value, ...change });
}

/**
 * Applies `change` to the current history entry. The URL update is debounced.
 * @param {Route} change
 */
export function replaceRoute(change) {
  route.set({ ...route.value, ...change });
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(replaceUrl, DEBOUNCE_MS);
}

/**
 * @template {keyof Route} Key
 * @param {Key} key
 */
export const useRoute = (key) => useSelector(route, (fields) => fields[key]);

/**
 * @param {number | null | undefined} thunk
 * @returns {Route}
 */
export const buildThunkSelection = (thunk) => ({ ...NO_SELECTION, thunk: thunk ?? undefined });

/**
 * @param {number} earlier
 * @param {number} later
 * @returns {Route}
 */
export const buildEdgeSelection = (earlier, later) => ({
  ...buildThunkSelection(later),
  after: earlier,
});

/** @param {number} value */
export const buildValueSelection = (value) => ({ ...NO_SELECTION, value });

/** @param {Api.SpanRef} span */
export const formatSpanKey = (span) =>
  [span.kind, span.subject, span.device, span.start_ns].join("_");

/**
 * The parameters of the `span` query.
 * @param {string} key
 */
export function parseSpanKey(key) {
  const [kind, subject, device, start_ns] = key.split("_");
  return { kind, subject: subject || undefined, device, start_ns };
}
