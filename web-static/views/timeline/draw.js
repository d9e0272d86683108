// Draws the timeline.

import { drawArrow, fillBox, strokeBox, getTextWidth, drawText } from "../../lib/canvas.js";
import { formatShortCount, formatDuration, formatTimestamp } from "../../lib/format.js";
import { LANE_DEPTH_LABELS } from "../../lib/labels.js";
import { findMax } from "../../lib/numbers.js";
import { drawItems } from "./items.js";
import { DEPTH_PX, GUTTER_PX, RULER_PX } from "./layout.js";

/** @import { LineKind, Painter } from "../../lib/canvas.js" */
/** @import { LaneBox, Layout, PositionedItem, Range } from "./layout.js" */

/**
 * @typedef {object} Highlights
 * @property {number | undefined} thunk
 * @property {Api.LaneSpan | undefined} cursor
 * @property {Api.SpanDetail | null | undefined} span
 * @property {PositionedItem | undefined} hovered
 * @property {Range | null} measuredRange
 * @property {boolean} allArrows
 * @property {boolean} onlyCritical
 */

const TICK_PX = 110;
const ARROW_PX = 12;

/**
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {Layout} layout
 * @param {Highlights} highlights
 */
export function drawTimeline(painter, program, layout, highlights) {
  const visible = layout.lanes.filter(
    ({ top, height }) => top + height > RULER_PX && top < painter.height,
  );
  const ticks = computeTicks(layout);
  drawSummaryOnly(painter, layout);
  for (const ns of ticks.moments)
    fillBox(painter, "grid", {
      x: Math.round(layout.x(ns)),
      y: 0,
      width: 1,
      height: painter.height,
    });
  const rows = visible.flatMap((lane) => lane.rows);
  drawItems(painter, program, layout, rows, highlights);
  for (const lane of visible) drawDepth(painter, layout, lane);
  drawArrows(painter, layout, highlights);
  drawSelection(painter, layout, highlights);
  drawGutter(painter, layout, visible);
  drawRuler(painter, layout, ticks);
  if (highlights.measuredRange) drawMeasurement(painter, layout, highlights.measuredRange);
}

/**
 * @param {Painter} painter
 * @param {Layout} layout
 */
function drawSummaryOnly(painter, layout) {
  for (const [start, end] of layout.timeline.summary_only) {
    const x = layout.toClampedX(start);
    fillBox(painter, "inset", {
      x,
      y: 0,
      width: layout.toClampedX(end) - x,
      height: painter.height,
    });
  }
}

/**
 * @param {Painter} painter
 * @param {Layout} layout
 * @param {LaneBox} box
 */
function drawDepth(painter, layout, { lane, depthTop }) {
  if (!lane.depth || depthTop === undefined) return;
  const { start_ns, end_ns } = layout.timeline.window;
  const top = findMax(lane.depth.max, 1);
  const bottom = depthTop + DEPTH_PX;
  painter.context.fillStyle = painter.getColor(lane.kind === "queue" ? "queue" : "control");
  painter.context.globalAlpha = lane.kind === "queue" ? 0.4 : 0.2;
  for (const depths of [lane.depth.max, lane.depth.min]) {
    /** @param {number} column */
    const x = (column) =>
      layout.toClampedX(start_ns + ((end_ns - start_ns) * column) / depths.length);
    let from = 0;
    depths.forEach((depth, column) => {
      if (depth === depths[column + 1]) return;
      const height = ((depth ?? 0) / top) * (DEPTH_PX - 3);
      painter.context.fillRect(x(from), bottom - height, x(column + 1) - x(from), height);
      from = column + 1;
    });
  }
  painter.context.globalAlpha = 1;
}

/**
 * @param {Painter} painter
 * @param {Layout} layout
 * @param {Highlights} emphasis
 */
function drawArrows(painter, layout, { span, allArrows }) {
  /**
   * @param {LineKind} kind
   * @param {{ ns: number, y: number | undefined }[]} ends
   * @param {number} [thickness]
   */
  const drawLink = (kind, ends, thickness) => {
    // Within a row, an arrow runs along the top, clear of the labels.
    const offsetY = ends[0].y === ends[1].y ? 3 : layout.rowPx / 2;
    const [from, to] = ends.map(({ ns, y }) => ({
      x: layout.toClampedX(ns),
      y: (y ?? NaN) + offsetY,
    }));
    if (from.y + to.y) drawArrow(painter, kind, from, to, thickness);
  };
  for (const link of allArrows ? layout.timeline.links : []) {
    const [from, to] = [layout.resolve(link.from), layout.resolve(link.to)];
    // Skip arrows between very narrow items, and data edges within one row.
    const distant = layout.x(to.item.start_ns) - layout.x(from.item.end_ns) >= ARROW_PX;
    const wide = layout.getItemBox(from).width + layout.getItemBox(to).width >= ARROW_PX;
    if (from.row === to.row ? !distant || link.reason === "data" : !distant && !wide) continue;
    drawLink(link.reason ?? "transfer", [
      { ns: from.item.end_ns, y: from.row.top },
      { ns: to.item.start_ns, y: to.row.top },
    ]);
  }
  if (!span) return;
  /** @param {Api.LaneSpan} end */
  const getRowTop = (end) =>
    layout.find(end)?.row.top ?? layout.rows.findLast((row) => row.lane.key === end.lane)?.top;
  /**
   * @param {LineKind} kind
   * @param {Api.LaneSpan} other
   */
  const drawSpanLink = (kind, other) => {
    const [first, second] = [span.span, other].sort((a, b) => a.item.start_ns - b.item.start_ns);
    drawLink(
      kind,
      [
        { ns: first.item.end_ns, y: getRowTop(first) },
        { ns: second.item.start_ns, y: getRowTop(second) },
      ],
      2,
    );
  };
  if (span.blocker?.span) drawSpanLink(span.blocker.reason ?? "data", span.blocker.span);
  if (span.partner) drawSpanLink("transfer", span.partner);
}

/**
 * @param {Painter} painter
 * @param {Layout} layout
 * @param {Highlights} emphasis
 */
function drawSelection(painter, layout, { cursor, hovered }) {
  if (hovered) strokeBox(painter, "text", layout.getItemBox(hovered));
  const positioned = cursor && layout.find(cursor);
  if (!cursor || !positioned) return;
  const { x, y, width, height } = layout.getItemBox({ row: positioned.row, item: cursor.item });
  strokeBox(painter, "text", { x: x - 2, y: y - 2, width: width + 3, height: height + 4 }, 2);
}

/**
 * @param {Painter} painter
 * @param {Layout} layout
 * @param {LaneBox[]} lanes
 */
function drawGutter(painter, layout, lanes) {
  fillBox(painter, "panel", { x: 0, y: 0, width: GUTTER_PX, height: painter.height });
  fillBox(painter, "line", { x: GUTTER_PX - 1, y: 0, width: 1, height: painter.height });
  for (const { lane, top, height, depthTop } of lanes) {
    fillBox(painter, "line", { x: 0, y: top + height - 1, width: painter.width, height: 1 });
    const y = Math.min(Math.max(top, RULER_PX), top + height - 26) + 4 + layout.rowPx / 2;
    drawText(painter, "text", lane.name, { x: 12, y }, GUTTER_PX - 16);
    if (!lane.depth || depthTop === undefined || y > depthTop) continue;
    const label = `${LANE_DEPTH_LABELS[lane.kind]} ≤ ${formatShortCount(findMax(lane.depth.max))}`;
    drawText(painter, "muted", label, { x: 12, y: depthTop + DEPTH_PX / 2 }, GUTTER_PX - 16);
  }
  if (layout.maxScroll === 0) return;
  const share = (painter.height - RULER_PX) / layout.contentHeight;
  fillBox(painter, "control", {
    x: painter.width - 5,
    y: RULER_PX + layout.scroll * share,
    width: 3,
    height: (painter.height - RULER_PX) * share,
  });
}

/**
 * Round timestamps about {@link TICK_PX} apart. Far from zero, labels are offsets from `base`.
 * @param {Layout} layout
 */
function computeTicks({ range, pxPerNs }) {
  const minStep = Math.max(1, TICK_PX / pxPerNs);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= minStep) ?? 10);
  const first = Math.ceil(range.start / step);
  const timestamps = Array.from(
    { length: Math.floor(range.end / step) - first + 1 },
    (_, index) => (first + index) * step,
  );
  const baseStep = 1000 ** Math.ceil(Math.log10(step * 20) / 3);
  const base = range.start > step * 5000 ? Math.floor(range.start / baseStep) * baseStep : 0;
  return { moments: timestamps, step, base, baseStep };
}

/**
 * @param {Painter} painter
 * @param {Layout} layout
 * @param {ReturnType<typeof computeTicks>} ticks
 */
function drawRuler(painter, layout, { moments: timestamps, step, base, baseStep }) {
  const y = RULER_PX / 2;
  fillBox(painter, "panel", { x: 0, y: 0, width: painter.width, height: RULER_PX });
  fillBox(painter, "line", { x: 0, y: RULER_PX - 1, width: painter.width, height: 1 });
  for (const ns of timestamps) {
    const x = Math.round(layout.x(ns));
    fillBox(painter, "line", { x, y: 6, width: 1, height: RULER_PX - 6 });
    drawText(
      painter,
      "muted",
      ns === 0 ? "0" : (base ? "+" : "") + formatTimestamp(ns - base, step),
      {
        x: x + 5,
        y,
      },
    );
  }
  if (base)
    drawText(painter, "text", formatTimestamp(base, baseStep), { x: 12, y }, GUTTER_PX - 12);
}

/**
 * @param {Painter} painter
 * @param {Layout} layout
 * @param {Range} swept
 */
function drawMeasurement(painter, layout, { start, end }) {
  const x = Math.max(GUTTER_PX, layout.toClampedX(start));
  const width = layout.toClampedX(end) - x;
  if (width <= 0) return;
  painter.context.globalAlpha = 0.14;
  fillBox(painter, "accent", { x, y: 0, width, height: painter.height });
  painter.context.globalAlpha = 1;
  const label = formatDuration(end - start);
  const left = x + (width - getTextWidth(label)) / 2;
  fillBox(painter, "accent", {
    x: left - 5,
    y: 4,
    width: getTextWidth(label) + 10,
    height: RULER_PX - 8,
  });
  drawText(painter, "panel", label, { x: left, y: RULER_PX / 2 });
}
