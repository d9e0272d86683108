// Starts the real binary and a real browser, and stops both when the test ends.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposableSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** @import { AddressInfo, Socket } from "node:net" */

/** @typedef {{ after: (cleanUp: () => unknown) => void }} Scope a test, or anything that ends like one */

const TIMEOUT_MS = 60_000;

/** @param {string} path from the repository's root */
export const resolveRepositoryPath = (path) => join(import.meta.dirname, "../..", path);

/** @param {string} name */
export const getFixturePath = (name) => resolveRepositoryPath(`tests/fixtures/${name}`);

export const BINARY = process.env.THUNKSCOPE ?? resolveRepositoryPath("target/debug/thunkscope");

/** @param {Scope} scope */
export function createTempDirectory(scope) {
  const directory = mkdtempDisposableSync(join(tmpdir(), "thunkscope-web-"));
  scope.after(directory.remove);
  return directory.path;
}

/**
 * Polls `getValue` until it returns a truthy value, and returns that.
 * @template T
 * @param {() => Promise<T> | T} getValue
 * @returns {Promise<NonNullable<T>>}
 */
export async function waitUntil(getValue) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    const value = await getValue();
    if (value) return value;
    assert(Date.now() < deadline, `timed out waiting for ${getValue}`);
    await sleep(30);
  }
}

/**
 * Runs `thunkscope web` with these arguments.
 * @param {Scope} scope
 * @param {...string} args
 */
export async function startServer(scope, ...args) {
  const child = spawn(BINARY, ["web", "--no-open", ...args]);
  let errors = "";
  child.stderr.on("data", (text) => (errors += text));
  const exited = once(child, "close");
  const stop = async () => {
    child.kill("SIGINT");
    await exited;
    assert.doesNotMatch(errors, /panicked/);
  };
  scope.after(stop);
  const [address] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  assert.equal(typeof address, "string", errors);

  /** @param {string} path */
  const get = async (path) => {
    const response = await fetch(`${address}api/${path}`);
    assert(response.ok, `${path}: ${response.status}`);
    return response.json();
  };
  /** @returns {Promise<Api.Status | undefined>} */
  const getStatus = async () => (await get("state")).stage.status;
  return {
    /** @type {string} */
    address,
    pid: child.pid,
    get,
    getStatus,
    stop,
    /** @param {Api.Phase} phase */
    waitForPhase: (phase) => waitUntil(async () => (await getStatus())?.phase === phase),
  };
}

/**
 * Forwards another port to a server, as SSH would.
 * @param {Scope} scope
 * @param {string} address
 */
export async function startTunnel(scope, address) {
  const url = new URL(address);
  const port = Number(url.port);
  /** @type {{ client: Socket, upstream: Socket }[]} */
  const pairs = [];
  let isOpen = true;
  const listener = createServer((client) => {
    if (!isOpen) return void client.destroy();
    const upstream = connect(port, "127.0.0.1");
    for (const socket of [client, upstream]) socket.on("error", () => {});
    pairs.push({ client, upstream });
    client.pipe(upstream).pipe(client);
  });
  const drop = () => {
    isOpen = false;
    for (const socket of pairs.splice(0).flatMap(Object.values)) socket.destroy();
  };
  await once(listener.listen(0, "127.0.0.1"), "listening");
  scope.after(() => listener.close() && drop());
  url.port = String(/** @type {AddressInfo} */ (listener.address()).port);
  return {
    address: url.href,
    drop,
    restore: () => (isOpen = true),
    stopReading: () => pairs.forEach(({ client, upstream }) => upstream.unpipe(client)),
    resumeReading: () => pairs.forEach(({ client, upstream }) => upstream.pipe(client)),
  };
}

/** @param {Scope} scope */
export async function launchBrowser(scope) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM || undefined,
    args: ["--disable-gpu", "--disable-quic"],
  });
  scope.after(() => browser.close());
  return browser;
}

/**
 * Runs `use` on a new page, and fails on any console error or any request to another origin.
 * @param {import("playwright-core").Browser} browser
 * @param {string} address
 * @param {(page: import("playwright-core").Page) => Promise<unknown>} use
 * @param {RegExp} [expected] errors that the test causes on purpose
 */
export async function visitPage(browser, address, use, expected) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  page.setDefaultTimeout(TIMEOUT_MS);
  /** @type {string[]} */
  const errors = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(String(error.stack)));
  page.on(
    "request",
    (request) =>
      new URL(request.url()).origin !== new URL(address).origin && errors.push(request.url()),
  );
  try {
    await page.goto(address);
    await use(page);
  } finally {
    await page.close();
    assert.deepEqual(
      errors.filter((error) => !expected?.test(error)),
      [],
    );
  }
}

/**
 * The route parameters in the page's URL fragment.
 * @param {import("playwright-core").Page} page
 */
export const getRoute = (page) =>
  Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
