// HTTP requests to the server. URLs are relative, so they include the token in the page's URL.

import { Observable } from "./observable.js";
import { unpackTimeline } from "./packed.js";

const UTF8 = new TextDecoder();

/**
 * The response type of each route.
 * @typedef {{
 *   program: Api.ProgramInfo,
 *   status: Api.Status,
 *   overview: Api.Overview,
 *   "packed-timeline": Api.Timeline,
 *   "span-rate": [Api.TimeWindow, number[]],
 *   queues: [Api.TimeWindow, Api.QueueView[]],
 *   branches: [Api.TimeWindow, Api.BranchView[]],
 *   streams: [Api.TimeWindow, Api.StreamsView],
 *   loops: Api.LoopView[],
 *   conflicts: Api.ConflictsView,
 *   analysis: Api.Analysis,
 *   thunks: Api.ThunkTable,
 *   thunk: Api.ThunkDetail | null,
 *   seek: Api.LaneSpan | null,
 *   span: Api.SpanDetail | null,
 *   source: string | null,
 *   value: Api.BufferSummary,
 *   diff: Api.Diff,
 *   holds: Api.Hold,
 *   uploads: number,
 *   control: null,
 * }} Responses
 */

/** @typedef {Record<string, string | number | boolean | null | undefined>} Parameters */

/** An error response from the server, with its body as the message. */
export class RequestError extends Error {
  /** @param {Uint8Array} body */
  static from = (body) => new RequestError(UTF8.decode(body).trim());
}

/** The most recent error, which a toast displays. */
export const lastError = new Observable(/** @type {{ message: string } | null} */ (null));

/** @param {unknown} error */
export function reportError(error) {
  lastError.set({ message: error instanceof Error ? error.message : String(error) });
}

/**
 * @param {keyof Responses} name
 * @param {Parameters} parameters null and undefined values are omitted
 */
export function buildPath(name, parameters) {
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(parameters)) {
    if (value != null) query.set(key, String(value));
  }
  return `/${name}?${query}`;
}

/**
 * @template {keyof Responses} Name
 * @param {Name} name
 * @param {Uint8Array} body
 * @returns {Responses[Name]}
 */
export const decodeResponse = (name, body) =>
  /** @type {Responses[Name]} */ (
    name === "packed-timeline" ? unpackTimeline(body) : JSON.parse(UTF8.decode(body) || "null")
  );

/**
 * @template {keyof Responses} Name
 * @param {Name} name
 * @param {Parameters} [parameters]
 * @param {RequestInit} [init]
 */
export async function sendRequest(name, parameters = {}, init = {}) {
  const response = await fetch(`api${buildPath(name, parameters)}`, init);
  const body = new Uint8Array(await response.arrayBuffer());
  if (!response.ok) throw RequestError.from(body);
  return decodeResponse(name, body);
}

/** @param {Api.Command} command */
export function sendCommand(command) {
  const headers = { "content-type": "application/json" };
  const body = JSON.stringify(command);
  return sendRequest("control", {}, { method: "POST", headers, body }).catch(reportError);
}
