// Measures the dashboard's overhead and latency in Chromium.
//
//   THUNKSCOPE=target/release/thunkscope CHROMIUM=/usr/bin/chromium node tests/web/bench.js [NAME...]
//
// The benchmarks are `latency`, `staleness`, `slowdown`, `recording` and `graph`. PYTHON must have NumPy.
// PROGRAMS is a space-separated list of other fixtures for `staleness` and `slowdown`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import {
  BINARY,
  getFixturePath,
  launchBrowser,
  createTempDirectory,
  startServer,
  waitUntil,
  visitPage,
} from "./harness.js";
import { launchUninstrumentedBrowser } from "./uninstrumented-browser.js";

/** @import { Browser, Page } from "playwright-core" */
/** @import { Scope } from "./harness.js" */

const PROGRAMS = (
  process.env.PROGRAMS ?? "gated_rnn-jax0.12 collatz-open-jax0.12 mlp_adam-jax0.12"
).split(" ");
const VIEWS = ["overview", "timeline"];
/** The time that the browser needs to load and compile the page. */
const WARM_UP_MS = 3000;
/** A page that is shown again starts with a burst of updates. */
const SETTLE_MS = 600;
/** The `pixels` parameter of a timeline query at this benchmark's window size. */
const COLUMNS = 664;

/**
 * @param {number[]} values
 * @param {number} fraction
 */
const getQuantile = (values, fraction) =>
  values.toSorted((a, b) => a - b)[Math.ceil(fraction * values.length) - 1];

/** @param {number[]} ms */
const formatDistribution = (ms) =>
  `median ${getQuantile(ms, 0.5).toFixed(0)} ms, p99 ${getQuantile(ms, 0.99).toFixed(0)} ms, of ${ms.length}`;

/**
 * The latency from posting a transfer to the first frame in which the overview counts its spans.
 * @param {Scope} scope
 * @param {Browser} browser
 */
async function measureLatency(scope, browser) {
  const file = join(createTempDirectory(scope), "transfer.npz");
  const save =
    "import sys, numpy as n; n.savez(sys.argv[1], leaf0=n.ones((16, 24), 'f'), leaf1=n.ones(16, 'f'))";
  execFileSync(process.env.PYTHON ?? "python3", ["-c", save, file]);
  const server = await startServer(
    scope,
    getFixturePath("infeed_training-jax0.5"),
    "--infeed",
    "api",
  );
  await visitPage(browser, server.address, async (page) => {
    const counter = page.locator(".run .metrics > div", { hasText: "Spans" });
    const times = [];
    for (let transfer = 0; transfer < 100; transfer++) {
      await sleep(120 + ((transfer * 37) % 100));
      times.push(
        await counter.evaluate(
          async (element, bytes) => {
            const changed = new Promise((resolve) =>
              new MutationObserver(resolve).observe(element, {
                subtree: true,
                characterData: true,
              }),
            );
            const sent = performance.now();
            await Promise.all([
              fetch("api/infeed", { method: "POST", body: new Uint8Array(bytes) }),
              changed,
            ]);
            await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
            return performance.now() - sent;
          },
          [...readFileSync(file)],
        ),
      );
    }
    console.log(`a change on screen: ${formatDistribution(times)}`);
  });
}

/**
 * @param {Scope} scope
 * @param {string} name
 */
async function serveRunning(scope, name) {
  const server = await startServer(
    scope,
    getFixturePath(name),
    "--inputs",
    join(getFixturePath(name), "inputs.npz"),
  );
  await server.waitForPhase("running");
  return server;
}

/**
 * The age of a view's data just before each update, while the program emits spans continuously.
 * @param {Scope} scope
 * @param {Browser} browser
 */
async function measureStaleness(scope, browser) {
  for (const name of PROGRAMS) {
    const server = await serveRunning(scope, name);
    for (const view of VIEWS) {
      await visitPage(browser, `${server.address}#view=${view}`, async (page) => {
        await sleep(WARM_UP_MS);
        const ages = await page.evaluate(async (module) => {
          const { pendingSession } = await import(new URL(module, location.href).href);
          // The offset of the run's clock from the page's, biased towards overestimating the age.
          let offset = -Infinity;
          for (let probe = 0; probe < 10; probe++) {
            const requestTime = performance.now();
            const { now_ns } = await (await fetch("api/status")).json();
            offset = Math.max(offset, now_ns / 1e6 - requestTime);
          }
          /** @type {number[]} */
          const ages = [];
          let shown = NaN;
          const { send } = WebSocket.prototype;
          WebSocket.prototype.send = async function (message) {
            send.call(this, message);
            const { id, path } = JSON.parse(String(message));
            if (!/overview|timeline/.test(path)) return;
            const replaced = shown;
            shown = pendingSession.value.status.now_ns;
            for (
              let data = null;
              !data?.byteLength || new DataView(data).getUint32(0, true) !== id;
            )
              ({ data } = await new Promise((resolve) =>
                this.addEventListener("message", resolve, { once: true }),
              ));
            await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
            if (replaced) ages.push(performance.now() + offset - replaced / 1e6);
          };
          await new Promise((resolve) => setTimeout(resolve, 4000));
          return ages;
        }, "lib/connection.js");
        console.log(`${name}, ${view}: at its oldest the view is ${formatDistribution(ages)}`);
      });
    }
    await server.stop();
  }
}

/**
 * Compares the span rate with the page hidden (and disconnected) and with it visible. The two
 * alternate in short rounds, so that they are exposed to the same noise.
 * @param {Scope} scope
 */
async function measureSlowdown(scope) {
  const open = await launchUninstrumentedBrowser(scope);
  for (const name of PROGRAMS) {
    const server = await serveRunning(scope, name);
    for (const view of VIEWS) {
      const tab = await open(`${server.address}#view=${view}`);
      await sleep(WARM_UP_MS);
      /** @param {boolean} visible */
      const measureSpanRate = async (visible) => {
        await tab.show(visible);
        await sleep(SETTLE_MS);
        /** @type {Api.Status} */
        const from = await server.get("status");
        await sleep(500);
        /** @type {Api.Status} */
        const to = await server.get("status");
        return (to.spans.emitted - from.spans.emitted) / (to.now_ns - from.now_ns);
      };
      /** @type {number[]} */
      const slowdowns = [];
      for (let round = 0; round < 15; round++)
        slowdowns.push((await measureSpanRate(false)) / (await measureSpanRate(true)) - 1);
      const [low, median, high] = [0.25, 0.5, 0.75].map((fraction) =>
        (100 * getQuantile(slowdowns, fraction)).toFixed(1),
      );
      console.log(`${name}, ${view}: slowed by ${median}%, with quartiles ${low} and ${high}`);
      await tab.close();
    }
    await server.stop();
  }
}

/**
 * The latency from each key press to the frame that shows its effect.
 * @param {Page} page
 * @param {string} keys
 * @param {boolean} sendsQuery whether each key sends a query, whose response must be rendered too
 */
const timeKeyPresses = (page, keys, sendsQuery) =>
  page.evaluate(
    async ({ keys, asks: sendsQuery }) => {
      let onResponse = () => {};
      const { send } = WebSocket.prototype;
      WebSocket.prototype.send = function (message) {
        this.addEventListener("message", ({ data }) => typeof data !== "string" && onResponse());
        WebSocket.prototype.send = send;
        send.call(this, message);
      };
      const times = [];
      for (const key of keys) {
        const response = new Promise((resolve) => (onResponse = () => resolve(null)));
        const pressed = performance.now();
        for (const type of ["keydown", "keyup"]) dispatchEvent(new KeyboardEvent(type, { key }));
        if (sendsQuery) await response;
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        times.push(performance.now() - pressed);
        await new Promise((resolve) => setTimeout(resolve, 50));
      }
      return times;
    },
    { keys, asks: sendsQuery },
  );

/**
 * @param {Scope} scope
 * @param {Browser} browser
 */
async function measureRecording(scope, browser) {
  const file = join(createTempDirectory(scope), "long.tsr");
  const program = getFixturePath("collatz-open-jax0.12");
  /** @param {number} repeat */
  const record = (repeat) => {
    const args = [
      "run",
      program,
      "--inputs",
      join(program, "inputs.npz"),
      "--repeat",
      String(repeat),
      "--record",
      file,
      "--json",
    ];
    return JSON.parse(
      execFileSync(BINARY, args, { encoding: "utf8", stdio: "pipe", maxBuffer: Infinity }),
    ).spans.emitted;
  };
  const open = await launchUninstrumentedBrowser(scope);
  const spans = record(Math.ceil(100e6 / record(1)));
  const startupTimes = [];
  for (let opening = 0; opening < 5; opening++) {
    await sleep(1000);
    const started = performance.now();
    const { address, stop } = await startServer(scope, file);
    const tab = await open(address);
    await tab.evaluate(async () => {
      while (!document.querySelector(".run")) await new Promise(requestAnimationFrame);
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    });
    startupTimes.push(performance.now() - started);
    await tab.close();
    await stop();
  }
  console.log(
    `first screen of ${spans} spans, from starting the server: ${formatDistribution(startupTimes)}`,
  );

  const server = await startServer(scope, file);
  await visitPage(browser, server.address, async (page) => {
    await page.getByRole("heading", { name: "Costliest thunks" }).waitFor();
    await page.keyboard.press("2");
    await page.getByText(/\d.* shown/).waitFor();
    await sleep(WARM_UP_MS);
    const keys = "wwd".repeat(22) + "ssa".repeat(20) + "wwa".repeat(20) + "ssd".repeat(20);
    const times = await timeKeyPresses(page, keys, true);
    console.log(`a pan or zoom drawn with its new spans: ${formatDistribution(times)}`);
    const [, peak] =
      readFileSync(`/proc/${server.pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/) ?? [];
    console.log(`the server's memory: ${((Number(peak) * 1024) / 1e6).toFixed(0)} MB at the peak`);
  });

  // A new server, and random ranges from the whole run down to 100 ns.
  const idleServer = await startServer(scope, file);
  const { start_ns, end_ns } = await waitUntil(idleServer.getStatus);
  const times = [];
  for (let sample = 0; sample < 500; sample++) {
    const length = (end_ns - start_ns) * (100 / (end_ns - start_ns)) ** Math.random();
    const start = start_ns + Math.random() * (end_ns - start_ns - length);
    const query = `packed-timeline?pixels=${COLUMNS}&start_ns=${start}&end_ns=${start + length}`;
    const requestTime = performance.now();
    const response = await fetch(`${idleServer.address}api/${query}`);
    assert(response.ok && (await response.bytes()));
    times.push(performance.now() - requestTime);
  }
  console.log(`the server's answer alone: ${formatDistribution(times)}`);
}

/**
 * @param {Scope} scope
 * @param {Browser} browser
 */
async function measureGraph(scope, browser) {
  const lines = Array.from({ length: 10_000 }, (_, index) => {
    const operands = [1, 2 + ((index * 7919) % 23)].map((back) =>
      index < 40 ? "p" : `v${index - back - 15}`,
    );
    return `v${index} = f32[64] add(${operands.join(", ")})`;
  });
  const last = Array.from({ length: 16 }, (_, index) => `v${lines.length - 1 - index}`);
  const root = `ROOT all = (${last.map(() => "f32[64]").join(", ")}) tuple(${last.join(", ")})`;
  const file = join(createTempDirectory(scope), "wide.hlo");
  writeFileSync(
    file,
    ["HloModule wide", "ENTRY main {", "p = f32[64] parameter(0)", ...lines, root, "}"].join("\n"),
  );
  const server = await startServer(scope, file, "--repeat", "1");
  await server.waitForPhase("finished");
  await visitPage(browser, server.address, async (page) => {
    await page.getByRole("navigation").waitFor();
    await sleep(WARM_UP_MS);
    const [opening] = await timeKeyPresses(page, "g", true);
    const shown = await waitUntil(() => page.getByText(/thunks shown/).innerText());
    const zoomedTimes = await timeKeyPresses(page, "wsda".repeat(10), false);
    const overviewTimes = await timeKeyPresses(page, "0" + "wsda".repeat(10), false);
    console.log(
      `graph, ${shown}: opens in ${opening.toFixed(0)} ms; a move takes ${formatDistribution(zoomedTimes)}; with all in view ${formatDistribution(overviewTimes)}`,
    );
  });
}

const BENCHMARKS = {
  latency: measureLatency,
  staleness: measureStaleness,
  slowdown: measureSlowdown,
  recording: measureRecording,
  graph: measureGraph,
};
const requested = process.argv.slice(2);
for (const [name, benchmark] of Object.entries(BENCHMARKS)) {
  if (requested.length > 0 && !requested.includes(name)) continue;
  /** @type {(() => unknown)[]} */
  const cleanUps = [];
  /** @type {Scope} */
  const scope = { after: (cleanUp) => cleanUps.unshift(cleanUp) };
  try {
    await benchmark(scope, await launchBrowser(scope));
  } finally {
    for (const cleanUp of cleanUps) await cleanUp();
  }
}
