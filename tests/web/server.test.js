// The server, with no browser: its guards, its queues and its slow clients.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { unpackTimeline } from "../../web-static/lib/packed.js";
import {
  getFixturePath,
  resolveRepositoryPath,
  startServer,
  startTunnel,
  waitUntil,
} from "./harness.js";

const TRAINING = getFixturePath("infeed_training-jax0.5");

/** @param {...string} args */
const runPython = async (...args) =>
  (await promisify(execFile)(process.env.PYTHON ?? "python3", args)).stdout;

/**
 * Unlike `fetch`, this sends any header, and does not read the response body.
 * @param {string | URL} address
 * @param {import("node:http").RequestOptions} [options]
 * @returns {Promise<import("node:http").IncomingMessage>}
 */
async function sendRawRequest(address, options = {}) {
  const [response] = await once(request(address, { agent: false, ...options }).end(), "response");
  return response;
}

test("requests with no token, a foreign Host or a foreign Origin are rejected", async (t) => {
  const { address } = await startServer(t, "--infeed-rate", "5");
  const { origin, hostname, pathname } = new URL(address);
  assert.equal(hostname, "127.0.0.1");

  const upgrade = {
    connection: "upgrade",
    upgrade: "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": btoa("sixteen letters."),
  };
  const [accepted, socket] = await once(
    request(`${address}api/socket`, { headers: { ...upgrade, origin } }).end(),
    "upgrade",
  );
  socket.destroy();
  assert.equal(accepted.statusCode, 101);

  /** @type {[string, Record<string, string>, number][]} */
  const cases = [
    [address, {}, 200],
    [`${address}api/state`, {}, 200],
    [`${address}api/state`, { host: "localhost:2222", origin: "http://localhost:2222" }, 200],
    [`${origin}/`, {}, 403],
    [`${origin}/main.js`, {}, 403],
    [`${origin}/api/state`, {}, 403],
    [`${origin}/${"0".repeat(32)}/api/state`, {}, 403],
    [address, { host: "foreign.test" }, 403],
    [`${address}api/state`, { origin: "http://foreign.test" }, 403],
    [`${origin}/api/socket`, upgrade, 403],
    [`${address}api/socket`, { ...upgrade, host: "foreign.test" }, 403],
    [`${address}api/socket`, { ...upgrade, origin: "http://foreign.test" }, 403],
    [`${address}..%2fCargo.toml`, {}, 404],
  ];
  for (const [url, headers, status] of cases) {
    const response = await sendRawRequest(url, { headers });
    const body = (await response.toArray()).join("");
    assert.equal(response.statusCode, status, `${url} ${JSON.stringify(headers)}`);
    assert.match(String(response.headers["content-security-policy"]), /default-src 'none'/);
    assert(!body.includes(pathname.slice(1, -1)), "the token is shown");
  }
});

test("only source files that the program names are read", async (t) => {
  const server = await startServer(t, "--infeed-rate", "5");
  await server.waitForPhase("running");
  assert.match(await server.get("source?file=train.py"), /lax\.infeed/);
  for (const file of [
    resolveRepositoryPath("Cargo.toml"),
    resolveRepositoryPath("examples/feed_over_http.py"),
  ]) {
    assert.equal(await server.get(`source?${new URLSearchParams({ file })}`), null);
  }
});

test("unusual parameters get a response or an error message, and the server keeps running", async (t) => {
  const server = await startServer(t, getFixturePath("gated_rnn-jax0.12"), "--repeat", "2");
  await server.waitForPhase("finished");
  const windows = [
    "pixels=0",
    "pixels=4000000000",
    "start_ns=9&end_ns=1",
    "start_ns=-1e308&end_ns=1e308",
    "last_ns=-1",
    "at_ns=-5",
    "held=77",
  ];
  for (const query of [
    "overview",
    "timeline",
    "span-rate",
    "queues",
    "branches",
    "streams",
    "thunk",
  ]) {
    for (const window of windows)
      assert.notEqual(await server.get(`${query}?id=0&${window}`), null);
  }
  assert.equal(await server.get("thunk?id=4000000000"), null);
  assert.equal(await server.get("seek?id=4000000000&from_ns=0&towards=later"), null);
  assert.equal(await server.get("span?kind=thunk&subject=4000000000&device=9&start_ns=1"), null);

  /** @type {[string, RequestInit, number, RegExp][]} */
  const invalidRequests = [
    ["timeline?start_ns=NaN", {}, 400, /finite/],
    ["timeline?pixels=many", {}, 400, /pixels/],
    ["diff?before=5", {}, 404, /upload 5/],
    ["outfeed?wait_s=-1", { method: "POST" }, 400, /wait_s/],
    ["uploads", { method: "POST", body: "not a recording" }, 400, /recording/],
  ];
  for (const [path, init, status, reason] of invalidRequests) {
    const response = await fetch(`${server.address}api/${path}`, init);
    assert.equal(response.status, status, path);
    assert.match(await response.text(), reason);
  }
});

test("the Python example feeds the infeed and drains XLA's own outfeed", async (t) => {
  const queues = ["--infeed", "api", "--outfeed", "api", "--queue-capacity", "2"];
  const server = await startServer(
    t,
    TRAINING,
    "--inputs",
    join(TRAINING, "inputs.npz"),
    "--repeat",
    "1",
    ...queues,
  );
  await waitUntil(server.getStatus);

  // A client that disconnects while it waits must not consume a transfer.
  await assert.rejects(
    fetch(`${server.address}api/outfeed`, { method: "POST", signal: AbortSignal.timeout(100) }),
  );
  const mismatched = await fetch(`${server.address}api/infeed`, {
    method: "POST",
    body: readFileSync(join(TRAINING, "infeed.npz")),
  });
  assert.equal(mismatched.status, 409);
  assert.match(await mismatched.text(), /25,16,24/);

  const printed = await runPython(
    resolveRepositoryPath("examples/feed_over_http.py"),
    server.address,
    join(TRAINING, "infeed.npz"),
  );
  const losses = printed
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line).leaf1);
  /** @type {number[]} */
  const expected = JSON.parse(
    await runPython(
      "-c",
      "import sys, numpy; print(numpy.load(sys.argv[1])['leaf1'].tolist())",
      join(TRAINING, "outfeed.npz"),
    ),
  );
  assert.equal(losses.length, expected.length);
  expected.forEach((loss, step) =>
    assert(Math.abs(losses[step] - loss) <= 1e-4 * loss, `step ${step}`),
  );

  await server.waitForPhase("finished");
  /** @type {[Api.TimeWindow, Api.QueueView[]]} */
  const [, views] = await server.get("queues");
  assert(views.every((queue) => queue.max_depth <= 2));
});

/**
 * Connects as the page does.
 * @param {string} address
 */
async function openSocket(address) {
  const socket = Object.assign(new WebSocket(`${address}api/socket`), {
    binaryType: "arraybuffer",
  });
  await once(socket, "open");
  return socket;
}

/**
 * @param {WebSocket} socket
 * @param {string} path
 */
async function queryOverSocket(socket, path) {
  socket.send(JSON.stringify({ id: 7, path }));
  for await (const [{ data }] of on(socket, "message")) {
    if (typeof data === "string") continue;
    const message = Buffer.from(data);
    assert.equal(message.readUInt32LE(0), 7);
    return { status: message.readUInt16LE(4), body: message.subarray(6) };
  }
  assert.fail();
}

test("the page's socket only reads, and gives the timeline that the API does", async (t) => {
  const server = await startServer(t, "--repeat", "1", "--infeed-rate", "1000");
  await server.waitForPhase("finished");
  const socket = await openSocket(server.address);
  assert.equal((await queryOverSocket(socket, "/control")).status, 404);
  assert.equal((await queryOverSocket(socket, "not a path")).status, 400);
  /** @type {Api.Timeline} */
  const timeline = await server.get("timeline?pixels=3000");
  const items = timeline.lanes.flatMap((lane) => lane.rows.flat());
  assert(items.some((item) => item.critical) && items.some((item) => item.subject === null));
  for (const item of items) item.busy = Math.fround(item.busy);
  const { body } = await queryOverSocket(socket, "/packed-timeline?pixels=3000");
  assert.deepEqual(unpackTimeline(body), timeline);

  socket.send("not a request");
  await once(socket, "close");
});

test("a client that reads nothing blocks neither the run nor another client", async (t) => {
  const server = await startServer(t, "--infeed-rate", "100");
  await server.waitForPhase("running");
  const tunnel = await startTunnel(t, server.address);
  const stalledSocket = await openSocket(tunnel.address);
  tunnel.stopReading();
  // Exceeds the socket buffers in both directions. The server stops reading once it cannot write.
  const [requestCount, path] = [1000, `/program?padding=${"x".repeat(32_000)}`];
  for (let id = 0; id < requestCount; id++) stalledSocket.send(JSON.stringify({ id, path }));

  const eventStream = await sendRawRequest(`${server.address}api/events`);
  const counts = new Set();
  let unsent = 0;
  for await (const chunk of eventStream) {
    if (stalledSocket.bufferedAmount !== unsent) counts.clear();
    unsent = stalledSocket.bufferedAmount;
    for (const [, emitted] of String(chunk).matchAll(/"emitted":(\d+)/g)) counts.add(emitted);
    if (counts.size >= 10) break;
  }
  assert(counts.size >= 10 && unsent > 0);
  assert.equal((await server.get("program")).name, "jit_train");

  let responseCount = 0;
  stalledSocket.onmessage = ({ data }) => (responseCount += Number(typeof data !== "string"));
  tunnel.resumeReading();
  await waitUntil(() => responseCount === requestCount);
  stalledSocket.close();
});
