// Drawing on a canvas that tracks its element's size, the device pixel ratio and the theme.

import { useObservable } from "./observable.js";
import { useLayoutEffect, useState } from "./html.js";
import { palette } from "./theme.js";

/**
 * @typedef {{ x: number, y: number }} Point
 * @typedef {{ width: number, height: number }} Size
 * @typedef {Point & Size} Box
 * @typedef {Size & { context: CanvasRenderingContext2D, getColor: (name: string) => string }} Painter
 */

export const FONT_PX = 11;
/** Labels use a monospace font, so they can be truncated without being measured. */
const CHARACTER_PX = FONT_PX * 0.6;

/**
 * The size of an element in CSS pixels; zero until it is laid out.
 * @param {{ current: Element | null }} ref
 */
export function useSize(ref) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) =>
      setSize({ width: Math.floor(contentRect.width), height: Math.floor(contentRect.height) }),
    );
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return size;
}

/**
 * Calls `draw` in the frame after each render. The canvas is opaque, which composites faster.
 * @param {{ current: HTMLCanvasElement | null }} ref
 * @param {Size} size
 * @param {(painter: Painter) => void} draw
 * @param {unknown[]} [dependencies] if given, it draws only when one of them changes
 */
export function useDrawing(ref, size, draw, dependencies) {
  const color = useObservable(palette);
  useLayoutEffect(
    () => {
      if (size.width === 0) return;
      const frame = requestAnimationFrame(() => {
        const canvas = ref.current;
        const context = canvas?.getContext("2d", { alpha: false });
        if (!canvas || !context) return;
        const [width, height] = [size.width, size.height].map((length) =>
          Math.round(length * devicePixelRatio),
        );
        if (canvas.width !== width || canvas.height !== height)
          Object.assign(canvas, { width, height });
        context.reset();
        context.fillStyle = color("panel");
        context.fillRect(0, 0, width, height);
        context.scale(devicePixelRatio, devicePixelRatio);
        context.font = `${FONT_PX}px ${color("mono")}`;
        context.textBaseline = "middle";
        draw({ ...size, context, getColor: color });
      });
      return () => cancelAnimationFrame(frame);
    },
    dependencies && [...dependencies, size, color],
  );
}

/**
 * @param {Painter} painter
 * @param {string} color
 * @param {Box} box
 */
export function fillBox(painter, color, { x, y, width, height }) {
  painter.context.fillStyle = painter.getColor(color);
  painter.context.fillRect(x, y, width, height);
}

/**
 * @param {Painter} painter
 * @param {string} color
 * @param {Box} box
 * @param {number} [thickness]
 */
export function strokeBox(painter, color, { x, y, width, height }, thickness = 1) {
  painter.context.strokeStyle = painter.getColor(color);
  painter.context.lineWidth = thickness;
  painter.context.strokeRect(
    x + thickness / 2,
    y + thickness / 2,
    Math.max(0, width - thickness),
    height - thickness,
  );
}

/**
 * Draws `text` truncated to `availableWidth`, or nothing if fewer than five characters fit.
 * @param {Painter} painter
 * @param {string} color
 * @param {string} text
 * @param {Point} position the left end of the text's center line
 * @param {number} [availableWidth]
 */
export function drawText(painter, color, text, position, availableWidth = Infinity) {
  const maxLength = Math.floor(availableWidth / CHARACTER_PX);
  if (text.length > maxLength && maxLength < 5) return;
  painter.context.fillStyle = painter.getColor(color);
  painter.context.fillText(
    truncateText(text, maxLength),
    position.x,
    position.y,
    availableWidth === Infinity ? undefined : availableWidth,
  );
}

/**
 * Truncates `text` to `length`, but keeps a numeric suffix as in `fusion.12`.
 * @param {string} text
 * @param {number} length
 */
function truncateText(text, length) {
  if (text.length <= length) return text;
  const number = text.match(/(?<=\.)\d+$/)?.[0] ?? "";
  const end = 2 * number.length < length ? number : "";
  return `${text.slice(0, length - 1 - end.length)}…${end}`;
}

/** @param {string} text */
export const getTextWidth = (text) => text.length * CHARACTER_PX;

/** @type {Map<string, CanvasPattern | null>} */
const hatchPatterns = new Map();

/**
 * Fills `box` with diagonal lines, which distinguish it without relying on color.
 * @param {Painter} painter
 * @param {string} color
 * @param {Box} box
 */
export function hatchBox(painter, color, { x, y, width, height }) {
  const cssColor = painter.getColor(color);
  if (!hatchPatterns.has(cssColor)) {
    const tile = new OffscreenCanvas(6, 6);
    const context = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
    context.strokeStyle = cssColor;
    context.stroke(new Path2D("M-1 7L7-1M-1 1L1-1M5 7L7 5"));
    hatchPatterns.set(cssColor, painter.context.createPattern(tile, "repeat"));
  }
  painter.context.fillStyle = hatchPatterns.get(cssColor) ?? cssColor;
  painter.context.fillRect(x, y, width, height);
}

/** The dash pattern of each kind of edge, shared with the legend. */
export const DASHES = {
  data: [],
  reuse: [6, 3],
  token: [2, 3],
  communicator: [8, 3, 2, 3],
  transfer: [],
};

/** @typedef {keyof typeof DASHES} LineKind */

/**
 * @param {Painter} pen
 * @param {LineKind} kind
 * @param {Path2D} path
 * @param {number} thickness
 * @param {boolean} [dashed] thousands of dashed lines are slow to draw
 */
export function strokeLine({ context, getColor: color }, kind, path, thickness, dashed = true) {
  context.strokeStyle = color(`edge-${kind}`);
  context.lineWidth = thickness;
  context.setLineDash(dashed ? DASHES[kind] : []);
  context.stroke(path);
  context.setLineDash([]);
}

/**
 * A curve that leaves `from` and reaches `to` heading right.
 * @param {Painter} painter
 * @param {LineKind} kind
 * @param {Point} from
 * @param {Point} to
 * @param {number} [thickness]
 */
export function drawArrow(painter, kind, from, to, thickness = 1.25) {
  const controlOffset = Math.min(60, Math.max(8, Math.abs(to.x - from.x) / 2));
  const headSize = 3 + 2 * thickness;
  const curve = new Path2D();
  curve.moveTo(from.x, from.y);
  curve.bezierCurveTo(
    from.x + controlOffset,
    from.y,
    to.x - controlOffset - headSize,
    to.y,
    to.x - headSize,
    to.y,
  );
  strokeLine(painter, kind, curve, thickness);
  painter.context.fillStyle = painter.getColor(`edge-${kind}`);
  painter.context.fill(new Path2D(`M${to.x} ${to.y}l${-headSize} ${-headSize / 2}v${headSize}z`));
}

/**
 * @param {Box} box
 * @param {Point} point
 */
export const containsPoint = (box, { x, y }) =>
  x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height;

/**
 * @param {Box} a
 * @param {Box} b
 */
export const boxesOverlap = (a, b) =>
  a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height;

/** @param {Box} box */
export const getCenter = (box) => ({ x: box.x + box.width / 2, y: box.y + box.height / 2 });
