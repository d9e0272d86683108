// A table whose rows can be selected with the pointer or the keyboard.

import { formatCount } from "../lib/format.js";
import { h, html, useState } from "../lib/html.js";
import { renderButton, renderEmptyState } from "./common.js";

/** @import { Content } from "../lib/html.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {Content} title
 * @property {(row: Row) => Content} cell
 * @property {number} [width] in pixels; columns without one share the rest
 * @property {boolean} [isNumeric] aligned to the right
 * @property {boolean} [isOptional] hidden when the view is narrow
 * @property {string} [hint]
 */

/**
 * @template Row
 * @typedef {object} TableProps
 * @property {(Column<Row> | false)[]} columns
 * @property {Row[]} rows
 * @property {(row: Row) => string | number} id
 * @property {Content} [empty] the message for a table without rows
 * @property {(row: Row) => unknown} [onSelect]
 * @property {(row: Row) => boolean} [isSelected]
 * @property {number} [initialRowCount] the number of rows until the user requests more
 */

const ROWS_PER_PAGE = 200;

/** @type {Record<string, "previousElementSibling" | "nextElementSibling" | undefined>} */
const SIBLING_BY_KEY = {
  ArrowUp: "previousElementSibling",
  k: "previousElementSibling",
  ArrowDown: "nextElementSibling",
  j: "nextElementSibling",
};

/** @param {KeyboardEvent & { currentTarget: HTMLElement }} event */
function onRowKey(event) {
  const move = SIBLING_BY_KEY[event.key];
  const row = move ? event.currentTarget[move] : event.key === "Enter" && event.target;
  if (move) event.preventDefault();
  if (!(row instanceof HTMLTableRowElement)) return;
  row.focus();
  row.click();
}

/**
 * @template Row
 * @param {TableProps<Row>} props
 */
function Table({
  columns: allColumns,
  rows,
  id,
  empty,
  onSelect,
  isSelected,
  initialRowCount = 50,
}) {
  const [limit, setLimit] = useState(initialRowCount);
  if (rows.length === 0) return empty && renderEmptyState(empty);
  const columns = allColumns.filter((column) => column !== false);
  /** @param {Column<Row>} column */
  const getColumnClass = ({ isNumeric, isOptional }) =>
    `${isNumeric ? "numeric" : ""} ${isOptional ? "optional" : ""}`;
  const headings = columns.map(
    (column) => html`
      <th
        class=${getColumnClass(column)}
        title=${column.hint}
        style=${{ width: column.width && `${column.width}px` }}
      >
        ${column.title}
      </th>
    `,
  );
  const rowElements = rows.slice(0, limit).map(
    (row, index) => html`
      <tr
        key=${id(row)}
        aria-current=${isSelected?.(row) || undefined}
        ...${onSelect && { tabindex: index === 0 ? 0 : -1, onClick: () => onSelect(row), onKeyDown: onRowKey }}
      >
        ${columns.map((column) => html`<td class=${getColumnClass(column)}>${column.cell(row)}</td>`)}
      </tr>
    `,
  );
  const hiddenRowCount = rows.length - limit;
  return html`
    <table>
      <thead>
        <tr>${headings}</tr>
      </thead>
      <tbody>${rowElements}</tbody>
    </table>
    ${
      hiddenRowCount > 0 &&
      html`<p class="more">${renderButton(`${formatCount(hiddenRowCount)} more`, () => setLimit(limit + ROWS_PER_PAGE))}</p>`
    }
  `;
}

/**
 * @template Row
 * @param {TableProps<Row>} props
 * @returns {Content}
 */
export const renderTable = (props) => h(/** @type {typeof Table<Row>} */ (Table), props);
