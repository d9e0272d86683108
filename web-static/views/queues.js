// Each queue's depth, waits and transfer log.

import {
  formatCount,
  formatDuration,
  formatMean,
  formatTimestamp,
  formatPercent,
  formatPlural,
} from "../lib/format.js";
import { html } from "../lib/html.js";
import { showTimeRange, useWindow } from "../lib/view-time.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import {
  renderCard,
  renderMetrics,
  renderLoading,
  renderEmptyState,
  renderThunkLink,
} from "../components/common.js";
import { renderDepthChart, renderTimeAxis } from "../components/charts.js";
import { InfeedRate } from "../components/execution-control.js";
import { renderTable } from "../components/table.js";

export const NO_QUEUES = "This program has no infeed or outfeed.";

export function Queues() {
  const program = useProgram();
  const response = useQuery("queues", useWindow(400));
  if (!response) return renderLoading();
  const [window, queues] = response;
  if (queues.length === 0) return renderEmptyState(NO_QUEUES);
  return html`<div class="columns">${queues.map((queue) => renderQueueCard(program, queue, window))}</div>`;
}

/**
 * The current waiters and their wait times.
 * @param {Api.ProgramInfo} program
 * @param {Api.OpenWait[]} waits
 * @param {Api.TimeWindow} window
 * @param {string} emptyMessage
 */
export function renderWaiters(program, waits, window, emptyMessage) {
  const entries = waits.map(
    ({ thunk, start_ns }) => html`
      <span class="pair">
        ${thunk === null ? "The host" : renderThunkLink(program, thunk)}
        <span>has waited for ${formatDuration(Math.max(0, window.end_ns - start_ns))}.</span>
      </span>
    `,
  );
  return html`
    <p class="waiters">
      ${entries.length ? entries : html`<span class="note">${emptyMessage}</span>`}
    </p>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.QueueView} queue
 * @param {Api.TimeWindow} window
 */
function renderQueueCard(program, queue, window) {
  const infeed = queue.direction === "infeed";
  const rejections = queue.refused.map(
    ({ number, message }) => html`
      <p class="rejection">
        <b>Transfer ${formatCount(number)} was refused.</b>
        ${message}
      </p>
    `,
  );
  return renderCard(
    {
      key: queue.name,
      title: queue.name,
      note: infeed && html`<${InfeedRate} />`,
    },
    html`
      ${renderMetrics([
        ["Depth", formatCount(queue.depth)],
        ["Capacity", queue.capacity === null ? "no limit" : formatCount(queue.capacity)],
        ["Mean depth", formatMean(queue.mean_depth)],
        ["Most", formatCount(queue.max_depth)],
        ["Put in", formatCount(queue.enqueued)],
        ["Taken out", formatCount(queue.dequeued)],
        queue.dropped > 0 && [
          "Dropped",
          formatCount(queue.dropped),
          "Left over by one run, and taken out before the next",
        ],
        [infeed ? "Feeders" : "Drainers", formatCount(queue.host_ends), "That have not finished"],
        [
          "Starved",
          formatDuration(queue.starved.ns),
          `The consumer found it empty ${formatPlural(queue.starved.count, "time")}`,
        ],
        [
          "Blocked",
          formatDuration(queue.blocked.ns),
          `The producer found it full ${formatPlural(queue.blocked.count, "time")}`,
        ],
        ["Program waits", formatPercent(queue.program_wait_share), "Of the runs' time"],
        ["Mean stay", formatDuration(queue.in_queue_mean_ns), "A transfer's time in the queue"],
        ["p99 stay", formatDuration(queue.in_queue_p99_ns)],
      ])}
      <div class="entry tall">${renderDepthChart(queue, window)}${renderTimeAxis(window)}</div>
      ${renderWaiters(program, queue.waits, window, "Nobody waits on it now.")} ${rejections}
      ${renderTransferLog(queue.ledger)}
    `,
  );
}

/**
 * A shape that all transfers share is displayed once, above the table.
 * @param {Api.TransferRow[]} rows
 */
function renderTransferLog(rows) {
  const [shape, ...others] = new Set(rows.map((row) => row.shape));
  const hasMixedShapes = others.length > 0;
  return [
    shape && !hasMixedShapes && html`<p class="entry">Each transfer is <code>${shape}</code></p>`,
    renderTransferTable(rows, hasMixedShapes),
  ];
}

/**
 * @param {Api.TransferRow[]} rows
 * @param {boolean} withShapes
 */
const renderTransferTable = (rows, withShapes) =>
  renderTable({
    rows: rows.toReversed(),
    initialRowCount: 12,
    id: (row) => row.number,
    empty: "No transfer has entered yet.",
    onSelect({ entered_ns, left_ns }) {
      const start = entered_ns ?? left_ns;
      if (start !== null) showTimeRange(start, Math.max(left_ns ?? start, start + 1000));
    },
    columns: [
      { title: "Transfer", width: 82, isNumeric: true, cell: (row) => formatCount(row.number) },
      withShapes && {
        title: "Shape",
        cell: (row) => html`<code title=${row.shape}>${row.shape}</code>`,
      },
      { title: "Producer", cell: (row) => row.producer },
      {
        title: "Consumer",
        cell: (row) => row.consumer ?? html`<span class="note">queued</span>`,
      },
      {
        title: "Entered",
        width: 100,
        isNumeric: true,
        cell: (row) => row.entered_ns !== null && formatTimestamp(row.entered_ns, 1000),
      },
      {
        title: "Stayed",
        width: 76,
        isNumeric: true,
        cell: ({ entered_ns, left_ns }) =>
          formatDuration(
            entered_ns === null || left_ns === null ? null : Math.max(0, left_ns - entered_ns),
          ),
      },
    ],
  });
