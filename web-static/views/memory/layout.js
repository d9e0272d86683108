// Lays out buffers as boxes: x is the live range in the schedule, and y is the address range.

import { sum } from "../../lib/numbers.js";

/** @import { Box, Point, Size } from "../../lib/canvas.js" */

const ALLOCATION_GAP_PX = 5;

/**
 * Values that must share their bytes, such as a loop's carry.
 * @typedef {object} Buffer
 * @property {number} value the largest of them
 * @property {Api.Slice} slice
 * @property {[number, number]} live
 * @property {boolean} reuses an unrelated value occupied some of its bytes earlier
 */

/**
 * @typedef {{ id: number, edges: number[], buffers: Buffer[] }} Allocation `edges` are the offsets at which any buffer starts or ends
 * @typedef {object} MemoryLayout
 * @property {(Buffer & Box)[]} blocks
 * @property {Map<number, Buffer & Box>} blockByGroup
 * @property {{ id: number, y: number, height: number }[]} bands
 * @property {{ earlier: number, later: number, from: Point, to: Point }[]} conflicts
 * @property {number[]} columns the left edge of each thunk, and the right edge of the last
 */

/**
 * The program's buffers by allocation, in descending order of buffer count.
 * @param {Api.ProgramInfo} program
 * @returns {Allocation[]}
 */
export function groupByAllocation(program) {
  /** @type {Map<number, Buffer>} */
  const groups = new Map();
  program.values.forEach(({ group, slice, live }, value) => {
    if (slice.size > (groups.get(group)?.slice.size ?? 0))
      groups.set(group, { value, slice, live, reuses: false });
  });
  /** @type {Buffer[][]} */
  const buffersByAllocation = program.allocations.map(() => []);
  for (const buffer of groups.values()) buffersByAllocation[buffer.slice.allocation].push(buffer);

  const allocations = buffersByAllocation.map((buffers, id) => {
    buffers.sort((a, b) => a.live[0] - b.live[0]);
    const edges = [
      ...new Set(buffers.flatMap(({ slice }) => [slice.offset, slice.offset + slice.size])),
    ].sort((a, b) => a - b);
    const indexOf = new Map(edges.map((offset, index) => [offset, index]));
    const used = new Uint8Array(edges.length);
    for (const buffer of buffers) {
      const covered = used.subarray(
        indexOf.get(buffer.slice.offset),
        indexOf.get(buffer.slice.offset + buffer.slice.size),
      );
      buffer.reuses = covered.includes(1);
      covered.fill(1);
    }
    return { id, edges, buffers };
  });
  return allocations
    .filter(({ buffers }) => buffers.length > 0)
    .sort((a, b) => b.buffers.length - a.buffers.length);
}

/**
 * The prefix sums of `weights` from zero, scaled to end at `length`.
 * @param {number[]} weights
 * @param {number} length
 */
function accumulateWeights(weights, length) {
  const scale = length / (sum(weights) || 1);
  let total = 0;
  return [0, ...weights.map((weight) => (total += weight) * scale)];
}

/**
 * @param {Api.ProgramInfo} program
 * @param {Allocation[]} allocations
 * @param {Size} size
 * @param {number[]} widths a weight for each thunk
 * @param {boolean} toScale if false, heights are compressed, so that small buffers are visible
 * @returns {MemoryLayout}
 */
export function layOutMemory(program, allocations, size, widths, toScale) {
  const columns = accumulateWeights(widths, size.width);
  /** @param {number} thunk */
  const getColumnCenter = (thunk) => (columns[thunk] + columns[thunk + 1]) / 2;
  const weights = allocations.map(({ edges }) =>
    edges.slice(1).map((end, index) => (end - edges[index]) ** (toScale ? 1 : 0.25)),
  );
  const gap = Math.min(ALLOCATION_GAP_PX, size.height / allocations.length / 4);
  const tops = accumulateWeights(weights.map(sum), size.height - gap * allocations.length);

  /** @type {MemoryLayout} */
  const layout = { blocks: [], blockByGroup: new Map(), bands: [], conflicts: [], columns };
  allocations.forEach(({ id, edges, buffers }, allocationIndex) => {
    const band = {
      id,
      y: tops[allocationIndex] + gap * allocationIndex,
      height: tops[allocationIndex + 1] - tops[allocationIndex],
    };
    const levels = accumulateWeights(weights[allocationIndex], band.height);
    const yByOffset = new Map(edges.map((offset, index) => [offset, band.y + levels[index]]));
    layout.bands.push(band);
    for (const buffer of buffers) {
      const { slice, live } = buffer;
      const [y, bottom] = [slice.offset, slice.offset + slice.size].map(
        (offset) => yByOffset.get(offset) ?? 0,
      );
      // A thunk may read one value and write the next to the same bytes, so both end at its center.
      const [x, right] =
        live[0] === live[1] ? [columns[live[0]], columns[live[0] + 1]] : live.map(getColumnCenter);
      const block = { ...buffer, x, y, width: right - x, height: bottom - y };
      layout.blocks.push(block);
      layout.blockByGroup.set(program.values[buffer.value].group, block);
    }
  });

  program.thunks.forEach(({ after }, later) => {
    for (const { reason, values, from: earlier } of after) {
      const [a, b] =
        reason === "reuse" && values
          ? values.map((value) => layout.blockByGroup.get(program.values[value].group))
          : [];
      if (!a || !b) continue;
      // Near the bottom of the shared bytes, below the labels.
      const y = 0.15 * Math.max(a.y, b.y) + 0.85 * Math.min(a.y + a.height, b.y + b.height);
      const [from, to] = [earlier, later].map((thunk) => ({ x: getColumnCenter(thunk), y }));
      layout.conflicts.push({ earlier, later, from, to });
    }
  });
  return layout;
}
