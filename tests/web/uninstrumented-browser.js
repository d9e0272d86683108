// A browser without instrumentation. Playwright subscribes to each request, message and frame, which
// costs about as much as the page itself.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chromium } from "playwright-core";
import { createTempDirectory, waitUntil } from "./harness.js";

/** @param {import("./harness.js").Scope} scope */
export async function launchUninstrumentedBrowser(scope) {
  const child = spawn(process.env.CHROMIUM || chromium.executablePath(), [
    ...["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1440,1040"],
    ...["--no-first-run", "--disable-background-networking", "--disable-component-update"],
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
    `--user-data-dir=${createTempDirectory(scope)}`,
    "about:blank",
  ]);
  scope.after(() => child.kill() && once(child, "close"));
  let stderr = "";
  child.stderr.on("data", (text) => (stderr += text));
  const [, host] = await waitUntil(() => stderr.match(/ws:\/\/([^/]+)\//));
  /** @param {string} command */
  const sendDevToolsCommand = (command) =>
    fetch(`http://${host}/json/${command}`, { method: "PUT" });
  const blank = await (await sendDevToolsCommand("new")).json();

  /**
   * Opens a tab, and returns once the page's title has the program's name.
   * @param {string} address
   */
  return async (address) => {
    const tab = await (await sendDevToolsCommand(`new?${encodeURIComponent(address)}`)).json();
    await waitUntil(async () =>
      /· thunkscope/.test(await (await sendDevToolsCommand("list")).text()),
    );
    /** @param {() => unknown} code runs in the page */
    const evaluate = (code) => evaluateInTab(tab.webSocketDebuggerUrl, code);
    return {
      evaluate,
      /** @param {boolean} visible */
      async show(visible) {
        await sendDevToolsCommand(`activate/${visible ? tab.id : blank.id}`);
        await waitUntil(async () => (await evaluate(() => document.hidden)) !== visible);
      },
      close: () => sendDevToolsCommand(`close/${tab.id}`),
    };
  };
}

/**
 * @param {string} debuggerAddress
 * @param {() => unknown} code
 */
async function evaluateInTab(debuggerAddress, code) {
  const socket = new WebSocket(debuggerAddress);
  await once(socket, "open");
  const params = { expression: `(${code})()`, awaitPromise: true };
  socket.send(JSON.stringify({ id: 1, method: "Runtime.evaluate", params }));
  const [{ data }] = await once(socket, "message");
  socket.close();
  const { result, exceptionDetails } = JSON.parse(data).result;
  assert.ifError(exceptionDetails);
  return result.value;
}
