import { html } from "../lib/html.js";
import { getActiveSections } from "../lib/keys.js";

/** @type {Record<string, string | undefined>} */
const KEY_NAMES = {
  " ": "Space",
  Escape: "Esc",
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  PageUp: "PgUp",
  PageDown: "PgDn",
};

/** @param {string} key */
const renderKey = (key) =>
  html`<kbd>${KEY_NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key)}</kbd>`;

export function Help() {
  const sections = getActiveSections().map(
    ({ title, bindings }) => html`
      <section>
        <h3>${title}</h3>
        <dl>
          ${bindings.map(
            ({ keys, description }) => html`
              <dt>${keys.map(renderKey)}</dt>
              <dd>${description}</dd>
            `,
          )}
        </dl>
      </section>
    `,
  );
  return html`<div class="help">${sections}</div>`;
}
