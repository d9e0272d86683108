// Components that every view uses. Stateless ones are plain functions, so tsc checks their arguments.

import { DASHES } from "../lib/canvas.js";
import { html } from "../lib/html.js";
import { clamp } from "../lib/numbers.js";
import { FAMILY_BY_KIND, getFrame, formatLocation } from "../lib/program.js";
import { pushRoute, buildHref, buildThunkSelection } from "../lib/route.js";

/** @import { Content } from "../lib/html.js" */
/** @import { Route } from "../lib/route.js" */

/**
 * @param {Route} change
 * @param {Content} content
 * @param {string} [title]
 */
export function renderLink(change, content, title) {
  /** @param {MouseEvent} event */
  const onClick = (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    pushRoute(change);
  };
  return html`<a href=${buildHref(change)} title=${title} onClick=${onClick}>${content}</a>`;
}

/** @param {Api.ThunkKind} kind */
export const renderKindSwatch = (kind) =>
  html`<i class="swatch ${FAMILY_BY_KIND[kind]}" title=${kind} />`;

/**
 * @param {Api.ProgramInfo} program
 * @param {number} thunk
 * @param {Route} [selection]
 */
export function renderThunkLink(program, thunk, selection = buildThunkSelection(thunk)) {
  const { name, kind } = program.thunks[thunk];
  return html`<span class="name">${renderKindSwatch(kind)}${renderLink(selection, name, name)}</span>`;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {number} thunk
 */
export function renderSourceLocation(program, thunk) {
  const frame = getFrame(program, thunk);
  return html`
    <span class="location" title=${frame?.text?.trim() ?? frame?.file}>${formatLocation(frame)}</span>
  `;
}

/** @param {import("../lib/canvas.js").LineKind} kind */
export const renderEdgeLegend = (kind) => html`
  <span class="edge-legend">
    <svg viewBox="0 0 20 2" class="edge-${kind}">
      <path d="M0 1H20" stroke-dasharray=${DASHES[kind].join(" ")} />
    </svg>
    ${kind}
  </span>
`;

/**
 * The width of a column of {@link renderEdgeLegend}s.
 * @param {(Api.EdgeReason | null)[]} reasons
 */
export const getReasonColumnWidth = (reasons) => (reasons.includes("communicator") ? 132 : 84);

/**
 * @param {string} classes
 * @param {string} label
 */
export const renderSwatchLegend = (classes, label) => html`
  <span class="swatch-legend">
    <i class="swatch ${classes}" />
    ${label}
  </span>
`;

export const renderCriticalMarker = () => html`
  <span class="critical" role="img" title="On the critical path" aria-label="on the critical path">
    ◆
  </span>
`;

/**
 * A bar for a `share` from 0 to 1, beside `label`. Its width is rounded, as each change causes a layout.
 * @param {number} share
 * @param {string} label
 */
export const renderMeter = (share, label) => html`
  <span class="meter ${label.endsWith("s") ? "duration" : ""}">
    <span class="track"><i style=${{ width: `${Math.ceil(clamp(share, 0, 1) * 100)}%` }} /></span>
    <span>${label}</span>
  </span>
`;

/**
 * @param {{ title: Content, note?: Content, more?: string, key?: string | number }} heading
 *   `more` is the id of the view with the complete list
 * @param {Content} content
 */
export const renderCard = ({ title, note, more, key }, content) => html`
  <section class="card" key=${key}>
    <header>
      <h2>${title}</h2>
      <span class="note">${note}</span>
      ${more && renderLink({ view: more }, "See all")}
    </header>
    ${content}
  </section>
`;

/**
 * A list of labelled metrics. Entries that are false are omitted.
 * @param {([label: string, value: Content, hint?: string] | false)[]} entries
 */
export const renderMetrics = (entries) => html`
  <dl class="metrics">
    ${entries.map(
      (entry) =>
        entry &&
        html`
          <div title=${entry[2]}>
            <dt>${entry[0]}</dt>
            <dd>${entry[1]}</dd>
          </div>
        `,
    )}
  </dl>
`;

/** @param {Content} message */
export const renderEmptyState = (message) => html`<p class="empty-state">${message}</p>`;

export const renderLoading = () => html`<p class="empty-state loading" role="status">Loading…</p>`;

/**
 * @param {Content} label
 * @param {() => unknown} action
 * @param {{ title?: string, pressed?: boolean, disabled?: boolean, name?: string }} [options]
 *   `name` is the accessible name of a button without text
 */
export const renderButton = (label, action, { title, pressed, disabled, name } = {}) => html`
  <button
    title=${title ?? name}
    aria-label=${name}
    aria-pressed=${pressed}
    disabled=${disabled}
    onClick=${() => action()}
  >
    ${label}
  </button>
`;

const ICONS = {
  pause: "M5.5 3.5v9M10.5 3.5v9",
  play: "M5 3.2v9.6L12.5 8z",
  step: "M3.5 3.5v9L10 8zM12.5 3.5v9",
  stop: "M4 4h8v8H4z",
  save: "M8 2.5v7.5M5 7.2l3 3 3-3M3 13.2h10",
  theme: "M8 2.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11v11M8 5.2h4.5M8 8h5.5M8 10.8h4.5",
  help: "M5.7 5.8a2.3 2.3 0 114 1.6C8.8 8.2 8 8.4 8 9.8M8 12.5v.1",
  close: "M4 4l8 8M12 4l-8 8",
  expanded: "M4.5 6.5L8 10l3.5-3.5",
  collapsed: "M6.5 4.5L10 8l-3.5 3.5",
};

/** @param {keyof typeof ICONS} name */
export const renderIcon = (name) => html`
  <svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${ICONS[name]} /></svg>
`;

/**
 * A box beside the pointer, on the side that has more space.
 * @param {import("../lib/canvas.js").Point} point
 * @param {import("../lib/canvas.js").Size} bounds
 * @param {Content} content
 */
export function renderTooltip(point, bounds, content) {
  const horizontal =
    point.x < bounds.width / 2
      ? { left: `${point.x + 14}px` }
      : { right: `${bounds.width - point.x + 10}px` };
  const vertical =
    point.y < bounds.height - 120
      ? { top: `${point.y + 16}px` }
      : { bottom: `${bounds.height - point.y + 8}px` };
  return html`<div class="tooltip" role="tooltip" style=${{ ...horizontal, ...vertical }}>${content}</div>`;
}
