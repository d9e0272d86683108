// Every thunk, as a virtualized tree that sorts and filters. Only visible rows are queried.

import { useSize } from "../lib/canvas.js";
import { formatCount, formatDuration, formatPercent, formatPlural } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { useKeys } from "../lib/keys.js";
import { ABSENT, CAUSE_LABELS } from "../lib/labels.js";
import { clamp } from "../lib/numbers.js";
import { getAncestors, getParent, useProgram, useSelectedThunk } from "../lib/program.js";
import { useQueryResult } from "../lib/query.js";
import { replaceRoute, pushRoute, buildThunkSelection, useRoute } from "../lib/route.js";
import {
  renderButton,
  renderCriticalMarker,
  renderIcon,
  renderKindSwatch,
  renderMeter,
  renderEmptyState,
  renderSourceLocation,
} from "../components/common.js";
import { SearchBox } from "../components/search-box.js";

const ROW_PX = 26;
/** Rows are queried in pages of this size, with one extra page on each side. */
const ROWS_PER_PAGE = 10;

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} class
 * @property {Api.SortBy} [sort]
 * @property {string} [hint]
 * @property {(row: Api.ThunkRow, program: Api.ProgramInfo) => import("../lib/html.js").Content} cell
 */

/** @type {Column[]} */
const COLUMNS = [
  { title: "Operation", class: "operation", cell: (row) => row.operation },
  {
    title: "Source",
    class: "source",
    cell: (row, program) => renderSourceLocation(program, row.thunk),
  },
  { title: "Count", class: "numeric count", sort: "count", cell: (row) => formatCount(row.count) },
  { title: "Total", class: "numeric", sort: "total", cell: (row) => formatDuration(row.total_ns) },
  {
    title: "Own time",
    class: "numeric own",
    sort: "own",
    hint: "Its total less that of the thunks in it, as a share of all",
    cell: (row) =>
      row.own_ns === null ? ABSENT : renderMeter(row.share, formatPercent(row.share)),
  },
  { title: "p50", class: "numeric", sort: "p50", cell: (row) => formatDuration(row.p50_ns) },
  { title: "p99", class: "numeric", sort: "p99", cell: (row) => formatDuration(row.p99_ns) },
  {
    title: "Wait",
    class: "numeric",
    sort: "wait",
    hint: "Blocked, ready and stalled",
    cell: (row) => formatDuration(row.wait_ns),
  },
  { title: "Waits for", class: "cause", cell: (row) => row.cause && CAUSE_LABELS[row.cause.on] },
];

/** @type {Column} */
const XLA_COLUMN = {
  title: "XLA",
  class: "numeric",
  hint: "One execution in XLA's profile",
  cell: (row) => formatDuration(row.xla_mean_ns),
};

/** @type {Api.SortBy[]} */
const SORTS = ["schedule", "name", ...COLUMNS.flatMap((column) => column.sort ?? [])];

/** The route stores the sort order as `total`, or `-total` for its reverse. */
function useSort() {
  const text = useRoute("sort") ?? "";
  const sort = SORTS.find((name) => name === text.replace(/^-/, "")) ?? "schedule";
  const reverse = text.startsWith("-");
  /** @param {Api.SortBy} by */
  const sortBy = (by) => replaceRoute({ sort: by === sort && !reverse ? `-${by}` : by });
  return { sort, reverse, sortBy };
}

export function Thunks() {
  const program = useProgram();
  const [selected, filter = ""] = [useSelectedThunk(), useRoute("filter")];
  const { sort, reverse, sortBy } = useSort();
  const [flat, setFlat] = useState(false);
  const [collapsedByUser, setCollapsed] = useState(/** @type {number[]} */ ([]));
  const [page, setPage] = useState(0);
  const scroller = useRef(/** @type {HTMLElement | null} */ (null));
  const { height } = useSize(scroller);

  // The ancestors of the selected thunk are always expanded.
  const ancestors = selected === undefined ? [] : getAncestors(program, selected);
  const collapsed = collapsedByUser.filter((thunk) => !ancestors.includes(thunk));
  const offset = Math.max(0, page - 1) * ROWS_PER_PAGE;
  /** @type {Api.ThunkQuery} */
  const body = {
    sort,
    reverse,
    filter,
    flat,
    collapsed,
    offset,
    limit: Math.ceil(height / ROW_PX) + 3 * ROWS_PER_PAGE,
    locate: selected ?? null,
  };
  const [response, respondedQuery] = useQueryResult("thunks", {}, { body, periodMs: 250 });
  const { rows = [], total_rows = 0, position = null } = response ?? {};
  const renderedQuery = /** @type {Api.ThunkQuery | undefined} */ (respondedQuery) ?? body;

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element || position === null) return;
    element.scrollTop = clamp(
      element.scrollTop,
      (position + 3) * ROW_PX - element.clientHeight,
      (position - 1) * ROW_PX,
    );
  }, [
    renderedQuery.locate,
    renderedQuery.sort,
    renderedQuery.reverse,
    renderedQuery.flat,
    position === null,
  ]);

  /**
   * @param {number} thunk
   * @param {boolean} isCollapsed
   */
  const setRowCollapsed = (thunk, isCollapsed) => {
    if (isCollapsed && ancestors.includes(thunk)) replaceRoute(buildThunkSelection(thunk));
    setCollapsed([
      ...collapsed.filter((other) => other !== thunk),
      ...(isCollapsed ? [thunk] : []),
    ]);
  };
  /** @param {number} by */
  const moveBy = (by) => {
    const index = rows.findIndex((row) => row.thunk === selected);
    const row =
      rows[
        index < 0
          ? page * ROWS_PER_PAGE - renderedQuery.offset
          : clamp(index + by, 0, rows.length - 1)
      ];
    if (row) replaceRoute(buildThunkSelection(row.thunk));
  };
  /** @param {number} shouldExpand */
  const moveHorizontally = (shouldExpand) => {
    const row = rows.find(({ thunk }) => thunk === selected);
    if (!row || flat) return;
    if (row.has_children && collapsed.includes(row.thunk) === Boolean(shouldExpand))
      setRowCollapsed(row.thunk, !shouldExpand);
    else if (shouldExpand) moveBy(1);
    else replaceRoute(buildThunkSelection(getParent(program, row.thunk) ?? row.thunk));
  };
  useKeys("Thunks", [
    {
      keys: ["ArrowUp", "ArrowDown", "k", "j"],
      description: "Select the row above or below",
      run: (key) => moveBy(key % 2 ? 1 : -1),
    },
    {
      keys: ["PageUp", "PageDown"],
      description: `Move by ${ROWS_PER_PAGE} rows`,
      run: (down) => moveBy(down ? ROWS_PER_PAGE : -ROWS_PER_PAGE),
    },
    {
      keys: ["ArrowLeft", "ArrowRight", "h", "l"],
      description: "Fold and unfold",
      run: (key) => moveHorizontally(key % 2),
    },
    {
      keys: ["o"],
      description: "Sort by the next column",
      run: () => sortBy(SORTS[(SORTS.indexOf(sort) + 1) % SORTS.length]),
    },
    { keys: ["z"], description: "One flat list, or the tree", run: () => setFlat(!flat) },
  ]);

  const columns = rows.some((row) => row.xla_mean_ns !== null) ? [...COLUMNS, XLA_COLUMN] : COLUMNS;
  /** @param {Omit<Column, "cell">} column */
  const renderHeading = ({ title, class: classes, sort: by, hint }) => {
    const order =
      by !== sort ? undefined : reverse === (by === "name") ? "descending" : "ascending";
    return html`
      <span role="columnheader" class=${classes} title=${hint} aria-sort=${order}>
        ${by ? renderButton(title, () => sortBy(by)) : title}
      </span>
    `;
  };
  const rowElements = rows.map((row, index) => {
    const open =
      row.has_children && !flat ? Boolean(filter) || !collapsed.includes(row.thunk) : undefined;
    return html`
      <div
        key=${row.thunk}
        role="row"
        aria-rowindex=${renderedQuery.offset + index + 2}
        aria-level=${flat ? 1 : row.depth + 1}
        aria-expanded=${open}
        aria-selected=${row.thunk === selected}
        onClick=${() => pushRoute(buildThunkSelection(row.thunk))}
      >
        ${renderNameCell(row, flat, open, () => setRowCollapsed(row.thunk, Boolean(open)))}
        ${columns.map(
          (column) => html`
            <span role="gridcell" class=${column.class}>${column.cell(row, program)}</span>
          `,
        )}
      </div>
    `;
  });
  /** @param {{ currentTarget: HTMLElement }} event */
  const onScroll = (event) =>
    setPage(Math.floor(event.currentTarget.scrollTop / ROW_PX / ROWS_PER_PAGE));
  return html`
    <div class="toolbar">
      <${SearchBox}
        label="Filter by name, kind, scope or source"
        text=${filter}
        onTextChange=${(/** @type {string} */ filter) => replaceRoute({ filter })}
      />
      ${renderButton("Flat list", () => setFlat(!flat), { pressed: flat, title: "Z" })}
      ${renderButton("Schedule order", () => replaceRoute({ sort: undefined }), { pressed: sort === "schedule" })}
      <span class="note">${formatPlural(total_rows, "row")}</span>
    </div>
    <div
      class="tree"
      ref=${scroller}
      role="treegrid"
      aria-label="Thunks"
      aria-rowcount=${total_rows + 1}
      tabindex="0"
      onScroll=${onScroll}
    >
      <div role="row" class="headings">
        ${[{ title: "Thunk", class: "thunk", sort: SORTS[1] }, ...columns].map(renderHeading)}
      </div>
      <div
        role="rowgroup"
        style=${{ height: `${total_rows * ROW_PX}px`, paddingTop: `${renderedQuery.offset * ROW_PX}px` }}
      >
        ${rowElements}
      </div>
      ${response && total_rows === 0 && renderEmptyState("No thunk matches.")}
    </div>
    <p class="legend footer"><span>${renderCriticalMarker()} critical path</span></p>
  `;
}

/**
 * @param {Api.ThunkRow} row
 * @param {boolean} flat
 * @param {boolean | undefined} open undefined if the row is not collapsible
 * @param {() => void} toggle
 */
function renderNameCell(row, flat, open, toggle) {
  /** @param {MouseEvent} event */
  const onClick = (event) => {
    if (open === undefined) return;
    event.stopPropagation();
    toggle();
  };
  return html`
    <span
      role="gridcell"
      class="thunk"
      style=${{ paddingLeft: `${4 + (flat ? 0 : row.depth * 16)}px` }}
    >
      <span class="expander" onClick=${onClick}>
        ${open !== undefined && renderIcon(open ? "expanded" : "collapsed")}
      </span>
      <span class="name" title=${row.name}>
        ${renderKindSwatch(row.kind)}
        <span>${row.name}</span>
      </span>
      ${row.critical && renderCriticalMarker()}
      ${!flat && row.role !== "body" && html`<span class="note">${row.role}</span>`}
    </span>
  `;
}
