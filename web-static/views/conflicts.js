// Ordering edges that come from shared bytes, a token or the communicator, and not from data.

import {
  formatBytes,
  formatCount,
  formatDuration,
  formatSlice,
  formatPlural,
} from "../lib/format.js";
import { html } from "../lib/html.js";
import { findMax, sum } from "../lib/numbers.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { pushRoute, buildEdgeSelection, useRoute } from "../lib/route.js";
import {
  renderCard,
  renderMetrics,
  renderKindSwatch,
  renderEdgeLegend,
  renderLoading,
  renderMeter,
  getReasonColumnWidth,
  renderSourceLocation,
} from "../components/common.js";
import { renderTable } from "../components/table.js";

export function Conflicts() {
  const conflicts = useQuery("conflicts", {}, { periodMs: 500 });
  if (!conflicts) return renderLoading();
  const { totals, ranked } = conflicts;
  const edgeCount = sum(totals.map((total) => total.edges));
  const reasons = totals.map(({ reason, edges, added_ns }) =>
    renderCard(
      { title: renderEdgeLegend(reason), note: REASON_DESCRIPTIONS[reason] },
      renderMetrics([
        ["Edges", formatCount(edges)],
        ["Added to the critical path", formatDuration(added_ns), "In one run"],
      ]),
    ),
  );
  return html`
    ${totals.length > 0 && html`<div class="tiles">${reasons}</div>`}
    ${renderCard(
      {
        title: "Resource conflicts",
        note: `by the time they add to one run${edgeCount > ranked.length ? `; the first ${formatCount(ranked.length)} of ${formatCount(edgeCount)}` : ""}`,
      },
      html`<${ConflictTable} rows=${ranked} />`,
    )}
  `;
}

/** @type {Record<Api.EdgeReason, string>} */
const REASON_DESCRIPTIONS = {
  data: "one reads what the other wrote",
  reuse: "unrelated values share bytes",
  token: "effects are kept in order",
  communicator: "collectives take turns",
};

/** @param {Api.ConflictTotal[]} totals */
export const formatConflictTotals = (totals) =>
  totals
    .filter(({ edges }) => edges > 0)
    .map(({ reason, edges }) => formatPlural(edges, `${reason} edge`))
    .join(" · ");

/** @param {{ rows: Api.ConflictRow[], brief?: boolean }} props */
export function ConflictTable({ rows, brief = false }) {
  const program = useProgram();
  const [thunk, after] = [useRoute("thunk"), useRoute("after")];
  const maxValue = findMax(
    rows.map((row) => row.conflict.added_ns),
    1,
  );
  /** @param {number} id */
  const renderEndpoint = (id) => {
    const { kind, name } = program.thunks[id];
    return html`
      <span class=${brief ? "pair" : "stacked"}>
        <span class="name" title=${name}>
          ${renderKindSwatch(kind)}
          <span>${name}</span>
        </span>
        ${!brief && renderSourceLocation(program, id)}
      </span>
    `;
  };
  /** @param {Api.ConflictRow} row */
  const renderSharedResource = ({ conflict: { edge, description } }) => html`
    <span title=${description}>${edge.bytes ? formatSlice(edge.bytes) : `the ${edge.reason}`}</span>
  `;
  return renderTable({
    rows,
    id: ({ conflict }) => `${conflict.edge.from} ${conflict.thunk}`,
    onSelect: ({ conflict }) => pushRoute(buildEdgeSelection(conflict.edge.from, conflict.thunk)),
    isSelected: ({ conflict }) => conflict.thunk === thunk && conflict.edge.from === after,
    empty: "None: all order in this program comes from data.",
    columns: [
      {
        title: "Reason",
        width: getReasonColumnWidth(rows.map((row) => row.conflict.edge.reason)),
        cell: ({ conflict }) => renderEdgeLegend(conflict.edge.reason),
      },
      { title: "This thunk", cell: ({ conflict }) => renderEndpoint(conflict.thunk) },
      { title: "Waits for", cell: ({ conflict }) => renderEndpoint(conflict.edge.from) },
      brief
        ? {
            title: "Bytes",
            width: 74,
            isNumeric: true,
            hint: "The bytes that both use",
            cell: ({ conflict }) => formatBytes(conflict.edge.bytes?.size),
          }
        : { title: "They share", width: 270, isOptional: true, cell: renderSharedResource },
      !brief && {
        title: "Holds back",
        width: 88,
        isNumeric: true,
        hint: "How long the thunk waits after its inputs are there, on the critical path or off it",
        cell: ({ conflict }) => formatDuration(conflict.delay_ns),
      },
      {
        title: "Adds",
        width: brief ? 74 : 130,
        isNumeric: true,
        hint: "To the critical path of one run",
        cell: ({ conflict: { added_ns } }) =>
          brief
            ? formatDuration(added_ns)
            : renderMeter(added_ns / maxValue, formatDuration(added_ns)),
      },
    ],
  });
}
