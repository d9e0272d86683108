// The module picker, and the screen for when no program is loaded.

import { sendCommand } from "../lib/api.js";
import { useObservable } from "../lib/observable.js";
import { workbench } from "../lib/connection.js";
import { formatBytes } from "../lib/format.js";
import { html } from "../lib/html.js";

/** @param {{ onSelect?: () => void }} props */
export function ModuleList({ onSelect }) {
  const modules = useObservable(workbench)?.modules ?? [];
  const rows = modules.map((module) => {
    const onClick = () => sendCommand({ do: "pick", module: module.name }).then(onSelect);
    return html`
      <li>
        <button aria-current=${module.current || undefined} onClick=${onClick}>
          <span class="name">${module.name}</span>
          <span class="note">${module.current && "current · "}${formatBytes(module.bytes)} of HLO</span>
        </button>
      </li>
    `;
  });
  return rows.length > 1 && html`<ul class="modules">${rows}</ul>`;
}

/** @param {Api.StageState | undefined} stage */
function renderStage(stage) {
  switch (stage?.is) {
    case "choosing":
      return html`
        <h1>Pick a module</h1>
        <p>This dump holds several. The largest is usually the program.</p>
        <${ModuleList} />
      `;
    case "loading":
      return html`
        <h1 class="loading" role="status">Loading ${stage.module}…</h1>
        <p>Reading, lowering and compiling.</p>
      `;
    case "load-failed":
      return html`
        <h1>${stage.module} cannot be run</h1>
        <pre role="alert">${stage.message}</pre>
        <${ModuleList} />
      `;
    default:
      return html`<h1 class="loading" role="status">Connecting…</h1>`;
  }
}

export function NoProgram() {
  return html`<main class="no-program"><div>${renderStage(useObservable(workbench)?.stage)}</div></main>`;
}
