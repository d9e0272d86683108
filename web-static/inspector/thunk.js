// One thunk: its source, times, waits, edges, buffers and HLO.

import { useSelector } from "../lib/observable.js";
import { session } from "../lib/connection.js";
import {
  formatBytes,
  formatShortCount,
  formatCount,
  formatDuration,
  formatPercent,
  formatSlice,
} from "../lib/format.js";
import { html } from "../lib/html.js";
import { ABSENT, BASIS_LABELS, COMMAND_BUFFER_ORIGIN_LABELS } from "../lib/labels.js";
import { seekSpan, showSpan, showTimeRange } from "../lib/view-time.js";
import { sum } from "../lib/numbers.js";
import { getAncestors, getFrame, useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { pushRoute, buildEdgeSelection, useRoute } from "../lib/route.js";
import {
  renderButton,
  renderCriticalMarker,
  renderMetrics,
  renderKindSwatch,
  renderEdgeLegend,
  renderSwatchLegend,
  renderMeter,
  renderThunkLink,
} from "../components/common.js";
import { renderHistogram } from "../components/charts.js";
import { BreakButton } from "../components/execution-control.js";
import { renderBranchShares, formatTripRange } from "../views/branches.js";
import { renderSection } from "./section.js";
import { Excerpt, renderStack } from "./source.js";
import { Contents, renderRowList, renderValueLink } from "./value.js";

/** @param {number} thunk */
export async function showLatestSpan(thunk) {
  const item = await seekSpan(thunk, "earlier");
  if (item) showSpan(item);
}

/** @param {{ thunk: number }} props */
export function ThunkSections({ thunk: thunkId }) {
  const program = useProgram();
  const after = useRoute("after");
  const paused = useSelector(session, ({ status }) => status.pause !== null);
  const detail = useQuery("thunk", { id: thunkId, pixels: 1 }, { periodMs: 250 });
  if (!detail) return null;
  const { row, info, source, stack, branches, looping, predecessors, successors } = detail;
  const edge = predecessors.find(({ other }) => other === after);
  const buffers = renderSection("Buffers", renderBufferList(program, detail.buffers), {
    note: paused ? "as they are now" : "",
  });
  return html`
    ${edge && renderEdgeHeader(program, row.thunk, edge)} ${renderThunkHeader(program, row)}
    ${
      !edge &&
      renderSection("Source", source && html`<${Excerpt} frame=${source} />`, {
        note: info.source_inherited && "a neighbour's; it has none of its own",
      })
    }
    ${paused && buffers} ${renderSection("Time", renderTimes(detail), { note: `by ${BASIS_LABELS.clock}` })}
    ${renderSection("Why it waited", renderWaits(detail), { note: detail.wait?.derived && "worked out from the graph" })}
    ${renderSection("Branches", branches && renderBranchShares(branches))}
    ${renderSection("Iterations", looping && renderIterations(looping))}
    ${renderSection(
      "Waits for",
      renderEdgeList(program, predecessors, (other) => buildEdgeSelection(other, row.thunk)),
    )}
    ${renderSection(
      "Holds up",
      renderEdgeList(program, successors, (other) => buildEdgeSelection(row.thunk, other)),
    )}
    ${!paused && buffers}
    ${renderSection("HLO", html`<pre class="hlo">${info.hlo}</pre>`)}
    ${renderSection("Python stack", stack.length > 0 && renderStack(stack), { open: false })}
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {number} index
 */
function renderCommandBuffer({ thunks, command_buffer_origin: origin }, index) {
  const memberCount = thunks.filter((thunk) => thunk.command_buffer === index).length;
  const launch = `one launch for ${formatCount(memberCount)} thunks`;
  const label = COMMAND_BUFFER_ORIGIN_LABELS[origin ?? "default-rule"];
  return html`<p class="note">In command buffer ${index}, ${launch} (${label})</p>`;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.ThunkRow} row
 */
function renderThunkHeader(program, { thunk, name, kind, operation, critical }) {
  const { op_name, command_buffer } = program.thunks[thunk];
  const path = getAncestors(program, thunk).map(
    (ancestor) => html`
      ${renderThunkLink(program, ancestor)}
      <span class="note">›</span>
    `,
  );
  return html`
    <header aria-live="polite">
      ${path.length > 0 && html`<p class="path">${path}</p>`}
      <h2>${name}</h2>
      <p class="pair">
        <span class="name">
          ${renderKindSwatch(kind)}
          <span>${[...new Set([kind, operation])].join(" · ")}</span>
        </span>
        ${critical && html`<span>${renderCriticalMarker()} critical path</span>`}
      </p>
      ${op_name && html`<p class="note"><code>${op_name}</code></p>`}
      ${command_buffer !== null && renderCommandBuffer(program, command_buffer)}
      <p class="actions">
        ${renderButton("Timeline", () => showLatestSpan(thunk), { title: "Show its latest span (T)" })}
        ${renderButton("Graph", () => pushRoute({ view: "graph" }))}
        ${renderButton("Memory", () => pushRoute({ view: "memory" }))}
        <${BreakButton} thunk=${thunk} branch=${null} />
      </p>
    </header>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {number} later
 * @param {Api.EdgeView} view
 */
function renderEdgeHeader(program, later, { other, edge, description }) {
  /**
   * @param {string} role
   * @param {number} thunk
   */
  const renderEndpoint = (role, thunk) => {
    const frame = getFrame(program, thunk);
    return html`
      <p class="pair">
        <span class="note">${role}</span>
        ${renderThunkLink(program, thunk)}
      </p>
      ${frame && html`<${Excerpt} frame=${frame} context=${1} />`}
    `;
  };
  return html`
    <header class="edge" aria-live="polite">
      <h2>${edge.reason === "data" ? "Edge" : "Conflict"} ${renderEdgeLegend(edge.reason)}</h2>
      <p>${description}</p>
      ${renderEndpoint("First", other)} ${renderEndpoint("Then", later)}
    </header>
  `;
}

/** @param {Api.ThunkDetail} detail */
function renderTimes({
  row,
  info,
  mean_ns,
  max_ns,
  histogram: buckets,
  slowest_at_ns,
  by_device,
  extras,
}) {
  const showSlowest = async () => {
    const item = await seekSpan(row.thunk, "later", (slowest_at_ns ?? 0) - 0.5);
    if (item?.start_ns === slowest_at_ns) showSpan(item);
    else showTimeRange(slowest_at_ns ?? 0, (slowest_at_ns ?? 0) + (max_ns ?? 0));
  };
  return html`
    ${renderMetrics([
      ["Count", formatCount(row.count)],
      ["Total", formatDuration(row.total_ns)],
      [
        "Own share",
        row.own_ns === null ? ABSENT : formatPercent(row.share),
        "Of the time of all thunks",
      ],
      ["Mean", formatDuration(mean_ns)],
      ["p50", formatDuration(row.p50_ns)],
      ["p99", formatDuration(row.p99_ns)],
      slowest_at_ns !== null && [
        "Slowest",
        renderButton(formatDuration(max_ns), showSlowest, { title: "Show it in the timeline" }),
      ],
      row.xla_mean_ns !== null && [
        "In XLA",
        formatDuration(row.xla_mean_ns),
        "Its mean in XLA's profile",
      ],
      info.bytes_read > 0 && ["Reads", formatBytes(info.bytes_read), "In one execution"],
      info.bytes_written > 0 && ["Writes", formatBytes(info.bytes_written), "In one execution"],
      info.flops > 0 && ["Flops", formatShortCount(info.flops), "An estimate for one execution"],
      extras.launch.count > 0 && ["Launches", formatDuration(extras.launch.ns), "The host's time"],
      extras.host_sync.count > 0 && ["Host syncs", formatDuration(extras.host_sync.ns)],
      extras.rank_wait.count > 0 && [
        "Rank wait",
        formatDuration(extras.rank_wait.ns),
        "For the slowest rank",
      ],
      extras.rank_transfer.count > 0 && ["Transfer", formatDuration(extras.rank_transfer.ns)],
      extras.failed > 0 && ["Failed", formatCount(extras.failed)],
    ])}
    ${
      row.total_ns === null &&
      info.in_small_loop &&
      html`
        <p class="note">
          XLA runs it inside one kernel; --open-loops gives it spans.
        </p>
      `
    }
    ${renderHistogram(buckets)}
    ${by_device.length > 0 && renderMetrics(by_device.map((time, device) => [`Device ${device}`, formatDuration(time.ns)]))}
  `;
}

/** @param {Api.ThunkDetail} detail */
function renderWaits({ wait, why }) {
  if (!wait) return null;
  /** @type {[name: string, ns: number, mark: string][]} */
  const parts = [
    ["blocked", wait.blocked_ns, "wait"],
    ["ready", wait.ready_ns, "control"],
    ["stalled", wait.stalled_ns, "reused"],
    ["running", wait.running_ns, "kernel"],
  ];
  const total = sum(parts.map(([, ns]) => ns)) || 1;
  return html`
    <div class="split">
      ${parts.map(
        ([, ns, swatch]) =>
          html`<i class="swatch ${swatch}" style=${{ width: `${(ns / total) * 100}%` }} />`,
      )}
    </div>
    <p class="legend">
      ${parts.filter(([, ns]) => ns > 0).map(([name, ns, swatch]) => renderSwatchLegend(swatch, `${name} ${formatDuration(ns)}`))}
    </p>
    <p>${why}</p>
  `;
}

/** @param {Api.LoopView} loop */
function renderIterations(loop) {
  const longest = loop.slowest[0] ? loop.slowest[0].end_ns - loop.slowest[0].start_ns : 1;
  return html`
    ${renderMetrics([
      ["Iterations", formatCount(loop.trips)],
      ["Trips", formatTripRange(loop), "In one execution"],
      ["p50", formatDuration(loop.p50_ns)],
      ["p99", formatDuration(loop.p99_ns)],
    ])}
    ${renderRowList(
      loop.slowest.slice(0, 5),
      ({ number, start_ns, end_ns }) => html`
        <li>
          ${renderButton(`Slow iteration ${formatCount(number)}`, () => showTimeRange(start_ns, end_ns), { title: "Show it in the timeline" })}
          ${renderMeter((end_ns - start_ns) / longest, formatDuration(end_ns - start_ns))}
        </li>
      `,
    )}
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.EdgeView[]} edges
 * @param {(other: number) => import("../lib/route.js").Route} selection
 */
const renderEdgeList = (program, edges, selection) =>
  renderRowList(
    edges,
    ({ other, edge, description }) => html`
      <li title=${description}>
        ${renderThunkLink(program, other, edge.reason === "data" ? undefined : selection(other))}
        <span class="note">${edge.bytes && formatBytes(edge.bytes.size)}</span>
        ${renderEdgeLegend(edge.reason)}
      </li>
    `,
  );

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.BufferView[]} buffers
 */
const renderBufferList = (program, buffers) =>
  renderRowList(
    buffers,
    ({ value, info, read, written }) => html`
      <li key=${value} title=${formatSlice(info.slice)}>
        <span class="access note">${read && written ? "both" : read ? "reads" : "writes"}</span>
        ${renderValueLink(program, value)}
      </li>
      ${info.slice.size > 0 && html`<${Contents} key="contents ${value}" value=${value} />`}
    `,
  );
