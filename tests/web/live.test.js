// The page, while a program runs.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import {
  getFixturePath,
  launchBrowser,
  getRoute,
  startServer,
  startTunnel,
  waitUntil,
  visitPage,
} from "./harness.js";

/** @import { Locator, Page } from "playwright-core" */

const browser = await launchBrowser({ after });

/** @param {Page} page */
const locateSpanCount = (page) =>
  page.locator(".run .metrics > div", { hasText: "Spans" }).locator("dd");

/** @param {Locator} locator */
async function waitForTextChange(locator) {
  const before = await locator.innerText();
  await waitUntil(async () => (await locator.innerText()) !== before);
}

test("live values change, stop while the view is pinned, and rewind", async (t) => {
  const server = await startServer(t, "--infeed-rate", "50");
  await visitPage(browser, server.address, async (page) => {
    for (const title of [
      "Queue depth",
      "Branch choices",
      "Resource conflicts",
      "Stream borrows",
      "Costliest thunks",
    ]) {
      await page.getByRole("heading", { name: title }).waitFor();
    }
    await page.getByText("made-up inputs").waitFor();
    await waitForTextChange(locateSpanCount(page));
    await waitForTextChange(page.locator(".branch-shares").first());
    await waitUntil(async () => Number((await server.getStatus())?.end_ns) > 3e9);

    await page.keyboard.press("Space");
    const snapshotId = await waitUntil(() => getRoute(page).held);
    /** @type {Api.Status} */
    const status = await server.get(`status?held=${snapshotId}`);
    const readSpanCount = async () =>
      Number((await locateSpanCount(page).innerText()).replaceAll(",", ""));
    await waitUntil(async () => (await readSpanCount()) === status.spans.emitted);
    await waitForTextChange(page.locator(".counters"));
    assert.equal(await readSpanCount(), status.spans.emitted);

    await page.getByRole("slider", { name: "Moment" }).fill("300");
    await waitUntil(async () => (await readSpanCount()) < status.spans.emitted);
    await page.getByRole("button", { name: "Follow" }).click();
    await waitUntil(async () => (await readSpanCount()) > status.spans.emitted);
  });
});

test("pinning the timeline of a fast run retains the spans that were rendered", async (t) => {
  const server = await startServer(t, getFixturePath("gated_rnn-jax0.12"), "--threads", "1");
  await waitUntil(async () => Number((await server.getStatus())?.spans.folded) > 0);
  /** @type {Api.Timeline} */
  const renderedTimeline = await server.get("timeline?last_ns=1e5&to_last_span=true");
  const { start_ns, end_ns } = renderedTimeline.window;
  await waitUntil(async () => Number((await server.getStatus())?.now_ns) > end_ns + 2e8);
  const response = await fetch(`${server.address}api/holds?drawn_ns=${end_ns}`, { method: "POST" });
  const { held: snapshotId } = await response.json();
  assert.deepEqual(
    await server.get(`timeline?held=${snapshotId}&start_ns=${start_ns}&end_ns=${end_ns}`),
    renderedTimeline,
  );
});

test("a paused run steps, shows its buffers, and stops at breakpoints", async (t) => {
  const server = await startServer(t, "--infeed-rate", "50");
  await server.waitForPhase("running");
  /** @type {Api.ProgramInfo} */
  const program = await server.get("program");
  const conditional = program.thunks.findIndex(
    ({ kind, children }) => kind === "conditional" && children.length === 2,
  );
  const dot = program.thunks.findIndex(({ kind }) => kind === "dot");
  /** @param {Page} page */
  const locatePausedThunk = (page) =>
    page.locator(".banner", { hasText: "before" }).getByRole("link");

  await visitPage(browser, `${server.address}#thunk=${dot}`, async (page) => {
    await page.getByRole("button", { name: "Break", exact: true }).click();
    await page.getByText("At a breakpoint").waitFor();
    assert.equal(await locatePausedThunk(page).innerText(), program.thunks[dot].name);
    assert.match(await page.locator(".contents").first().innerText(), /from \S+ to \S+, 0 NaN/);
    await page.getByRole("button", { name: "Remove this breakpoint" }).click();

    for (let step = 0; step < 3; step++) {
      const before = (await server.getStatus())?.pause?.thunk;
      await page.keyboard.press("n");
      const newPause = await waitUntil(async () => {
        const pause = (await server.getStatus())?.pause;
        return pause?.thunk === before ? null : pause;
      });
      await waitUntil(
        async () =>
          (await locatePausedThunk(page).innerText()) === program.thunks[newPause.thunk].name,
      );
    }

    await page.keyboard.press("5");
    const card = page.locator(".card", {
      has: page.getByRole("link", { name: program.thunks[conditional].name, exact: true }),
    });
    await card.getByRole("button", { name: "Break" }).last().click();
    await page.getByRole("button", { name: "Resume" }).click();
    await waitUntil(async () => (await server.getStatus())?.pause?.breakpoint?.branch === 1);
    await page.getByRole("button", { name: "Stop" }).click();
    await page.locator(".phase.finished").waitFor();
  });
});

test("the infeed rate can be changed, and the queue responds", async (t) => {
  const server = await startServer(t, "--infeed-rate", "2");
  await visitPage(browser, `${server.address}#view=queues`, async (page) => {
    const rate = page.getByRole("spinbutton", { name: "Infeed rate" });
    assert.equal(await rate.inputValue(), "2");
    await rate.fill("");
    await rate.press("Enter");
    const depth = page
      .locator(".metrics > div", { hasText: /^Depth/ })
      .first()
      .locator("dd");
    await waitUntil(async () => Number(await depth.innerText()) > 100);
  });
});

test("a hung run shows which queue it is blocked on", async (t) => {
  const training = getFixturePath("infeed_training-jax0.5");
  const server = await startServer(
    t,
    training,
    "--inputs",
    join(training, "inputs.npz"),
    "--infeed",
    "api",
  );
  await visitPage(browser, server.address, async (page) => {
    await page.locator(".phase.hung").waitFor();
    assert.match(await page.locator(".banner", { hasText: "Hung" }).innerText(), /infeed/);
  });
});

test("the page reconnects after its tunnel drops", async (t) => {
  const server = await startServer(t, "--infeed-rate", "50");
  const tunnel = await startTunnel(t, server.address);
  await visitPage(
    browser,
    tunnel.address,
    async (page) => {
      await waitForTextChange(locateSpanCount(page));
      tunnel.drop();
      await page.getByText("Reconnecting").waitFor();
      tunnel.restore();
      await page.getByText("Reconnecting").waitFor({ state: "hidden" });
      await waitForTextChange(locateSpanCount(page));
    },
    // Chromium itself reports each request that the network drops.
    /^Failed to load resource: net::ERR_|^WebSocket connection to .* failed/,
  );
});
