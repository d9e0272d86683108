// The positions of the timeline's lanes, rows and items on the canvas.

import { clamp, findMax, findNearest, sum } from "../../lib/numbers.js";

/** @import { Box, Point, Size } from "../../lib/canvas.js" */

export const GUTTER_PX = 112;
export const RULER_PX = 26;
/** The range of row heights. Rows grow to fill the canvas. */
const ROW_PX = { min: 18, max: 26 };
export const DEPTH_PX = 26;
const LANE_PADDING_PX = 4;
/** The maximum distance from an item at which the pointer hits it. */
const HIT_TOLERANCE_PX = 4;
/** The minimum depth at which a lane has a chart. A stream's spans already show a depth of one. */
const MIN_CHARTED_DEPTH = { device: 1, worker: 1, stream: 2, queue: 0 };

/**
 * @typedef {{ start: number, end: number }} Range
 * @typedef {{ lane: Api.TrackGroup, top: number, height: number, rows: Row[], depthTop?: number }} LaneBox
 * @typedef {{ rows: number, charted: boolean }} LaneExtent
 * @typedef {{ lane: Api.TrackGroup, top: number, items: Api.TimelineItem[] }} Row
 * @typedef {{ row: Row, item: Api.TimelineItem }} PositionedItem
 */

export class Layout {
  /**
   * @param {Api.Timeline} timeline
   * @param {Range} range may differ from the timeline's window while a query is in flight
   * @param {Size} size
   * @param {number} scroll
   * @param {Map<string, LaneExtent>} laneExtents the largest extent of each lane so far, so that lanes do not shift
   */
  constructor(timeline, range, size, scroll, laneExtents) {
    this.timeline = timeline;
    this.range = range;
    this.size = size;
    this.pxPerNs = Math.max(1, size.width - GUTTER_PX) / (range.end - range.start);

    const extents = timeline.lanes.map(({ key, kind, rows, depth }) => {
      const before = laneExtents.get(key) ?? { rows: 1, charted: false };
      const needsChart = depth !== null && findMax(depth.max) >= MIN_CHARTED_DEPTH[kind];
      const extent = {
        rows: Math.max(rows.length, before.rows),
        charted: before.charted || needsChart,
      };
      laneExtents.set(key, extent);
      return extent;
    });
    const counts = extents.map(({ rows }) => rows);
    const fixedHeights = extents.map(
      ({ charted }) => (charted ? DEPTH_PX : 0) + 2 * LANE_PADDING_PX,
    );
    const extent = (size.height - RULER_PX - sum(fixedHeights)) / sum(counts);
    this.rowPx = clamp(Math.floor(extent), ROW_PX.min, ROW_PX.max);
    const heights = counts.map((count, lane) => count * this.rowPx + fixedHeights[lane]);
    this.contentHeight = sum(heights);
    this.height = RULER_PX + this.contentHeight;
    this.maxScroll = Math.max(0, this.height - size.height);
    this.scroll = clamp(scroll, 0, this.maxScroll);

    let next = RULER_PX - this.scroll;
    /** @type {LaneBox[]} */
    this.lanes = timeline.lanes.map((lane, index) => {
      const [top, height] = [next, heights[index]];
      next += height;
      const rows = lane.rows.map((items, row) => ({
        lane,
        items,
        top: top + LANE_PADDING_PX + row * this.rowPx,
      }));
      const depthTop = extents[index].charted ? next - LANE_PADDING_PX - DEPTH_PX : undefined;
      return { lane, top, height, rows, depthTop };
    });
    this.rows = this.lanes.flatMap((lane) => lane.rows);
  }

  /**
   * The nearest scroll offset at which a row is visible.
   * @param {Row} row
   */
  getScrollToReveal({ top }) {
    return (
      this.scroll +
      top -
      clamp(top, RULER_PX + LANE_PADDING_PX, this.size.height - this.rowPx - LANE_PADDING_PX)
    );
  }

  /** @param {number} ns */
  x(ns) {
    return GUTTER_PX + (ns - this.range.start) * this.pxPerNs;
  }

  /** @param {number} x */
  toNs(x) {
    return this.range.start + (x - GUTTER_PX) / this.pxPerNs;
  }

  /**
   * The x of `ns`, clamped to just outside the canvas: a loop can be billions of pixels wide.
   * @param {number} ns
   */
  toClampedX(ns) {
    return clamp(this.x(ns), GUTTER_PX - 40, this.size.width + 40);
  }

  /**
   * @param {PositionedItem} placed
   * @returns {Box}
   */
  getItemBox({ row, item }) {
    const x = this.toClampedX(item.start_ns);
    return {
      x,
      y: row.top,
      width: Math.max(1, this.toClampedX(item.end_ns) - x),
      height: this.rowPx - 1,
    };
  }

  /**
   * @param {Point} point
   * @returns {PositionedItem | undefined}
   */
  hitTest({ x, y }) {
    const row = this.rows.find(({ top }) => y >= top && y < top + this.rowPx);
    if (!row || x < GUTTER_PX || y < RULER_PX) return undefined;
    const item = findNearest(row.items, (item) => getDistanceToItem(item, this.toNs(x)));
    return item && getDistanceToItem(item, this.toNs(x)) * this.pxPerNs <= HIT_TOLERANCE_PX
      ? { row, item }
      : undefined;
  }

  /**
   * Finds the item for a span, or else the aggregate that contains it.
   * @param {Api.LaneSpan} span
   * @returns {PositionedItem | undefined}
   */
  find({ lane, item: target }) {
    const overlapping = this.rows
      .filter((row) => row.lane.key === lane)
      .flatMap((row) =>
        row.items
          .filter((item) => getDistanceToItem(item, target.start_ns) === 0)
          .map((item) => ({ row, item })),
      );
    /** @param {PositionedItem} placed */
    const getMismatch = ({ item }) => {
      const isMatch = item.kind === target.kind && item.subject === target.subject;
      if (item.count === 1) return isMatch && item.start_ns === target.start_ns ? 0 : Infinity;
      return isMatch ? 1 : 2;
    };
    return findNearest(overlapping.reverse(), getMismatch);
  }

  /**
   * @param {Api.ItemIndex} itemIndex
   * @returns {PositionedItem}
   */
  resolve(itemIndex) {
    const row = this.lanes[itemIndex.lane].rows[itemIndex.row];
    return { row, item: row.items[itemIndex.item] };
  }
}

/**
 * The distance from timestamp `ns` to `item`, which is zero inside it.
 * @param {Api.TimelineItem} item
 * @param {number} ns
 */
export const getDistanceToItem = (item, ns) => Math.max(0, item.start_ns - ns, ns - item.end_ns);
