// The WebSocket that carries the server's states and query responses, and reconnects automatically.
// ui-web/src/socket.rs describes its messages.

import { decodeResponse, buildPath, RequestError } from "./api.js";
import { Observable, useSelector } from "./observable.js";

/** @import { Responses, Parameters } from "./api.js" */

const RETRY_MS = 1000;
/** Three missed heartbeats: a tunnel can fail without closing the socket. */
const HEARTBEAT_TIMEOUT_MS = 6500;
/** The longest time that received updates wait for outstanding responses. */
const BATCH_TIMEOUT_MS = 25;

/** `refused` means that another server, with another token, has taken the port. */
export const connectionState = new Observable(
  /** @type {"connecting" | "open" | "lost" | "refused"} */ ("connecting"),
);

export const workbench = new Observable(/** @type {Api.WorkbenchState | null} */ (null));

/** The latest session state. It persists after the program is unloaded, so views always have one. */
export const session = new Observable(/** @type {Api.SessionState} */ ({}));

/** The next value of `session`. Responses to queries sent now are rendered together with it. */
export const pendingSession = new Observable(session.value);

/** @type {WebSocket | undefined} */
let socket;
/** @type {number | undefined} */
let reconnectTimer;

/** @type {Map<number, { onResponse: (status: number, body: Uint8Array) => void, onDisconnect: () => void }>} */
const pendingRequests = new Map();
let lastId = 0;

/** @type {(() => void)[]} */
const batchedUpdates = [];
/** @type {number | undefined} */
let batchTimer;

export function connect() {
  // A hidden tab disconnects, so that it causes no overhead for the run.
  document.addEventListener("visibilitychange", openSocket);
  openSocket();
}

function closeSocket() {
  clearTimeout(reconnectTimer);
  if (socket) socket.onmessage = socket.onclose = null;
  socket?.close();
  socket = undefined;
  for (const { onDisconnect } of pendingRequests.values()) onDisconnect();
  pendingRequests.clear();
  flushUpdates();
}

function openSocket() {
  closeSocket();
  if (connectionState.value === "open") connectionState.set("connecting");
  if (document.hidden && workbench.value) return;
  socket = new WebSocket(new URL("api/socket", location.href).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onclose = scheduleReconnect;
  socket.onmessage = ({ data }) => {
    resetHeartbeatTimer();
    if (typeof data !== "string") return handleResponse(data);
    handleState(JSON.parse(data));
    connectionState.set("open");
  };
  resetHeartbeatTimer();
}

function resetHeartbeatTimer() {
  clearTimeout(reconnectTimer);
  reconnectTimer = setTimeout(scheduleReconnect, HEARTBEAT_TIMEOUT_MS);
}

async function scheduleReconnect() {
  closeSocket();
  if (connectionState.value !== "refused") connectionState.set("lost");
  reconnectTimer = setTimeout(openSocket, RETRY_MS);
  // A WebSocket does not expose the HTTP status of a failure.
  const probe = await fetch("api/state", { signal: AbortSignal.timeout(RETRY_MS) }).catch(() => {});
  if (connectionState.value !== "open")
    connectionState.set(probe?.status === 403 ? "refused" : "lost");
}

/** @param {Api.WorkbenchState | null} state null for a heartbeat */
function handleState(state) {
  if (!state) return;
  const { stage } = state;
  if (stage.is === "ready") pendingSession.set(stage);
  batchUpdate(() => {
    if (stage.is === "ready") session.set(stage);
    workbench.set(state);
  });
}

/** @param {ArrayBuffer} message */
function handleResponse(message) {
  const header = new DataView(message);
  const id = header.getUint32(0, true);
  const request = pendingRequests.get(id);
  pendingRequests.delete(id);
  batchUpdate(() => request?.onResponse(header.getUint16(4, true), new Uint8Array(message, 6)));
}

/**
 * Rendering has a high cost per frame, so a state and the responses that it triggers share one frame.
 * @param {() => void} applyUpdate
 */
function batchUpdate(applyUpdate) {
  batchedUpdates.push(applyUpdate);
  if (pendingRequests.size === 0) flushUpdates();
  else batchTimer ??= setTimeout(flushUpdates, BATCH_TIMEOUT_MS);
}

function flushUpdates() {
  clearTimeout(batchTimer);
  batchTimer = undefined;
  for (const applyUpdate of batchedUpdates.splice(0)) applyUpdate();
}

/**
 * As `sendRequest`, but over the WebSocket, for frequent queries.
 * @template {keyof Responses} Name
 * @param {Name} name
 * @param {Parameters} parameters
 * @param {unknown} [body]
 * @returns {Promise<Responses[Name]>}
 */
export const sendQuery = (name, parameters, body) =>
  new Promise((resolve, reject) => {
    const onDisconnect = () => reject(new Error("The connection is lost."));
    if (socket?.readyState !== WebSocket.OPEN) return onDisconnect();
    pendingRequests.set(++lastId, {
      onDisconnect,
      onResponse: (status, bytes) =>
        status === 200 ? resolve(decodeResponse(name, bytes)) : reject(RequestError.from(bytes)),
    });
    const path = buildPath(name, parameters);
    socket.send(JSON.stringify({ id: lastId, path, body: JSON.stringify(body) }));
  });

/**
 * Whether the program can still emit spans.
 * @param {Api.SessionState} state
 */
export const isLive = ({ steering, status }) =>
  steering !== null && status.phase !== "finished" && status.phase !== "failed";

export const useLive = () => useSelector(session, isLive);
