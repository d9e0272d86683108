// Lays out one acyclic graph from top to bottom, in time close to linear in its size.
//
// Nodes are assigned to layers, an edge that skips layers gets a dummy slot in each, and a few
// barycenter sweeps move every slot towards the mean of its neighbors.

import { findMax, sum } from "../../lib/numbers.js";

/** @import { Box, Point, Size } from "../../lib/canvas.js" */

/**
 * @typedef {Size & { after: number[] }} Node `after` holds indexes of earlier nodes
 * @typedef {Box & { above: Slot[], below: Slot[], targetX: number }} Slot `x` is its center
 */

const NODE_GAP = 16;
const LAYER_GAP = 26;
const SWEEPS = 6;
/** Past this many slots for each node, long edges are drawn straight, behind the nodes. */
const SLOTS_PER_NODE = 8;

/**
 * Assigns a layer to each node. The width is limited, so thousands of parallel nodes form a block.
 * @param {Node[]} nodes
 */
function assignLayers(nodes) {
  const limit = Math.max(24, Math.ceil(Math.sqrt(nodes.length)));
  /** @type {number[][]} */
  const [layers, filled] = [[], []];
  /** @type {number[][]} */
  const successors = nodes.map(() => []);
  nodes.forEach(({ after }, node) => {
    let layer = findMax(after.map((earlier) => layers[earlier] + 1));
    while (filled[layer] >= limit) layer++;
    filled[layer] = (filled[layer] ?? 0) + 1;
    layers[node] = layer;
    for (const earlier of after) successors[earlier].push(node);
  });
  // A node moves down to its first successor if that shortens more edges than it lengthens.
  for (let node = nodes.length - 1; node >= 0; node--) {
    if (successors[node].length <= nodes[node].after.length) continue;
    let layer =
      successors[node].reduce((first, later) => Math.min(first, layers[later]), Infinity) - 1;
    while (layer > layers[node] && filled[layer] >= limit) layer--;
    filled[layers[node]]--;
    filled[layer]++;
    layers[node] = layer;
  }
  return layers;
}

/**
 * Positions `slots` as near to their `targetX` as possible, in that order and without overlap.
 * Neighbors that would overlap are merged into a block, which is centered at their mean.
 * @param {Slot[]} slots
 */
function resolveOverlaps(slots) {
  slots.sort((a, b) => a.targetX - b.targetX);
  /** @type {{ shift: number, count: number }[]} */
  const blocks = [];
  let edge = 0;
  for (const slot of slots) {
    slot.x = edge + slot.width / 2;
    edge += slot.width + (slot.width ? NODE_GAP : NODE_GAP / 2);
    const block = { shift: slot.targetX - slot.x, count: 1 };
    for (let last; (last = blocks.at(-1)) && last.shift > block.shift; blocks.pop()) {
      block.shift =
        (last.shift * last.count + block.shift * block.count) / (last.count + block.count);
      block.count += last.count;
    }
    blocks.push(block);
  }
  let next = 0;
  for (const { shift, count } of blocks) {
    for (const slot of slots.slice(next, (next += count))) slot.x += shift;
  }
}

/** @param {Slot[][]} rows */
function arrangeRows(rows) {
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const down = sweep % 2 === 0;
    for (const row of down ? rows : rows.toReversed()) {
      for (const slot of row) {
        // The last sweeps use the neighbors on both sides, which corrects the bias of the first ones.
        const neighbors =
          sweep >= SWEEPS - 2 ? [...slot.above, ...slot.below] : down ? slot.above : slot.below;
        slot.targetX = neighbors.length
          ? sum(neighbors.map(({ x }) => x)) / neighbors.length
          : slot.x;
      }
      resolveOverlaps(row);
    }
  }
}

/**
 * @param {Node[]} nodes in an order in which every edge points forward
 * @returns {Size & { boxes: Box[], routes: Point[][][] }} a box for each node, and the points of
 *   each edge into it
 */
export function layOutLayers(nodes) {
  const layers = assignLayers(nodes);
  /** @type {Slot[][]} */
  const rows = Array.from({ length: findMax(layers, -1) + 1 }, () => []);
  /**
   * @param {number} layer
   * @param {Size} size
   */
  const addSlot = (layer, { width, height }) => {
    /** @type {Slot} */
    const slot = { x: 0, y: 0, width, height, above: [], below: [], targetX: 0 };
    rows[layer].push(slot);
    return slot;
  };
  const slots = nodes.map((node, index) => addSlot(layers[index], node));

  let slotBudget = SLOTS_PER_NODE * nodes.length;
  const chains = nodes.map(({ after }, node) =>
    after.map((earlier) => {
      const skipped = layers[node] - layers[earlier] - 1;
      const length = skipped <= slotBudget ? skipped : 0;
      slotBudget -= length;
      const between = Array.from({ length }, (_, step) =>
        addSlot(layers[earlier] + 1 + step, { width: 0, height: 0 }),
      );
      const chain = [slots[earlier], ...between, slots[node]];
      chain.slice(1).forEach((slot, step) => {
        chain[step].below.push(slot);
        slot.above.push(chain[step]);
      });
      return chain;
    }),
  );
  arrangeRows(rows);

  const allSlots = rows.flat();
  const left = -findMax(
    allSlots.map((slot) => slot.width / 2 - slot.x),
    -Infinity,
  );
  /** @type {Map<Slot, number>} */
  const rowBottoms = new Map();
  let y = 0;
  for (const row of rows.filter((row) => row.length > 0)) {
    const height = findMax(row.map((slot) => slot.height));
    for (const slot of row) {
      Object.assign(slot, { x: slot.x - left, y });
      rowBottoms.set(slot, y + height);
    }
    // Wide edges need more vertical space, or they overlap.
    const maxEdgeWidth = findMax(
      row.flatMap((slot) => slot.below.map((next) => Math.abs(next.x - left - slot.x))),
    );
    y += height + LAYER_GAP + Math.min(3 * LAYER_GAP, maxEdgeWidth / 20);
  }

  /** @param {Slot[]} chain */
  const routeEdge = (chain) =>
    chain.slice(1).flatMap((slot, step) => {
      const from = chain[step];
      return [
        ...(step === 0 ? [{ x: from.x, y: from.y + from.height }] : []),
        { x: from.x, y: rowBottoms.get(from) ?? 0 },
        { x: slot.x, y: slot.y },
      ];
    });
  return {
    width: findMax(allSlots.map((slot) => slot.x + slot.width / 2)),
    height: findMax(allSlots.map((slot) => slot.y + slot.height)),
    boxes: slots.map(({ x, y, width, height }) => ({ x: x - width / 2, y, width, height })),
    routes: chains.map((into) => into.map(routeEdge)),
  };
}
