// Keeps the response to a query current while the program runs.

import { RequestError, reportError } from "./api.js";
import { pendingSession, sendQuery, connectionState, workbench } from "./connection.js";
import { useLayoutEffect, useMemo, useState } from "./html.js";
import { route, useRoute } from "./route.js";

/** @import { Responses, Parameters } from "./api.js" */

/** A query's cooldown as a multiple of its duration, so that an expensive view cannot slow the run. */
const COOLDOWN_FACTOR = 9;
/** The part of that duration that is attributed to the round trip and to batching. */
const ROUND_TRIP_MS = 30;
/** After its cooldown, a query waits this long for a new state, so that both render in one frame. */
const STATE_WAIT_MS = 120;

/**
 * Keeps at most one query in flight, and always ends with the response to the latest one.
 * @template T
 */
class QueryScheduler {
  /** @type {(() => Promise<T>) | null} */
  #query = null;
  #busy = false;
  #cooldownEnd = 0;
  #lastCost = 0;
  /** @type {"no" | "when rested" | "now"} */
  #pendingRefresh = "no";
  /** @type {number | undefined} */
  #timer;

  /**
   * @param {(response: T) => void} onResponse
   * @param {(rejection: RequestError) => void} onError
   * @param {number} periodMs
   */
  constructor(onResponse, onError, periodMs) {
    this.onError = onError;
    this.onResponse = onResponse;
    this.periodMs = periodMs;
  }

  /** @param {(() => Promise<T>) | null} query */
  setQuery(query) {
    this.#query = query;
    this.requestRefresh("now");
  }

  /** @param {"when rested" | "now"} when */
  requestRefresh(when) {
    if (this.#pendingRefresh !== "now") this.#pendingRefresh = when;
    this.#runIfDue();
  }

  async #runIfDue() {
    clearTimeout(this.#timer);
    if (this.#busy || this.#pendingRefresh === "no" || !this.#query) return;
    const started = performance.now();
    if (this.#pendingRefresh === "when rested" && started < this.#cooldownEnd) {
      this.#timer = setTimeout(() => this.#runIfDue(), this.#cooldownEnd + STATE_WAIT_MS - started);
      return;
    }
    this.#busy = true;
    this.#pendingRefresh = "no";
    try {
      this.onResponse(await this.#query());
    } catch (error) {
      // A lost connection has its own banner, and the views of an unloaded program are unmounted.
      if (error instanceof RequestError && workbench.value?.stage.is === "ready")
        this.onError(error);
    }
    const cost = performance.now() - started - ROUND_TRIP_MS;
    // Ignore a single slow response, which may only mean that the machine was busy.
    const usualCost = Math.min(cost, this.#lastCost);
    this.#lastCost = cost;
    this.#cooldownEnd = started + Math.max(this.periodMs, usualCost * (1 + COOLDOWN_FACTOR));
    this.#busy = false;
    this.#runIfDue();
  }
}

/**
 * A key that changes on a pause, a step or the end of the program, which must render without delay.
 * @param {Api.SessionState} state
 */
const getTransitionKey = ({ status }) => JSON.stringify([status.phase, status.pause]);

/**
 * @typedef {object} Options
 * @property {unknown} [body]
 * @property {(rejection: RequestError) => void} [onError] replaces the default error toast
 * @property {number} [periodMs] the minimum interval between updates
 */

/**
 * The response at the viewed timestamp. The previous response remains until the next arrives.
 * @template {keyof Responses} Name
 * @param {Name} name
 * @param {Parameters | null} [parameters] null disables the query
 * @param {Options} [options]
 */
export const useQuery = (name, parameters = {}, options = {}) =>
  useQueryResult(name, parameters, options)[0];

/**
 * As {@link useQuery}, but also returns the request body that produced the response.
 * @template {keyof Responses} Name
 * @param {Name} name
 * @param {Parameters | null} parameters
 * @param {Options} options
 * @returns {[answer?: Responses[Name], body?: unknown]}
 */
export function useQueryResult(name, parameters, { body, onError = reportError, periodMs = 0 }) {
  const [response, setResponse] = useState(/** @type {[Responses[Name]?, unknown?]} */ ([]));
  const scheduler = useMemo(() => new QueryScheduler(setResponse, onError, periodMs), []);
  const snapshotParameters = { at_ns: useRoute("at"), held: useRoute("held") };
  const allParameters = parameters && { ...snapshotParameters, ...parameters };

  useLayoutEffect(() => {
    scheduler.setQuery(
      allParameters && (async () => [await sendQuery(name, allParameters, body), body]),
    );
  }, [name, JSON.stringify([allParameters, body])]);

  useLayoutEffect(() => {
    let lastState = pendingSession.value;
    const subscriptions = [
      pendingSession.subscribe(() => {
        const before = lastState;
        lastState = pendingSession.value;
        const hasNewRevision =
          route.value.at === undefined && before.revision !== lastState.revision;
        if (getTransitionKey(before) !== getTransitionKey(lastState))
          scheduler.requestRefresh("now");
        else if (hasNewRevision) scheduler.requestRefresh("when rested");
      }),
      connectionState.subscribe(
        () => connectionState.value === "open" && scheduler.requestRefresh("now"),
      ),
    ];
    return () => {
      subscriptions.forEach((unsubscribe) => unsubscribe());
      scheduler.setQuery(null);
    };
  }, []);

  return parameters ? response : [];
}
