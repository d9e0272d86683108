// The page, on programs that have finished and on recordings.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import {
  BINARY,
  getFixturePath,
  launchBrowser,
  getRoute,
  createTempDirectory,
  startServer,
  waitUntil,
  visitPage,
} from "./harness.js";

/** @import { Page } from "playwright-core" */

const browser = await launchBrowser({ after });

/** @param {Page} page */
const locateInspector = (page) => page.getByRole("complementary", { name: "Selection" });

/**
 * Opens each view with its key, and runs `check` in it.
 * @param {Page} page
 * @param {() => Promise<unknown>} check
 */
async function checkEveryView(page, check) {
  await page.getByRole("navigation").waitFor();
  for (const tab of await page.getByRole("navigation").getByRole("link").all()) {
    await page.keyboard.press(
      String(await tab.getAttribute("title"))
        .slice(-1)
        .toLowerCase(),
    );
    const view = page.getByRole("main", { name: await tab.innerText() });
    await view.locator("> :not(.loading)").first().waitFor();
    await check();
  }
}

test("the timeline zooms to one span, which persists in the URL", async (t) => {
  const server = await startServer(t, getFixturePath("gated_rnn-jax0.12"), "--repeat", "3");
  await server.waitForPhase("finished");
  await visitPage(browser, `${server.address}#view=timeline`, async (page) => {
    const getRangeLength = () => Number(getRoute(page).end) - Number(getRoute(page).start);
    await page.getByText(/\d.* shown/).waitFor();
    await page.keyboard.press("9");
    const run = await waitUntil(getRangeLength);
    await page.keyboard.press("w");
    const zoomedLength = await waitUntil(() => (getRangeLength() < run ? getRangeLength() : 0));
    const start = Number(getRoute(page).start);
    await page.keyboard.press("d");
    await waitUntil(() => Number(getRoute(page).start) > start);
    assert(Math.abs(getRangeLength() - zoomedLength) < 1);

    // Move down the first worker's rows, and zoom into aggregates until one kernel is selected.
    /** @type {Api.ProgramInfo} */
    const program = await server.get("program");
    const isKernel = () =>
      getRoute(page).span?.startsWith("thunk_") &&
      program.thunks[Number(getRoute(page).thunk)].children.length === 0;
    await waitUntil(async () => {
      await page.keyboard.press("ArrowDown");
      await page.waitForTimeout(300);
      if (getRoute(page).span === undefined) await page.keyboard.press("f");
      return isKernel();
    });
    await locateInspector(page).getByText("Duration").waitFor();
    await page.keyboard.press("f");
    const [kind, subject, device, start_ns] = getRoute(page).span.split("_");
    /** @type {Api.SpanDetail} */
    const { span } = await server.get(
      `span?${new URLSearchParams({ kind, subject, device, start_ns })}`,
    );
    await waitUntil(() => getRangeLength() < 1.5 * (span.item.end_ns - span.item.start_ns) + 11);
    assert(
      Number(getRoute(page).start) < span.item.start_ns &&
        span.item.end_ns < Number(getRoute(page).end),
    );

    await page.reload();
    await page.getByRole("application").hover({ position: { x: 5, y: 5 } });
    assert.equal(await locateInspector(page).getByRole("heading").first().innerText(), span.label);
  });
});

test("a conflict leads to its source lines, and stays selected in other views", async (t) => {
  const server = await startServer(t, "--repeat", "1", "--infeed-rate", "1000");
  await server.waitForPhase("finished");
  /** @type {Api.ProgramInfo} */
  const program = await server.get("program");
  /** @type {Api.ConflictsView} */
  const conflicts = await server.get("conflicts");
  const source = await server.get("source?file=train.py");
  const { thunk, edge } = conflicts.ranked[1].conflict;
  const lines = [edge.from, thunk].map(
    (id) => program.frames[Number(program.thunks[id].source)].line,
  );

  await visitPage(browser, `${server.address}#view=conflicts`, async (page) => {
    await page.locator("tbody tr").first().waitFor();
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("ArrowDown");
    await waitUntil(
      () => getRoute(page).thunk === String(thunk) && getRoute(page).after === String(edge.from),
    );
    const readMarkedLines = async () =>
      (await page.locator(".excerpt [aria-current]").allInnerTexts()).map((text) =>
        text.replace(/\s/g, ""),
      );
    const expected = lines.map(
      (line) => `${line}${source.split("\n")[line - 1].replace(/\s/g, "")}`,
    );
    await waitUntil(async () => String(await readMarkedLines()) === String(expected));
    await checkEveryView(page, async () => assert.deepEqual(await readMarkedLines(), expected));
    await page.keyboard.press("Escape");
    await locateInspector(page).waitFor({ state: "hidden" });
    await page.goBack();
    await locateInspector(page).waitFor();
  });
});

test("the tree sorts, filters and collapses, and the graph collapses too", async (t) => {
  const server = await startServer(t, getFixturePath("gated_rnn-jax0.12"), "--repeat", "1");
  await server.waitForPhase("finished");
  /** @type {Api.ThunkTable} */
  const { rows } = await server.get("thunks?sort=total&flat=true");
  await visitPage(browser, `${server.address}#view=thunks`, async (page) => {
    const readNames = () => page.locator("[role=rowgroup] .name").allInnerTexts();
    await page.getByRole("button", { name: "Total" }).click();
    await waitUntil(async () => (await readNames())[0] === rows[0].name);
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("ArrowLeft");
    await page.getByRole("row", { expanded: false, selected: true }).waitFor();
    await waitUntil(async () => (await readNames()).length < rows.length);

    await page.keyboard.press("g");
    await page.getByText(`${rows.length} of ${rows.length} thunks shown`).waitFor();
    await page.keyboard.press("Enter");
    await page
      .getByText(`${rows.length} of ${rows.length} thunks shown`)
      .waitFor({ state: "hidden" });

    await page.keyboard.press("3");
    await page.getByRole("treegrid").waitFor();
    await page.keyboard.press("z");
    await page.keyboard.press("/");
    await page.keyboard.type("CONDITIONAL");
    const conditionals = rows.filter(({ kind }) => kind === "conditional").map(({ name }) => name);
    await waitUntil(async () => String((await readNames()).sort()) === String(conditionals.sort()));
  });
});

test("names and source with HTML in them show as text", async (t) => {
  const markup = "<img src=x onerror=alert(1)>";
  const directory = createTempDirectory(t);
  const saved = join(directory, "program.json");
  execFileSync(BINARY, ["graph", getFixturePath("gated_rnn-jax0.12"), "--save", saved]);
  writeFileSync(
    saved,
    readFileSync(saved, "utf8").replace(/"(name|file|function|op_name)": ?"/g, `$&${markup}`),
  );
  const server = await startServer(t, saved, "--repeat", "1");
  await server.waitForPhase("finished");
  await visitPage(browser, `${server.address}#thunk=1`, (page) =>
    checkEveryView(page, async () => {
      assert(
        (await locateInspector(page).getByRole("heading").first().innerText()).startsWith(markup),
      );
      assert.equal(await page.locator("img:not(.brand img)").count(), 0);
    }),
  );
});

test("a saved recording opens, and compares with another program", async (t) => {
  const recording = join(createTempDirectory(t), "older.tsr");
  const older = await startServer(t, getFixturePath("gated_rnn-jax0.6"), "--repeat", "2");
  await older.waitForPhase("finished");
  await visitPage(browser, older.address, async (page) => {
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.getByRole("link", { name: "Save" }).click(),
    ]);
    await download.saveAs(recording);
  });
  const replay = await startServer(t, recording);
  assert.equal(
    (await waitUntil(replay.getStatus)).spans.emitted,
    (await older.getStatus())?.spans.emitted,
  );
  await visitPage(browser, replay.address, (page) =>
    checkEveryView(page, async () =>
      assert.equal(await page.getByRole("button", { name: "Step" }).count(), 0),
    ),
  );

  const newer = await startServer(t, getFixturePath("gated_rnn-jax0.12"), "--repeat", "2");
  await newer.waitForPhase("finished");
  /** @param {typeof older} server */
  const getDispatchCount = async ({ get }) =>
    Math.round((await get("diff")).rows[0].changes[0].after).toLocaleString("en-US");
  const counts = [await getDispatchCount(older), await getDispatchCount(newer)];
  assert.notEqual(counts[0], counts[1]);
  await visitPage(browser, `${newer.address}#view=compare`, async (page) => {
    await page.getByLabel("Before recording").setInputFiles(recording);
    const row = page
      .getByRole("row")
      .filter({ has: page.getByRole("cell", { name: "thunks dispatched", exact: true }) })
      .first();
    await row.waitFor();
    assert.deepEqual((await row.getByRole("cell").allInnerTexts()).slice(3, 5), counts);
  });
});

test("a dump of several modules lists them, and reports a load error", async (t) => {
  const directory = createTempDirectory(t);
  for (const name of ["gated_rnn-jax0.12", "ensemble-jax0.12"]) {
    for (const file of readdirSync(getFixturePath(name)).filter((file) => file.endsWith(".txt")))
      cpSync(join(getFixturePath(name), file), join(directory, file));
  }
  writeFileSync(
    join(directory, "module_0009.jit_broken.cpu_after_optimizations.txt"),
    "HloModule jit_broken\nENTRY main {",
  );
  const server = await startServer(t, directory, "--repeat", "1");
  await visitPage(browser, server.address, async (page) => {
    await page.getByRole("button", { name: /jit_broken/ }).click();
    assert.match(await page.getByRole("alert").innerText(), /jit_broken/);
    await page.getByRole("button", { name: /jit_ensemble/ }).click();
    await page.getByRole("heading", { name: "Costliest thunks" }).waitFor();
    await page.keyboard.press("m");
    await page
      .getByRole("dialog")
      .getByRole("button", { name: /jit_gated_rnn/ })
      .click();
    await page.locator(".branch-shares").waitFor();

    await page.keyboard.press("?");
    await page.getByRole("dialog").getByText("Run one thunk").waitFor();
    await page.keyboard.press("Escape");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await page.keyboard.press("i");
    assert.equal(await page.locator("html").getAttribute("data-theme"), "dark");
  });
});
