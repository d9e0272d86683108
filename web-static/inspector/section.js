import { html } from "../lib/html.js";

/** @import { Content } from "../lib/html.js" */

/**
 * A collapsible section of the inspector. Omitted if `content` is empty.
 * @param {string} title
 * @param {Content} content
 * @param {{ note?: Content, open?: boolean }} [options]
 */
export const renderSection = (title, content, { note, open = true } = {}) =>
  content
    ? html`
        <details key=${title} ref=${open ? openOnce : undefined}>
          <summary>
            <h3>${title}</h3>
            <span class="note">${note}</span>
          </summary>
          ${content}
        </details>
      `
    : null;

/**
 * As an attribute, `open` would be set again on each update and expand a collapsed section.
 * @param {HTMLDetailsElement | null} details
 */
function openOnce(details) {
  if (details) details.open = true;
}
