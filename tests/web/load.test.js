// The server under many concurrent clients, some of which stall.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { test } from "node:test";
import { getFixturePath, startServer, waitUntil } from "./harness.js";

const LINUX_ONLY = { skip: process.platform !== "linux" && "reads /proc" };
/** `WorkerPools::MAX_THREADS`. */
const MAX_EXTRA_THREADS = 12;
/** One for the outfeed, and spares that start while it is between two jobs. */
const MAX_FEED_THREADS = 4;

/**
 * Idle workers stay for 10 s, so a count taken after a burst of requests is its peak.
 * @param {number | undefined} pid
 */
const countThreads = (pid) =>
  Number(/Threads:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]);

/**
 * @template T
 * @param {number} count
 * @param {(index: number) => Promise<T>} start
 */
const runConcurrently = (count, start) =>
  Promise.all(Array.from({ length: count }, (_, index) => start(index)));

/**
 * Resolves on the response's headers, and leaves its body unread.
 * @param {string} url
 * @returns {Promise<import("node:http").IncomingMessage>}
 */
const startRequest = async (url) =>
  (await once(request(url, { agent: false }).end(), "response"))[0];

/**
 * @param {string} address
 * @param {Api.Command} command
 */
async function sendCommand(address, command) {
  const response = await fetch(`${address}api/control`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(command),
  });
  assert.equal(response.status, 204);
}

/**
 * Sends `count` requests for `path` over a new WebSocket, and returns their status codes.
 * @param {string} address
 * @param {string} path
 * @param {number} count
 */
async function queryOverSocket(address, path, count) {
  const socket = new WebSocket(`${address}api/socket`);
  socket.binaryType = "arraybuffer";
  await once(socket, "open");
  for (let id = 0; id < count; id++) socket.send(JSON.stringify({ id, path }));
  const statuses = [];
  for await (const [{ data }] of on(socket, "message")) {
    if (typeof data !== "string") statuses.push(Buffer.from(data).readUInt16LE(4));
    if (statuses.length === count) break;
  }
  socket.close();
  return statuses;
}

/** @param {import("./harness.js").Scope} scope */
async function serveFinishedRun(scope) {
  const server = await startServer(scope, getFixturePath("gated_rnn-jax0.12"), "--repeat", "100");
  await server.waitForPhase("finished");
  return server;
}

test("100 query clients are all served by a bounded number of threads", LINUX_ONLY, async (t) => {
  const server = await serveFinishedRun(t);
  const idleThreadCount = countThreads(server.pid);
  const path = "overview?pixels=16000";
  const [overviews, statuses] = await Promise.all([
    runConcurrently(90, () => server.get(path)),
    runConcurrently(10, () => queryOverSocket(server.address, `/${path}`, 16)),
  ]);
  assert(overviews.every((overview) => overview.span_rate.length === 16_000));
  assert.deepEqual(statuses.flat(), Array(160).fill(200));
  const threadCount = countThreads(server.pid);
  assert(threadCount <= idleThreadCount + MAX_EXTRA_THREADS, `${threadCount} threads`);
});

test("30 concurrent downloads each deliver the complete recording", LINUX_ONLY, async (t) => {
  const server = await serveFinishedRun(t);
  const idleThreadCount = countThreads(server.pid);
  const responses = await runConcurrently(30, () => startRequest(`${server.address}api/recording`));
  const threadCount = countThreads(server.pid);
  assert(threadCount <= idleThreadCount + MAX_EXTRA_THREADS, `${threadCount} threads`);

  const bodies = await runConcurrently(30, async (index) =>
    Buffer.concat(await responses[index].toArray()),
  );
  const digests = bodies.map((body) => createHash("sha256").update(body).digest("hex"));
  assert.equal(new Set(digests).size, 1);
  const upload = await fetch(`${server.address}api/uploads`, { method: "POST", body: bodies[0] });
  assert.equal(await upload.text(), "1");
});

test(
  "stalled uploads and waiting outfeed requests block no other request",
  LINUX_ONLY,
  async (t) => {
    const queues = ["--infeed", "api", "--outfeed", "api"];
    const server = await startServer(t, getFixturePath("infeed_training-jax0.5"), ...queues);
    await waitUntil(server.getStatus);
    const idleThreadCount = countThreads(server.pid);
    /** @param {string} path */
    const startPost = (path) =>
      request(`${server.address}api/${path}`, { method: "POST", agent: false }).on(
        "error",
        () => {},
      );
    const stalled = await runConcurrently(60, async (index) => {
      const path = ["uploads", "infeed", "outfeed?wait_s=60"][index % 3];
      const post = startPost(path);
      await new Promise((resolve) =>
        index % 3 === 2 ? post.end(resolve) : post.write("x", resolve),
      );
      return post;
    });
    t.after(() => stalled.forEach((post) => post.destroy()));

    const recording = await (await fetch(`${server.address}api/recording`)).arrayBuffer();
    const upload = await fetch(`${server.address}api/uploads`, { method: "POST", body: recording });
    assert.equal(await upload.text(), "1");
    assert.equal((await server.get("program")).name, "jit_infeed_training");
    const threadCount = countThreads(server.pid);
    assert(
      threadCount <= idleThreadCount + MAX_EXTRA_THREADS + MAX_FEED_THREADS,
      `${threadCount} threads`,
    );
    await sendCommand(server.address, {
      do: "set-breakpoints",
      breakpoints: [{ thunk: 0, branch: null }],
    });
    assert.equal((await server.get("state")).stage.steering.breakpoints.length, 1);
  },
);
