// The graph's layout, on seeded random graphs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { layOutLayers } from "../../web-static/views/graph/layers.js";

/**
 * @param {number} seed
 * @param {number} length
 * @param {number} maxDistance how far back an edge may go
 */
function generateGraph(seed, length, maxDistance) {
  /** @param {number} limit */
  const randomBelow = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
  return Array.from({ length }, (_, node) => ({
    width: 100 + randomBelow(300),
    height: 30 + randomBelow(60),
    after: [
      ...new Set(
        Array.from(
          { length: node && randomBelow(4) },
          () => node - 1 - randomBelow(Math.min(node, maxDistance)),
        ),
      ),
    ],
  }));
}

for (const [length, maxDistance] of [
  [0, 1],
  [1, 1],
  [60, 5],
  [300, 300],
  [10_000, 3],
  [10_000, 10_000],
]) {
  test(`${length} nodes with edges up to ${maxDistance} back do not overlap, and every edge points down`, () => {
    const nodes = generateGraph(length + maxDistance, length, maxDistance);
    const { width, height, boxes, routes } = layOutLayers(nodes);
    nodes.forEach(({ after }, node) => {
      const box = boxes[node];
      assert(box.x > -1e-6 && box.x + box.width < width + 1e-6 && box.y + box.height <= height);
      after.forEach((earlier, edge) => {
        const ys = routes[node][edge].map(({ y }) => y);
        assert.deepEqual([ys[0], ys.at(-1)], [boxes[earlier].y + boxes[earlier].height, box.y]);
        assert.deepEqual(
          ys,
          ys.toSorted((a, b) => a - b),
        );
      });
    });
    let previousBottom = 0;
    boxes
      .toSorted((a, b) => a.y - b.y || a.x - b.x)
      .forEach((box, index, sorted) => {
        const left = sorted[index - 1];
        assert(left?.y === box.y ? left.x + left.width < box.x : previousBottom <= box.y);
        previousBottom = Math.max(previousBottom, box.y + box.height);
      });
  });
}
