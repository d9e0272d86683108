// The Why view: findings, the critical path, what-if predictions, and time by source line.

import { formatCount, formatDuration, formatPercent, formatKebabCase } from "../lib/format.js";
import { html } from "../lib/html.js";
import { BASIS_LABELS } from "../lib/labels.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { pushRoute, buildThunkSelection, useRoute } from "../lib/route.js";
import {
  renderCard,
  renderMetrics,
  renderEdgeLegend,
  renderLoading,
  renderMeter,
  renderEmptyState,
  getReasonColumnWidth,
  renderSourceLocation,
  renderThunkLink,
} from "../components/common.js";
import { renderTable } from "../components/table.js";

export function Why() {
  const program = useProgram();
  const selected = useRoute("thunk");
  const analysis = useQuery("analysis", {}, { periodMs: 500 });
  if (!analysis) return renderLoading();
  const { findings, what_if, lines, scopes } = analysis;
  const basis = `in one run, by ${BASIS_LABELS[analysis.basis]}`;
  const lineNote = lines.some((line) => line.is_estimate)
    ? `${basis}; ~ is an estimate within fusions`
    : basis;
  const whatIfNote =
    what_if.length > 0
      ? `predictions, against ${formatDuration(what_if[0].baseline_ns)} with ${what_if[0].baseline_options}`
      : "predictions";
  return html`
    ${analysis.loop_progress.map(({ message }) => html`<p class="note">${message}</p>`)}
    ${renderCard({ title: "Findings", note: "by the time at stake" }, renderFindings(program, findings))}
    <div class="columns">
      <div>
        ${renderCard({ title: "Critical path", note: basis }, renderCriticalPath(program, analysis, selected))}
      </div>
      <div>
        ${renderCard({ title: "What if", note: whatIfNote }, renderWhatIfTable(what_if))}
        ${renderCard({ title: "Time by Python line", note: lineNote }, renderLineTable(program, lines, selected))}
        ${scopes.length > 0 && renderCard({ title: "Time by named scope", note: lineNote }, renderScopeTable(scopes))}
      </div>
    </div>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.Finding[]} findings
 */
export function renderFindings(program, findings) {
  if (findings.length === 0) return renderEmptyState("Nothing stands out.");
  const entries = findings.map(
    ({ kind, message, thunk_id, share, basis }) => html`
      <li key="${kind} ${thunk_id}">
        <span class="chip ${kind === "hang" ? "danger" : "warning"}">${formatKebabCase(kind)}</span>
        <p>${message}</p>
        <span class="metadata">
          ${thunk_id !== null && renderThunkLink(program, thunk_id)}
          <span class="note">${formatPercent(share)} at stake · ${BASIS_LABELS[basis]}</span>
        </span>
      </li>
    `,
  );
  return html`<ul class="findings">${entries}</ul>`;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.Analysis} analysis
 * @param {number | undefined} selected
 */
function renderCriticalPath(program, { critical_path: path, xla_profile: profile }, selected) {
  return html`
    ${renderMetrics([
      ["Path", formatDuration(path.path_ns)],
      ["Work, less waits", formatDuration(path.work_ns), "Every thunk, one after another"],
      [
        "Parallelism",
        `${path.parallelism.toFixed(2)}×`,
        "The work over the path: the most that overlapping thunks could gain",
      ],
      profile !== null && [
        "In XLA's profile",
        `${formatCount(profile.matched)} of ${formatCount(profile.thunks)}`,
        "Thunks that matched",
      ],
    ])}
    ${renderTable({
      rows: path.steps,
      initialRowCount: 24,
      id: (step) => step.thunk,
      onSelect: (step) => pushRoute(buildThunkSelection(step.thunk)),
      isSelected: (step) => step.thunk === selected,
      columns: [
        {
          title: "Thunk",
          cell: (step) => html`
            <span class="pair" style=${{ paddingLeft: `${step.depth * 14}px` }}>
              ${renderThunkLink(program, step.thunk)}
            </span>
          `,
        },
        { title: "Source", width: 124, cell: (step) => renderSourceLocation(program, step.thunk) },
        {
          title: "Follows by",
          width: getReasonColumnWidth(path.steps.map((step) => step.reason)),
          cell: (step) => step.reason && renderEdgeLegend(step.reason),
        },
        {
          title: "Time",
          width: 120,
          isNumeric: true,
          cell: (step) => renderMeter(step.ns / path.path_ns, formatDuration(step.ns)),
        },
      ],
    })}
  `;
}

/** @param {Api.WhatIf[]} rows */
const renderWhatIfTable = (rows) =>
  renderTable({
    rows,
    id: (row) => row.options,
    empty: "Neither more workers nor separate buffers would change this run.",
    columns: [
      {
        title: "Options",
        cell: (row) => html`<code>${row.options}</code>`,
      },
      {
        title: "One run",
        width: 84,
        isNumeric: true,
        cell: (row) => formatDuration(row.predicted_ns),
      },
      { title: "Speed", width: 72, isNumeric: true, cell: (row) => `${row.speedup.toFixed(2)}×` },
    ],
  });

/** @type {import("../components/table.js").Column<Api.LineTime | Api.ScopeTime>[]} */
const COST_COLUMNS = [
  { title: "Thunks", width: 62, isNumeric: true, cell: (row) => formatCount(row.thunks) },
  { title: "Time", width: 72, isNumeric: true, cell: (row) => formatDuration(row.ns) },
  {
    title: "Share",
    width: 100,
    isNumeric: true,
    cell: (row) =>
      renderMeter(row.share, `${row.is_estimate ? "~" : ""}${formatPercent(row.share)}`),
  },
];

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.LineTime[]} rows
 * @param {number | undefined} selected
 */
function renderLineTable(program, rows, selected) {
  /** @param {Api.LineTime} row */
  const renderLine = (row) => {
    const text = program.frames[row.frame ?? -1]?.text?.trim();
    return html`
      <span class="location">${row.source}</span>
      <code title=${text}>${text}</code>
    `;
  };
  return renderTable({
    rows,
    initialRowCount: 12,
    id: (row) => row.frame ?? -1,
    onSelect: (row) => pushRoute(buildThunkSelection(row.costliest)),
    isSelected: (row) => row.costliest === selected,
    empty: "No thunk has run yet.",
    columns: [{ title: "Line", cell: renderLine }, ...COST_COLUMNS],
  });
}

/** @param {Api.ScopeTime[]} rows */
const renderScopeTable = (rows) =>
  renderTable({
    rows,
    initialRowCount: 12,
    id: (row) => row.scope,
    onSelect: (row) => pushRoute({ view: "thunks", filter: row.scope }),
    columns: [
      {
        title: "Scope",
        cell: (row) => html`<code>${row.scope}</code>`,
      },
      ...COST_COLUMNS,
    ],
  });
