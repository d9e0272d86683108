// Draws the timeline's spans and aggregates.

import { hatchBox, strokeBox, getTextWidth, drawText } from "../../lib/canvas.js";
import { formatDuration } from "../../lib/format.js";
import { SPAN_FORMATS } from "../../lib/labels.js";
import { FAMILY_BY_KIND } from "../../lib/program.js";
import { isWait, formatItemLabel } from "../../lib/spans.js";
import { GUTTER_PX } from "./layout.js";
import { ScanlineBuffer } from "./scanlines.js";

/** @import { Painter } from "../../lib/canvas.js" */
/** @import { Highlights } from "./draw.js" */
/** @import { Layout, PositionedItem, Row } from "./layout.js" */

/** A narrower item has only a fill color. */
const WIDE_PX = 4;
const MIN_LABEL_PX = 30;
/** A narrow item with this gap on each side needs a saturated color to be visible. */
const ISOLATION_GAP_PX = 1.5;
const DIMMED_OPACITY = 0.22;

/** @type {Partial<Record<Api.SpanKind, string>>} */
const COLOR_BY_KIND = {
  run: "control",
  iteration: "control",
  enqueue: "queue",
  dequeue: "queue",
  "stream-borrow": "collective",
  "host-copy": "copy",
};

/** @param {Api.TimelineItem} item */
const isWork = ({ kind }) => kind === "thunk" || kind === "device-execution";

/**
 * @param {Api.ProgramInfo} program
 * @param {Api.TimelineItem} item
 */
function getItemColor(program, item) {
  if (item.failed) return "failed";
  if (!isWork(item) && isWait(item)) return "wait";
  return (
    COLOR_BY_KIND[item.kind] ?? FAMILY_BY_KIND[program.thunks[item.subject ?? -1]?.kind ?? "kernel"]
  );
}

/** @type {Record<string, string>} */
const fillColorCache = {};

/** @param {string} color */
const getFillColor = (color) => (fillColorCache[color] ??= `${color}-fill`);

/**
 * @param {Api.TimelineItem} item
 * @param {Highlights} emphasis
 */
const getItemOpacity = (item, { onlyCritical }) =>
  onlyCritical && !(isWork(item) && item.critical) ? DIMMED_OPACITY : 1;

/**
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {Layout} layout
 * @param {Row[]} rows
 * @param {Highlights} highlights
 */
export function drawItems(painter, program, layout, rows, highlights) {
  const scanlines = new ScanlineBuffer(painter, 3 * rows.length);
  const wide = rows.flatMap((row) => fillRow(scanlines, program, layout, row, highlights));
  scanlines.draw();
  for (const positioned of wide) decorateItem(painter, program, layout, positioned, highlights);
  painter.context.globalAlpha = 1;
}

/**
 * Fills the items of `row`, and returns those that also need hatching, an outline or a label.
 * @param {ScanlineBuffer} scanlines
 * @param {Api.ProgramInfo} program
 * @param {Layout} layout
 * @param {Row} row
 * @param {Highlights} highlights
 */
function fillRow(scanlines, program, layout, row, highlights) {
  const { items, top } = row;
  const height = layout.rowPx - 1;
  const body = scanlines.add(top, height);
  const topBorder = scanlines.add(top, 1);
  const underline = scanlines.add(top + height - 2, 2);
  /** @type {PositionedItem[]} */
  const decorated = [];
  let previousRight = -Infinity;
  for (let index = 0; index < items.length; index++) {
    const item = items[index];
    const x = layout.toClampedX(item.start_ns);
    const width = Math.max(1, layout.toClampedX(item.end_ns) - x);
    const next = index + 1 < items.length ? layout.toClampedX(items[index + 1].start_ns) : Infinity;
    const isIsolated = x - previousRight > ISOLATION_GAP_PX && next - x - width > ISOLATION_GAP_PX;
    previousRight = x + width;

    const color = getItemColor(program, item);
    const baseOpacity = getItemOpacity(item, highlights);
    const selected = isWork(item) && item.subject === highlights.thunk;
    const wide = width >= WIDE_PX;
    const inner = wide ? width - 1 : width;
    // An aggregate's opacity grows with its busy fraction.
    const opacity = baseOpacity * (item.count > 1 ? 0.55 + 0.45 * item.busy : 1);
    if (selected && !wide) scanlines.fill(body, "accent", baseOpacity, x, inner);
    else scanlines.fill(body, !wide && isIsolated ? color : getFillColor(color), opacity, x, inner);
    if (wide && item.count > 1) scanlines.fill(topBorder, color, baseOpacity, x, inner);
    if (isWork(item) && item.critical) scanlines.fill(underline, "critical", baseOpacity, x, inner);
    if (width > MIN_LABEL_PX || (wide && (selected || color === "wait")))
      decorated.push({ row, item });
  }
  return decorated;
}

/**
 * Adds the hatching, the outline and the label.
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {Layout} layout
 * @param {PositionedItem} positioned
 * @param {Highlights} highlights
 */
function decorateItem(painter, program, layout, positioned, highlights) {
  const [{ item }, box] = [positioned, layout.getItemBox(positioned)];
  const body = { ...box, width: box.width - 1 };
  const isWaitItem = getItemColor(program, item) === "wait";
  painter.context.globalAlpha = getItemOpacity(item, highlights);
  if (isWaitItem) hatchBox(painter, "wait-hatch", body);
  if (isWork(item) && item.subject === highlights.thunk) strokeBox(painter, "accent", body, 1.5);
  if (box.width <= MIN_LABEL_PX) return;
  const x = Math.max(box.x, GUTTER_PX) + 4;
  const availableWidth = Math.min(box.x + box.width, painter.width) - x - 3;
  const point = { x, y: box.y + box.height / 2 };
  drawText(
    painter,
    isWaitItem ? "muted" : "text",
    chooseLabel(program, item, availableWidth),
    point,
    availableWidth,
  );
}

/**
 * The most detailed label that fits in `availableWidth`.
 * @param {Api.ProgramInfo} program
 * @param {Api.TimelineItem} item
 * @param {number} availableWidth
 */
function chooseLabel(program, item, availableWidth) {
  const name = formatItemLabel(program, item);
  if (item.count > 1) return name;
  const label = name + (item.failed ? " (failed)" : item.open ? " (open)" : "");
  const candidates = [`${label}  ${formatDuration(item.end_ns - item.start_ns)}`, label];
  if (!item.open && SPAN_FORMATS[item.kind].noun !== null) candidates.push(`#${item.arg}`);
  return candidates.find((candidate) => getTextWidth(candidate) <= availableWidth) ?? label;
}
