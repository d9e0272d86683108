// The default view: a summary of each other view.

import {
  formatShortCount,
  formatCount,
  formatDuration,
  formatPercent,
  formatRate,
} from "../lib/format.js";
import { html } from "../lib/html.js";
import { QUEUE_WAIT_LABELS } from "../lib/labels.js";
import { useWindow } from "../lib/view-time.js";
import { findMax } from "../lib/numbers.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { pushRoute, buildThunkSelection, useRoute } from "../lib/route.js";
import {
  renderCard,
  renderCriticalMarker,
  renderMetrics,
  renderLoading,
  renderMeter,
  renderEmptyState,
  renderSourceLocation,
  renderThunkLink,
} from "../components/common.js";
import { renderAreaChart, renderDepthChart, renderTimeAxis } from "../components/charts.js";
import { InfeedRate } from "../components/execution-control.js";
import { renderTable } from "../components/table.js";
import { renderBranchShares, NO_CONDITIONALS } from "./branches.js";
import { ConflictTable, formatConflictTotals } from "./conflicts.js";
import { NO_QUEUES } from "./queues.js";
import { renderStreamTable, formatStreamTotals } from "./streams.js";
import { renderFindings } from "./why.js";

const MAX_ENTRIES = {
  findings: 3,
  queues: 4,
  conditionals: 3,
  conflicts: 5,
  streams: 6,
  thunks: 8,
};

export function Overview() {
  const program = useProgram();
  const selected = useRoute("thunk");
  const overview = useQuery("overview", useWindow(160));
  if (!overview) return renderLoading();
  const { window, findings, queues, branches, conflicts, streams, costliest } = overview;
  const hasInfeed = queues.some((queue) => queue.direction === "infeed");
  const conditionals = branches.slice(0, MAX_ENTRIES.conditionals).map(
    (view) => html`
      <div class="entry" key=${view.thunk}>
        <h3>${renderThunkLink(program, view.thunk)}${renderSourceLocation(program, view.thunk)}</h3>
        ${renderBranchShares(view, window)}
      </div>
    `,
  );
  return html`
    ${renderRunCard(overview)}
    ${renderCard({ title: "Findings", more: findings.length > MAX_ENTRIES.findings ? "why" : undefined }, renderFindings(program, findings.slice(0, MAX_ENTRIES.findings)))}
    <div class="columns">
      <div>
        ${renderCard({ title: "Costliest thunks", note: "by their own time", more: "thunks" }, renderCostliestTable(program, costliest, selected))}
        ${renderCard(
          {
            title: "Resource conflicts",
            note: formatConflictTotals(conflicts.totals),
            more: "conflicts",
          },
          html`<${ConflictTable} rows=${conflicts.ranked.slice(0, MAX_ENTRIES.conflicts)} brief />`,
        )}
      </div>
      <div>
        ${renderCard(
          {
            title: "Queue depth",
            note: hasInfeed && html`<${InfeedRate} />`,
            more: "queues",
          },
          queues.length
            ? queues.slice(0, MAX_ENTRIES.queues).map((queue) => renderQueueEntry(queue, window))
            : renderEmptyState(NO_QUEUES),
        )}
        ${renderCard({ title: "Branch choices", more: "branches" }, conditionals.length ? conditionals : renderEmptyState(NO_CONDITIONALS))}
        ${renderCard(
          { title: "Stream borrows", note: formatStreamTotals(streams), more: "streams" },
          renderStreamTable(program, streams.streams.slice(0, MAX_ENTRIES.streams), window, {
            brief: true,
          }),
        )}
      </div>
    </div>
  `;
}

/** @param {Api.Overview} overview */
function renderRunCard({ status, window, span_rate }) {
  const { spans } = status;
  const axisMax = findMax(span_rate, 1);
  return html`
    <section class="card run" aria-label="Run">
      ${renderMetrics([
        ["Runs finished", formatCount(status.runs_finished)],
        ["Last run", formatDuration(status.last_run_s && status.last_run_s * 1e9), "Wall time"],
        ["Spans", formatCount(spans.emitted)],
        [
          "Kept singly",
          formatShortCount(spans.kept),
          "The rest count in the totals and the timeline's summary",
        ],
        ["Lost", formatCount(spans.lost)],
        ["Inputs", status.inputs.made_up ? "made up" : "real", status.inputs.label],
      ])}
      <div class="span-rate">
        <span class="note">Spans a second, up to ${formatRate(axisMax)}</span>
        ${renderAreaChart({ window, series: [span_rate], axisMax, label: "Spans a second over time", class: "kernel" })}
        ${renderTimeAxis(window)}
      </div>
    </section>
  `;
}

/**
 * @param {Api.QueueView} queue
 * @param {Api.TimeWindow} window
 */
function renderQueueEntry(queue, window) {
  const occupancy =
    queue.capacity === null
      ? formatCount(queue.depth)
      : `${formatCount(queue.depth)} of ${formatCount(queue.capacity)}`;
  const wait = QUEUE_WAIT_LABELS[queue.direction];
  return html`
    <div class="entry" key=${queue.name}>
      <h3>
        ${queue.name}
        <span class="note">
          ${occupancy} queued · program ${wait} ${formatPercent(queue.program_wait_share)} of the time
        </span>
      </h3>
      ${renderDepthChart(queue, window)}
    </div>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.ThunkRow[]} rows
 * @param {number | undefined} selected
 */
const renderCostliestTable = (program, rows, selected) =>
  renderTable({
    rows: rows.slice(0, MAX_ENTRIES.thunks),
    id: (row) => row.thunk,
    onSelect: (row) => pushRoute(buildThunkSelection(row.thunk)),
    isSelected: (row) => row.thunk === selected,
    empty: "No thunk has run yet.",
    columns: [
      {
        title: "Thunk",
        cell: (row) => html`
          <span class="pair">
            ${renderThunkLink(program, row.thunk)}${row.critical && renderCriticalMarker()}
          </span>
        `,
      },
      { title: "Source", width: 130, cell: (row) => renderSourceLocation(program, row.thunk) },
      { title: "Count", width: 68, isNumeric: true, cell: (row) => formatShortCount(row.count) },
      { title: "p50", width: 68, isNumeric: true, cell: (row) => formatDuration(row.p50_ns) },
      {
        title: "Share",
        width: 110,
        isNumeric: true,
        cell: (row) => renderMeter(row.share, formatPercent(row.share)),
      },
    ],
  });
