// The current borrower of each stream, the waiters, and the borrow totals.

import { formatShortCount, formatCount, formatDuration } from "../lib/format.js";
import { html } from "../lib/html.js";
import { IS_REQUIRED_BY_XLA, PURPOSE_LABELS, REQUESTER_LABELS } from "../lib/labels.js";
import { useWindow } from "../lib/view-time.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { renderCard, renderLoading, renderThunkLink } from "../components/common.js";
import { renderAreaChart, renderTimeAxis } from "../components/charts.js";
import { renderTable } from "../components/table.js";
import { renderWaiters } from "./queues.js";

export function Streams() {
  const program = useProgram();
  const response = useQuery("streams", useWindow(300));
  if (!response) return renderLoading();
  const [window, view] = response;
  const uses = view.streams.flatMap(({ name, uses }) => uses.map((use) => ({ ...use, name })));
  return html`
    ${renderCard(
      { title: "Streams", note: formatStreamTotals(view) },
      html`
        ${renderStreamTable(program, view.streams, window)}${renderWaiters(program, view.waits, window, "Nobody waits for a stream now.")}
      `,
    )}
    ${renderCard({ title: "Borrows", note: "that have ended" }, renderBorrowTable(uses))}
  `;
}

/** @param {Api.StreamsView} view */
export const formatStreamTotals = ({ peak, cap, waits }) =>
  [
    `at most ${formatCount(peak)} out at once`,
    cap !== null && `capped at ${formatCount(cap)}`,
    waits.length > 0 && `${formatCount(waits.length)} waiting`,
  ]
    .filter(Boolean)
    .join(" · ");

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.StreamHolder | null} holder
 */
function renderHolder(program, holder) {
  if (!holder) return html`<span class="note">free</span>`;
  const name = holder.thunk === null ? holder.name : renderThunkLink(program, holder.thunk);
  return html`
    <span class="pair">
      ${name}${
        !IS_REQUIRED_BY_XLA[holder.borrow.purpose] && html`<span class="note">this engine's</span>`
      }
    </span>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.StreamView[]} streams
 * @param {Api.TimeWindow} window
 */
export const renderStreamTable = (program, streams, window, { brief = false } = {}) =>
  renderTable({
    rows: streams,
    id: (row) => row.name,
    empty: "No stream has been borrowed yet.",
    columns: [
      { title: "Stream", width: 92, cell: (row) => row.name },
      {
        title: "Held by",
        width: brief ? 170 : 240,
        cell: (row) => renderHolder(program, row.holder),
      },
      !brief && {
        title: "Priority",
        width: 72,
        isOptional: true,
        cell: (row) => row.holder?.borrow.priority,
      },
      !brief && {
        title: "Pending",
        width: 68,
        isNumeric: true,
        hint: "Work given to it and not finished",
        cell: (row) => formatCount(row.holder?.pending),
      },
      {
        title: "Borrows",
        width: 70,
        isNumeric: true,
        cell: (row) => formatShortCount(row.held.count + Number(row.holder !== null)),
      },
      {
        title: brief ? "In use" : renderTimeAxis(window),
        cell: (row) =>
          renderAreaChart({
            window,
            series: [row.busy],
            axisMax: 1,
            label: `Use of ${row.name} over time`,
            class: "strip collective",
          }),
      },
    ],
  });

/** @param {(Api.StreamTotals & { name: string })[]} uses */
const renderBorrowTable = (uses) =>
  renderTable({
    rows: uses,
    id: (row) => `${row.name} ${row.purpose} ${row.priority}`,
    empty: "No borrow has ended yet.",
    columns: [
      { title: "Stream", width: 92, cell: (row) => row.name },
      { title: "Borrowed by", cell: (row) => PURPOSE_LABELS[row.purpose] },
      {
        title: "Called for by",
        cell: (row) => REQUESTER_LABELS[row.purpose],
      },
      { title: "Priority", width: 72, isOptional: true, cell: (row) => row.priority },
      { title: "Borrows", width: 100, isNumeric: true, cell: (row) => formatCount(row.held.count) },
      { title: "Held", width: 80, isNumeric: true, cell: (row) => formatDuration(row.held.ns) },
      {
        title: "Mean",
        width: 80,
        isOptional: true,
        isNumeric: true,
        cell: (row) => formatDuration(row.held.ns / row.held.count),
      },
      {
        title: "Waits",
        width: 80,
        isOptional: true,
        isNumeric: true,
        hint: "At the cap on streams",
        cell: (row) => formatCount(row.waited.count),
      },
      { title: "Waited", width: 80, isNumeric: true, cell: (row) => formatDuration(row.waited.ns) },
    ],
  });
