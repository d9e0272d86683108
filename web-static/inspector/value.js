// A value: its buffer slice, its readers and writers, and its contents while the program is paused.

import { useSelector } from "../lib/observable.js";
import { session } from "../lib/connection.js";
import { formatCount, formatSlice } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { buildValueSelection } from "../lib/route.js";
import { renderLink, renderSourceLocation, renderThunkLink } from "../components/common.js";
import { renderSection } from "./section.js";

const MAX_LISTED = 30;

/**
 * @param {Api.ProgramInfo} program
 * @param {number} value
 */
export function renderValueLink(program, value) {
  const { name, shape } = program.values[value];
  return html`
    <span class="name">${renderLink(buildValueSelection(value), name, name)}</span>
    <code class="note" title=${shape}>${shape}</code>
  `;
}

/**
 * A summary of a value's current contents. Renders nothing unless the program is paused.
 * @param {{ value: number }} props
 */
export function Contents({ value }) {
  const device = useSelector(session, ({ status }) => status.pause?.device);
  const [rejection, onError] = useState(/** @type {Error | null} */ (null));
  const parameters = device === undefined ? null : { id: value, device };
  const summary = useQuery("value", parameters, { onError, periodMs: 500 });
  if (!summary)
    return parameters && rejection && html`<p class="contents note">${rejection.message}</p>`;
  const { min, max, nan_count, first } = summary;
  return html`
    <p class="contents">
      ${min !== null && html`<span>from <b>${min}</b> to <b>${max}</b>, </span>`}
      <span class=${nan_count > 0 ? "danger" : ""}><b>${formatCount(nan_count)}</b> NaN</span>
      <code>${first.join(", ")}</code>
    </p>
  `;
}

/**
 * @template T
 * @param {T[]} entries
 * @param {(entry: T) => import("../lib/html.js").Content} row
 */
export const renderRowList = (entries, row) =>
  entries.length > 0 &&
  html`
    <ul class="rows">
      ${entries.slice(0, MAX_LISTED).map(row)}
      ${
        entries.length > MAX_LISTED &&
        html`<li class="note">and ${formatCount(entries.length - MAX_LISTED)} more</li>`
      }
    </ul>
  `;

/** @param {{ value: number }} props */
export function ValueSections({ value }) {
  const program = useProgram();
  const { name, shape, slice, group } = program.values[value];
  /** @param {"reads" | "writes"} access */
  const renderUsers = (access) =>
    renderRowList(
      program.thunks.flatMap((thunk, id) =>
        thunk[access].some((other) => program.values[other].group === group) ? id : [],
      ),
      (thunk) =>
        html`<li>${renderThunkLink(program, thunk)}${renderSourceLocation(program, thunk)}</li>`,
    );
  /** @param {Api.Slice} other */
  const overlaps = (other) =>
    other.allocation === slice.allocation &&
    other.offset < slice.offset + slice.size &&
    slice.offset < other.offset + other.size;
  const aliases = new Map(
    program.values.flatMap((other, id) =>
      other.group !== group && overlaps(other.slice) ? [[other.group, id]] : [],
    ),
  );
  return html`
    <header aria-live="polite">
      <span class="note">Value</span>
      <h2>${name}</h2>
      <p><code>${shape}</code></p>
      <p class="note">${formatSlice(slice)} (${program.allocations[slice.allocation]?.kind})</p>
      <${Contents} key=${value} value=${value} />
    </header>
    ${renderSection("Written by", renderUsers("writes"))} ${renderSection("Read by", renderUsers("reads"))}
    ${renderSection(
      "Shares bytes with",
      renderRowList(
        [...aliases.values()],
        (other) => html`<li>${renderValueLink(program, other)}</li>`,
      ),
    )}
  `;
}
