// Draws the memory map. Labels keep their size at any zoom.

import {
  drawArrow,
  fillBox,
  hatchBox,
  strokeBox,
  boxesOverlap,
  getTextWidth,
  drawText,
} from "../../lib/canvas.js";
import { formatBytes } from "../../lib/format.js";
import { FAMILY_BY_KIND, getLastDescendant } from "../../lib/program.js";

/** @import { Box, Painter } from "../../lib/canvas.js" */
/** @import { Camera } from "../../components/viewport.js" */
/** @import { MemoryLayout } from "./layout.js" */

export const GUTTER_PX = 128;
export const STRIP_PX = 17;
/** The strip of thunks shows this many levels of nesting. */
const MAX_NESTING_LEVELS = 3;
export const HEADER_PX = MAX_NESTING_LEVELS * STRIP_PX + 22;
/** With more arrows than this in view, only the selection's are drawn. */
const MAX_ARROWS = 1500;

/**
 * @typedef {object} Highlights
 * @property {number | undefined} thunk
 * @property {number | undefined} after
 * @property {(Box | undefined)[]} marked
 * @property {Box | undefined} hovered
 * @property {Api.MemoryPeak | undefined} peak
 */

/**
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {MemoryLayout} layout
 * @param {Camera} camera
 * @param {Highlights} highlights
 */
export function drawMemory(painter, program, layout, camera, highlights) {
  const view = camera.getVisibleBox(painter);
  /** @param {number} thunk */
  const getColumnBox = (thunk) => {
    const [x, right] = [thunk, getLastDescendant(program, thunk) + 1].map(
      (edge) => camera.toCanvas({ x: layout.columns[edge], y: 0 }).x,
    );
    return { x, y: 0, width: Math.max(1, right - x), height: painter.height };
  };
  const bands = layout.bands
    .map((band) => ({
      id: band.id,
      ...camera.boxToCanvas({ ...band, x: 0, width: layout.columns.at(-1) ?? 0 }),
    }))
    .filter(({ y, height }) => y < painter.height && y + height > HEADER_PX);
  for (const band of bands) fillBox(painter, "inset", band);

  for (const block of layout.blocks.filter((block) => boxesOverlap(block, view))) {
    drawBlock(painter, program.values[block.value], camera.boxToCanvas(block), block.reuses);
  }
  painter.context.globalAlpha = 0.12;
  for (const thunk of [highlights.thunk, highlights.after]) {
    if (thunk !== undefined && program.thunks[thunk])
      fillBox(painter, "accent", getColumnBox(thunk));
  }
  painter.context.globalAlpha = 1;
  drawConflicts(painter, layout, camera, highlights);
  if (highlights.hovered) strokeBox(painter, "text", camera.boxToCanvas(highlights.hovered));
  for (const box of highlights.marked)
    if (box) strokeBox(painter, "accent", camera.boxToCanvas(box), 2);

  fillBox(painter, "panel", { x: 0, y: 0, width: painter.width, height: HEADER_PX - 2 });
  drawSequence(painter, program, getColumnBox, 0, 0);
  const { peak } = highlights;
  if (peak?.thunk != null) {
    const { x, width } = getColumnBox(peak.thunk);
    const middle = x + (program.thunks[peak.thunk].children.length ? 0 : width / 2);
    const label = `peak, ${formatBytes(peak.peak_bytes)}`;
    fillBox(painter, "critical", {
      x: middle,
      y: HEADER_PX - 17,
      width: 1,
      height: painter.height,
    });
    drawText(painter, "text", label, {
      x: middle < painter.width / 2 ? middle + 5 : middle - 5 - getTextWidth(label),
      y: HEADER_PX - 10,
    });
  }
  drawGutter(painter, program, bands);
}

/**
 * @param {Painter} painter
 * @param {Api.ValueInfo} value
 * @param {Box} outerBox
 * @param {boolean} reuses
 */
function drawBlock(painter, { name, shape }, outerBox, reuses) {
  const box = {
    ...outerBox,
    width: Math.max(1, outerBox.width - 1),
    height: Math.max(0.6, outerBox.height - 1),
  };
  fillBox(painter, reuses ? "copy-fill" : "kernel-fill", box);
  if (reuses && box.height > 3) hatchBox(painter, "reuse-hatch", box);
  if (box.height < 11) return;
  const [x, top] = [Math.max(box.x, GUTTER_PX) + 4, Math.max(box.y, HEADER_PX)];
  const y = top + Math.min(9, (box.y + box.height - top) / 2);
  drawText(painter, "text", `${name} ${shape}`, { x, y }, box.x + box.width - x - 2);
}

/**
 * @param {Painter} painter
 * @param {MemoryLayout} layout
 * @param {Camera} camera
 * @param {Highlights} emphasis
 */
function drawConflicts(painter, layout, camera, { thunk, after }) {
  const view = camera.getVisibleBox(painter);
  const visible = layout.conflicts.filter(({ from, to }) =>
    boxesOverlap({ ...from, width: to.x - from.x, height: 0 }, view),
  );
  for (const { earlier, later, from, to } of visible) {
    const selected =
      after === undefined
        ? earlier === thunk || later === thunk
        : earlier === after && later === thunk;
    if (selected || visible.length <= MAX_ARROWS)
      drawArrow(
        painter,
        "reuse",
        camera.toCanvas(from),
        camera.toCanvas(to),
        selected ? 2.5 : 1.25,
      );
  }
}

/**
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {(thunk: number) => Box} getColumnBox
 * @param {number} sequence
 * @param {number} level
 */
function drawSequence(painter, program, getColumnBox, sequence, level) {
  for (const thunk of program.sequences[sequence].thunks) {
    const { x, width } = getColumnBox(thunk);
    if (x > painter.width || x + width < GUTTER_PX) continue;
    const { name, kind, children } = program.thunks[thunk];
    const y = 3 + level * STRIP_PX;
    fillBox(painter, `${FAMILY_BY_KIND[kind]}-fill`, {
      x,
      y,
      width: Math.max(1, width - 1),
      height: STRIP_PX - 1,
    });
    const left = Math.max(x, GUTTER_PX) + 3;
    drawText(painter, "text", name, { x: left, y: y + STRIP_PX / 2 }, x + width - left - 2);
    for (const child of level + 1 < MAX_NESTING_LEVELS ? children : [])
      drawSequence(painter, program, getColumnBox, child, level + 1);
  }
}

/**
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {(Box & { id: number })[]} bands
 */
function drawGutter(painter, program, bands) {
  const availableWidth = GUTTER_PX - 16;
  fillBox(painter, "panel", { x: 0, y: 0, width: GUTTER_PX, height: painter.height });
  drawText(painter, "muted", "schedule →", { x: 12, y: 3 + STRIP_PX / 2 });
  drawText(painter, "muted", "address ↓", { x: 12, y: HEADER_PX - 10 });
  for (const { id, y, height } of bands) {
    const { kind, size } = program.allocations[id];
    const top = Math.max(y, HEADER_PX);
    const left = y + height - top;
    fillBox(painter, "strong-line", { x: GUTTER_PX - 4, y: top, width: 2, height: left });
    if (left >= 42)
      drawText(painter, "muted", formatBytes(size), { x: 12, y: top + 34 }, availableWidth);
    if (left >= 28) drawText(painter, "muted", kind, { x: 12, y: top + 20 }, availableWidth);
    if (left >= 9)
      drawText(
        painter,
        "text",
        `allocation ${id}`,
        { x: 12, y: top + Math.min(6, left / 2) },
        availableWidth,
      );
  }
}
