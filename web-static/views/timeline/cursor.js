// The timeline's selected span or aggregate, and the keys that move the selection.

import { useState } from "../../lib/html.js";
import { createNeighborBinding, useKeys } from "../../lib/keys.js";
import { seekSpan, buildItemSelection } from "../../lib/view-time.js";
import { findNearest } from "../../lib/numbers.js";
import { useSelectedThunk } from "../../lib/program.js";
import { useQuery } from "../../lib/query.js";
import { replaceRoute, pushRoute, parseSpanKey, useRoute } from "../../lib/route.js";
import { getItemThunk } from "../../lib/spans.js";
import { getDistanceToItem } from "./layout.js";

/** @import { Direction } from "../../lib/keys.js" */
/** @import { Layout, PositionedItem, Row } from "./layout.js" */

/**
 * @param {Layout} layout
 * @param {PositionedItem | undefined} from
 * @param {Direction} direction
 * @returns {PositionedItem | undefined}
 */
function findNeighbor(layout, from, { isHorizontal, step }) {
  if (from && isHorizontal) {
    const item = from.row.items[from.row.items.indexOf(from.item) + step];
    return item && { row: from.row, item };
  }
  const { start, end } = layout.range;
  const [left, right] = from ? [from.item.start_ns, from.item.end_ns] : [start, end];
  const middle = (Math.max(start, left) + Math.min(end, right)) / 2;
  const rows = layout.rows.filter((row) => row.items.length > 0);
  const row = rows[from ? rows.indexOf(from.row) + step : 0];
  const item = row && findNearest(row.items, (item) => getDistanceToItem(item, middle));
  return item && { row, item };
}

/**
 * @param {Layout | undefined} layout
 * @param {ReturnType<typeof import("./range.js").useRange>} view
 * @param {(row: Row) => void} scrollTo
 */
export function useCursor(layout, view, scrollTo) {
  const [thunk, key] = [useSelectedThunk(), useRoute("span")];
  const span = useQuery("span", key ? { ...parseSpanKey(key), at_ns: undefined } : null);
  // A local copy, because the server's response comes later and an aggregate has no key in the route.
  const [localSelection, setLocalSelection] = useState(/** @type {Api.LaneSpan | null} */ (null));
  const isLocalCurrent =
    localSelection &&
    buildItemSelection(localSelection.item).span === key &&
    getItemThunk(localSelection.item) === thunk;
  const cursor = isLocalCurrent ? localSelection : span?.span;

  /**
   * @param {PositionedItem} placed
   * @param {typeof pushRoute} updateRoute
   */
  const select = ({ row, item }, updateRoute) => {
    view.reveal(item);
    updateRoute(buildItemSelection(item));
    setLocalSelection({ lane: row.lane.key, item, label: "" });
    scrollTo(row);
  };
  /** @param {Api.TimelineItem | undefined} item */
  const jumpTo = (item) => {
    if (!item) return;
    view.reveal(item);
    pushRoute(buildItemSelection(item));
  };
  /** @param {number} later */
  const seekSameThunk = async (later) => {
    if (thunk === undefined) return;
    const from = cursor?.item.start_ns ?? (later ? view.range?.start : view.range?.end);
    jumpTo(await seekSpan(thunk, later ? "later" : "earlier", from));
  };
  useKeys("Spans", [
    createNeighborBinding("span", (direction) => {
      const next = layout && findNeighbor(layout, cursor && layout.find(cursor), direction);
      if (next) select(next, replaceRoute);
      else if (direction.isHorizontal) view.pan(direction.step / 2);
    }),
    { keys: [",", "."], description: "The thunk's previous and next span", run: seekSameThunk },
    {
      keys: ["u"],
      description: "Go to its blocker, or a transfer's other end",
      run: () => jumpTo((span?.partner ?? span?.blocker?.span)?.item),
    },
  ]);
  return { cursor, span, select, jumpTo, clear: () => setLocalSelection(null) };
}
