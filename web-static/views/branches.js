// The branch choices of conditionals and the trip counts of loops.

import {
  formatBytes,
  formatShortCount,
  formatCount,
  formatDuration,
  formatMean,
  formatPercent,
  formatPlural,
} from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useWindow } from "../lib/view-time.js";
import { findMax, sum } from "../lib/numbers.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { pushRoute, buildThunkSelection, useRoute } from "../lib/route.js";
import {
  renderButton,
  renderCard,
  renderLoading,
  renderMeter,
  renderEmptyState,
  renderSourceLocation,
  renderThunkLink,
} from "../components/common.js";
import { renderAreaChart, renderTimeAxis } from "../components/charts.js";
import { BreakButton } from "../components/execution-control.js";
import { renderTable } from "../components/table.js";

export const NO_CONDITIONALS = "This program has no conditional.";

const CARDS_PER_PAGE = 20;
const MAX_BRANCH_RUNS = 16;

export function Branches() {
  const program = useProgram();
  const selected = useRoute("thunk");
  const [limit, setLimit] = useState(CARDS_PER_PAGE);
  const response = useQuery("branches", useWindow(300));
  const loops = useQuery("loops");
  if (!response || !loops) return renderLoading();
  const [window, conditionals] = response;
  return html`
    ${conditionals.length === 0 && renderCard({ title: "Conditionals" }, renderEmptyState(NO_CONDITIONALS))}
    ${conditionals.slice(0, limit).map((view) => renderConditionalCard(program, view, window))}
    ${
      conditionals.length > limit &&
      html`
        <p class="more">
          ${renderButton(`${formatCount(conditionals.length - limit)} more`, () => setLimit(limit + CARDS_PER_PAGE))}
        </p>
      `
    }
    ${renderCard({ title: "Loops", note: "figures for one iteration include nested loops and branches" }, renderLoopTable(program, loops, selected))}
  `;
}

/**
 * For each branch, a chart of its fraction of the choices in each column of `window`.
 * @param {Api.BranchView} view
 * @param {Api.TimeWindow} window
 */
function renderChoiceStrips({ branches }, window) {
  const totals = (branches[0]?.strip ?? []).map((_, x) =>
    sum(branches.map(({ strip }) => strip[x])),
  );
  if (findMax(totals) === 0) return branches.map(() => null);
  return branches.map(({ strip }, index) => {
    const shares = strip.map((chosen, x) => chosen && chosen / totals[x]);
    return renderAreaChart({
      window,
      series: [shares],
      axisMax: 1,
      label: `Choices of branch ${index} over time`,
      class: "strip library",
    });
  });
}

/**
 * One line for each branch.
 * @param {Api.BranchView} view
 * @param {Api.TimeWindow} [window] if absent, the charts over time are omitted
 */
export function renderBranchShares(view, window) {
  const choiceStrips = window ? renderChoiceStrips(view, window) : [];
  const lines = view.branches.map(
    (branch, index) => html`
      <span title=${branch.name}>branch ${index}</span>
      ${renderMeter(branch.share, formatPercent(branch.share))}
      <span class="numeric">${formatShortCount(branch.count)}</span>
      <span>
        ${branch.count === 0 ? html`<span class="note">never taken</span>` : choiceStrips[index]}
      </span>
    `,
  );
  return html`<div class="branch-shares">${lines}</div>`;
}

/**
 * @param {string} label
 * @param {Api.BranchRun[]} branchRuns
 */
const renderBranchRuns = (label, branchRuns) =>
  branchRuns.length > 0 &&
  html`
    <p class="branch-runs">
      <span class="note">${label}</span>
      ${branchRuns.map(
        ({ branch, length }) => html`
          <span class="chip">
            <b>${branch}</b>
            × ${formatCount(length)}
          </span>
        `,
      )}
    </p>
  `;

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.BranchView} view
 * @param {Api.TimeWindow} window
 */
function renderConditionalCard(program, view, window) {
  const choiceStrips = renderChoiceStrips(view, window);
  const details = [
    formatPlural(view.choices, "choice"),
    view.flip_rate !== null && `${formatPercent(view.flip_rate)} differ from the one before`,
    view.out_of_range > 0 && `${formatCount(view.out_of_range)} out of range`,
    view.flip_rate === null &&
      program.thunks[view.thunk].in_small_loop &&
      "--open-loops records their order",
  ];
  const rows = view.branches.map((branch, index) => ({ ...branch, index }));
  return renderCard(
    {
      key: view.thunk,
      title: html`${renderThunkLink(program, view.thunk)}${renderSourceLocation(program, view.thunk)}`,
      note: details.filter(Boolean).join(" · "),
    },
    html`
      ${renderTable({
        rows,
        id: (row) => row.index,
        columns: [
          {
            title: "Branch",
            width: 150,
            cell: (row) => html`
              <b>${row.index}</b>
              <span class="location" title=${row.name}>${row.name}</span>
            `,
          },
          {
            title: "Share",
            width: 100,
            isNumeric: true,
            cell: (row) => renderMeter(row.share, formatPercent(row.share)),
          },
          {
            title: "Count",
            width: 100,
            isNumeric: true,
            cell: (row) => (row.count === 0 ? "never" : formatCount(row.count)),
          },
          {
            title: "Mean time",
            width: 84,
            isNumeric: true,
            cell: (row) => formatDuration(row.mean_ns),
          },
          {
            title: "Copies",
            width: 80,
            isNumeric: true,
            hint: "Bytes copied in one execution",
            cell: (row) => formatBytes(row.copied_bytes),
          },
          { title: renderTimeAxis(window), cell: (row) => choiceStrips[row.index] },
          {
            title: "",
            width: 76,
            cell: (row) => html`<${BreakButton} thunk=${view.thunk} branch=${row.index} />`,
          },
        ],
      })}
      ${renderBranchRuns("First", view.first.slice(0, MAX_BRANCH_RUNS))}
      ${renderBranchRuns("Latest", view.latest.slice(-MAX_BRANCH_RUNS))}
    `,
  );
}

/** @param {Api.LoopView} loop */
export function formatTripRange({ trip_range, summary }) {
  if (!trip_range) return formatMean(summary?.trips_per_execution);
  return [...new Set(trip_range)].map(formatCount).join("–");
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.LoopView[]} loops
 * @param {number | undefined} selected
 */
const renderLoopTable = (program, loops, selected) =>
  renderTable({
    rows: loops,
    id: (row) => row.thunk,
    onSelect: (row) => pushRoute(buildThunkSelection(row.thunk)),
    isSelected: (row) => row.thunk === selected,
    empty: "This program has no loop.",
    columns: [
      { title: "Loop", cell: (row) => renderThunkLink(program, row.thunk) },
      {
        title: "Source",
        isOptional: true,
        cell: (row) => renderSourceLocation(program, row.thunk),
      },
      { title: "Iterations", width: 100, isNumeric: true, cell: (row) => formatCount(row.trips) },
      {
        title: "Trips",
        width: 90,
        isNumeric: true,
        hint: "In one execution",
        cell: formatTripRange,
      },
      {
        title: "Mean",
        width: 72,
        isNumeric: true,
        cell: (row) => formatDuration(row.mean_ns ?? row.summary?.ns_per_iteration),
      },
      {
        title: "p99",
        width: 72,
        isOptional: true,
        isNumeric: true,
        cell: (row) => formatDuration(row.p99_ns),
      },
      {
        title: "Thunks",
        width: 68,
        isNumeric: true,
        cell: (row) => formatMean(row.summary?.thunks_per_iteration),
      },
      {
        title: "Moves",
        width: 78,
        isNumeric: true,
        cell: (row) => formatBytes(row.summary?.bytes_per_iteration),
      },
      {
        title: "Copies",
        width: 78,
        isNumeric: true,
        cell: (row) => formatBytes(row.summary?.copied_bytes_per_iteration),
      },
      program.compiled_for === "gpu" && {
        title: "Host syncs",
        width: 84,
        isNumeric: true,
        cell: (row) => formatMean(row.summary?.syncs_per_iteration),
      },
    ],
  });
