// The whole program as nested boxes: an expanded thunk contains its sequences side by side.

import { findMax, sum } from "../../lib/numbers.js";
import { layOutLayers } from "./layers.js";

/** @import { Box, Point, Size } from "../../lib/canvas.js" */

export const NODE_SIZE = { width: 188, height: 38 };
const PADDING = 14;
export const CAPTION_PX = 20;
const EMPTY_SEQUENCE = { width: 90, height: 0 };

/**
 * @typedef {Box & { thunk: number, open: boolean }} GraphNode
 * @typedef {{ edge: Api.Edge, to: number, points: Point[], bounds: Box }} GraphEdge
 * @typedef {Box & { caption: string }} Compartment
 * @typedef {Size & { nodes: Map<number, GraphNode>, edges: GraphEdge[], compartments: Compartment[] }} GraphLayout
 *   `nodes` is by thunk, parents first
 * @typedef {Size & { layOutAt: (origin: Point) => void }} Measured
 */

/**
 * @param {Api.ThunkKind} kind
 * @param {number} index
 */
function getCaption(kind, index) {
  if (kind === "while") return index === 0 ? "condition" : "body";
  return kind === "conditional" ? `branch ${index}` : "";
}

/** @param {Point[]} points from top to bottom */
function getBounds(points) {
  const x = -findMax(
    points.map((point) => -point.x),
    -Infinity,
  );
  const [{ y }, last] = [points[0], points[points.length - 1]];
  return { x, y, width: findMax(points.map((point) => point.x - x)), height: last.y - y };
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Set<number>} collapsed
 * @returns {GraphLayout}
 */
export function layOutProgram(program, collapsed) {
  /** @type {Omit<GraphLayout, "width" | "height">} */
  const positioned = { nodes: new Map(), edges: [], compartments: [] };

  /**
   * @param {number} thunk
   * @returns {Measured}
   */
  function measureThunk(thunk) {
    const { children, kind } = program.thunks[thunk];
    const inner = collapsed.has(thunk) ? [] : children.map(measureSequence);
    const widths = inner.map(({ width }) => Math.max(width, EMPTY_SEQUENCE.width) + 2 * PADDING);
    const top = NODE_SIZE.height + (getCaption(kind, 0) ? CAPTION_PX + 4 : PADDING);
    const open = inner.length > 0;
    const size = open
      ? {
          width: Math.max(NODE_SIZE.width, sum(widths)),
          height: top + findMax(inner.map(({ height }) => height)) + PADDING,
        }
      : NODE_SIZE;
    /** @param {Point} origin */
    const layOutAt = (origin) => {
      positioned.nodes.set(thunk, { ...origin, ...size, thunk, open });
      let x = origin.x;
      inner.forEach((sequence, index) => {
        const box = {
          x,
          y: origin.y + NODE_SIZE.height,
          width: widths[index],
          height: size.height - NODE_SIZE.height,
        };
        positioned.compartments.push({ ...box, caption: getCaption(kind, index) });
        sequence.layOutAt({ x: x + PADDING, y: origin.y + top });
        x += widths[index];
      });
    };
    return { ...size, layOutAt };
  }

  /**
   * @param {number} sequence
   * @returns {Measured}
   */
  function measureSequence(sequence) {
    const { thunks } = program.sequences[sequence];
    const indexOf = new Map(thunks.map((thunk, index) => [thunk, index]));
    const measured = thunks.map(measureThunk);
    const { width, height, boxes, routes } = layOutLayers(
      thunks.map((thunk, index) => ({
        ...measured[index],
        after: program.thunks[thunk].after.map(({ from }) => indexOf.get(from) ?? 0),
      })),
    );
    /** @param {Point} origin */
    const layOutAt = (origin) => {
      /** @param {Point} point */
      const translate = ({ x, y }) => ({ x: origin.x + x, y: origin.y + y });
      thunks.forEach((to, index) => {
        measured[index].layOutAt(translate(boxes[index]));
        program.thunks[to].after.forEach((edge, edgeIndex) => {
          const points = routes[index][edgeIndex].map(translate);
          positioned.edges.push({ edge, to, points, bounds: getBounds(points) });
        });
      });
    };
    return { width, height, layOutAt };
  }

  const entry = measureSequence(0);
  entry.layOutAt({ x: 0, y: 0 });
  return { ...positioned, width: Math.max(1, entry.width), height: Math.max(1, entry.height) };
}
