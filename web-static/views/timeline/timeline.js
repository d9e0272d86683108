// The timeline view.

import { reportError, sendRequest } from "../../lib/api.js";
import { useDrawing } from "../../lib/canvas.js";
import { formatDuration, formatTimestamp, formatPercent } from "../../lib/format.js";
import { html, useRef, useState } from "../../lib/html.js";
import { useKeys } from "../../lib/keys.js";
import { padRange, pinSnapshot, seekSpan } from "../../lib/view-time.js";
import { useNavigation } from "../../lib/navigation.js";
import { clamp } from "../../lib/numbers.js";
import { FAMILIES, useProgram, useSelectedThunk } from "../../lib/program.js";
import { pushRoute, NO_SELECTION, route } from "../../lib/route.js";
import { formatItemLabel, getItemThunk } from "../../lib/spans.js";
import {
  renderButton,
  renderSwatchLegend,
  renderSourceLocation,
  renderTooltip,
} from "../../components/common.js";
import { useCanvas } from "../../components/viewport.js";
import { useCursor } from "./cursor.js";
import { drawTimeline } from "./draw.js";
import { GUTTER_PX, Layout } from "./layout.js";
import { Minimap } from "./minimap.js";
import { fitItem, setRange, showAll, useRange } from "./range.js";

async function showLatestRun() {
  await pinSnapshot();
  const { held: snapshotId, at: timestampNs } = route.value;
  const status = await sendRequest("status", { held: snapshotId, at_ns: timestampNs }).catch(
    reportError,
  );
  if (status?.latest_run_ns) setRange(padRange(...status.latest_run_ns));
}

export function Timeline() {
  const program = useProgram();
  const thunk = useSelectedThunk();
  const { ref, size } = useCanvas();
  const pixels = size.width - GUTTER_PX;
  const view = useRange(pixels);
  const { timeline, range } = view;
  const [scroll, setScroll] = useState(0);
  const [measuredRange, setMeasuredRange] = useState(
    /** @type {import("./layout.js").Range | null} */ (null),
  );
  const [allArrows, setAllArrows] = useState(true);
  const [onlyCritical, setOnlyCritical] = useState(false);
  const laneExtents = useRef(new Map());
  const layout =
    timeline && range && new Layout(timeline, range, size, scroll, laneExtents.current);
  const { cursor, span, select, jumpTo, clear } = useCursor(layout, view, (row) =>
    setScroll(layout?.getScrollToReveal(row) ?? 0),
  );

  const fitSelection = async () => {
    setMeasuredRange(null);
    if (measuredRange) setRange(measuredRange);
    else if (cursor) fitItem(cursor.item);
    else if (thunk === undefined) showAll();
    else {
      const item = await seekSpan(thunk, "earlier", range?.end);
      jumpTo(item);
      if (item) fitItem(item);
    }
  };
  const { pointer, handlers } = useNavigation(size, {
    pan(dx, dy) {
      if (dx) view.pan(dx / pixels);
      if (dy) setScroll((from) => clamp(from + dy, 0, layout?.maxScroll ?? 0));
    },
    zoom: (factor, { x }) => view.zoom(factor, Math.max(0, x - GUTTER_PX) / pixels),
    onClick(position) {
      const positioned = layout?.hitTest(position);
      setMeasuredRange(null);
      clear();
      if (positioned) select(positioned, pushRoute);
      else pushRoute(NO_SELECTION);
    },
    onDoubleClick: () => cursor && fitItem(cursor.item),
    onRangeDrag(from, to) {
      if (!layout) return;
      const [start, end] = [Math.min(from.x, to.x), Math.max(from.x, to.x)].map((x) =>
        layout.toNs(x),
      );
      view.pan(0);
      setMeasuredRange({ start, end });
    },
  });
  useKeys("Timeline", [
    { keys: ["f"], description: "Fit the selection; so does a double click", run: fitSelection },
    { keys: ["0"], description: "Show everything", run: showAll },
    { keys: ["9"], description: "Show the latest run", run: showLatestRun },
    {
      keys: ["e"],
      description: "All arrows, or only the selection's",
      run: () => setAllArrows(!allArrows),
    },
    {
      keys: ["x"],
      description: "Dim all but the critical path",
      run: () => setOnlyCritical(!onlyCritical),
    },
    { keys: ["Shift+drag"], description: "Measure a time range" },
  ]);

  const hovered = pointer ? layout?.hitTest(pointer) : undefined;
  const highlights = {
    thunk,
    cursor,
    span,
    hovered,
    measuredRange,
    allArrows,
    onlyCritical,
  };
  // A frame's cost is proportional to its pixels, so the canvas ends at the last lane.
  const drawnSize = { ...size, height: Math.min(size.height, layout?.height ?? 1) };
  useDrawing(
    ref,
    drawnSize,
    (painter) => layout && drawTimeline(painter, program, layout, highlights),
  );

  return html`
    <div class="toolbar">
      ${renderButton("Everything", showAll, { title: "0" })}
      ${renderButton("Latest run", showLatestRun, { title: "9" })}
      ${renderButton("Fit selection", fitSelection, { title: "F" })}
      ${renderButton("Arrows", () => setAllArrows(!allArrows), { pressed: allArrows, title: "From blockers and enqueues (E)" })}
      ${renderButton("Critical path", () => setOnlyCritical(!onlyCritical), { pressed: onlyCritical, title: "Dim the rest (X)" })}
      <span class="note" role="status">${range && formatDuration(range.end - range.start)} shown</span>
      ${
        Boolean(timeline?.summary_only.length) &&
        html`
          <span class="chip" title="Totals stay exact; --record keeps every span">
            shaded: only a summary is kept
          </span>
        `
      }
    </div>
    <${Minimap} range=${range} setRange=${setRange} />
    <div class="canvas-container">
      <canvas
        ref=${ref}
        role="application"
        tabindex="0"
        aria-label="Timeline. Arrow keys select a span; W, A, S and D move."
        ...${handlers}
      />
      ${pointer && hovered && renderTooltip(pointer, size, renderItemTooltip(program, hovered.item))}
    </div>
    <p class="legend footer">
      ${FAMILIES.map((family) => renderSwatchLegend(family, family))}${renderSwatchLegend("wait", "waiting")}${renderSwatchLegend("underlined", "critical")}
    </p>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.TimelineItem} item
 */
function renderItemTooltip(program, item) {
  const thunk = getItemThunk(item);
  const length = formatDuration(item.end_ns - item.start_ns);
  const label = formatItemLabel(program, item);
  const busy = item.count > 1 ? `${formatPercent(item.busy)} of ` : "";
  return html`
    <b>${label}</b>
    <span>${busy}${length}, from ${formatTimestamp(item.start_ns)}</span>
    ${thunk !== undefined && renderSourceLocation(program, thunk)}
  `;
}
