// An overview of the whole graph in a corner, with the viewport outlined.

import { containsPoint, fillBox, strokeBox } from "../../lib/canvas.js";

/** @import { Box, Painter, Point, Size } from "../../lib/canvas.js" */
/** @import { Camera } from "../../components/viewport.js" */
/** @import { GraphLayout } from "./layout.js" */

const MAX_SIZE = { width: 170, height: 260 };
const MIN_SIDE_PX = 36;
const MARGIN_PX = 12;
/** More nodes would be indistinguishable, and would cost time in every frame. */
const MAX_NODES = 1000;

/**
 * The minimap's frame on the canvas and the visible part of the graph, or null if all is visible.
 * @param {GraphLayout} layout
 * @param {Camera} camera
 * @param {Size} canvas
 */
function layOutMinimap(layout, camera, canvas) {
  const view = camera.getVisibleBox(canvas);
  const [x, y] = [Math.max(0, view.x), Math.max(0, view.y)];
  const shown = {
    x,
    y,
    width: Math.min(layout.width, view.x + view.width) - x,
    height: Math.min(layout.height, view.y + view.height) - y,
  };
  if (shown.width >= layout.width && shown.height >= layout.height) return null;
  const scale = Math.min(MAX_SIZE.width / layout.width, MAX_SIZE.height / layout.height);
  const [width, height] = [layout.width, layout.height].map((length) =>
    Math.max(MIN_SIDE_PX, length * scale),
  );
  return {
    shown,
    frame: {
      x: canvas.width - width - MARGIN_PX,
      y: canvas.height - height - MARGIN_PX,
      width,
      height,
    },
  };
}

/**
 * Maps a canvas point on the minimap to graph coordinates. Returns null outside the minimap.
 * @param {GraphLayout} layout
 * @param {Camera} camera
 * @param {Size} canvas
 * @param {Point} point
 */
export function hitTestMinimap(layout, camera, canvas, point) {
  const frame = layOutMinimap(layout, camera, canvas)?.frame;
  if (!frame || !containsPoint(frame, point)) return null;
  return {
    x: ((point.x - frame.x) / frame.width) * layout.width,
    y: ((point.y - frame.y) / frame.height) * layout.height,
  };
}

/**
 * @param {Painter} painter
 * @param {GraphLayout} layout
 * @param {Camera} camera
 */
export function drawMinimap(painter, layout, camera) {
  const { frame, shown } = layOutMinimap(layout, camera, painter) ?? {};
  if (!frame || !shown) return;
  /**
   * @param {Box} box
   * @param {number} minSize
   */
  const toMinimapBox = (box, minSize) => ({
    x: frame.x + (box.x / layout.width) * frame.width,
    y: frame.y + (box.y / layout.height) * frame.height,
    width: Math.max(minSize, (box.width / layout.width) * frame.width),
    height: Math.max(minSize, (box.height / layout.height) * frame.height),
  });
  const border = {
    x: frame.x - 4,
    y: frame.y - 4,
    width: frame.width + 8,
    height: frame.height + 8,
  };
  fillBox(painter, "panel", border);
  strokeBox(painter, "strong-line", border);
  const stride = Math.ceil(layout.nodes.size / MAX_NODES);
  for (const node of layout.nodes.values()) {
    if (!node.open && node.thunk % stride === 0)
      fillBox(painter, "strong-line", toMinimapBox(node, 1));
  }
  strokeBox(painter, "accent", toMinimapBox(shown, 3), 1.5);
}
