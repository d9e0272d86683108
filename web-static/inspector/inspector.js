// The side panel with the details of the selection.

import { html } from "../lib/html.js";
import { useKeys } from "../lib/keys.js";
import { useProgram, useSelectedThunk } from "../lib/program.js";
import { pushRoute, NO_SELECTION, useRoute } from "../lib/route.js";
import { renderButton, renderIcon } from "../components/common.js";
import { toggleBreakpoint } from "../components/execution-control.js";
import { SpanSection } from "./span.js";
import { showLatestSpan, ThunkSections } from "./thunk.js";
import { ValueSections } from "./value.js";

export function Inspector() {
  const program = useProgram();
  const [thunk, span, value] = [useSelectedThunk(), useRoute("span"), useRoute("value")];
  const hasValue = program.values[value ?? -1] !== undefined;
  useKeys("Selection", [
    {
      keys: ["t"],
      description: "Show the thunk in the timeline",
      run: () => thunk !== undefined && showLatestSpan(thunk),
    },
    {
      keys: ["b"],
      description: "Break before the thunk, or cease to",
      run: () => thunk !== undefined && toggleBreakpoint({ thunk, branch: null }),
    },
    { keys: ["Escape"], description: "Select nothing", run: () => pushRoute(NO_SELECTION) },
  ]);
  if (thunk === undefined && span === undefined && !hasValue) return null;
  return html`
    <aside class="inspector" aria-label="Selection">
      <span class="close">
        ${renderButton(renderIcon("close"), () => pushRoute(NO_SELECTION), { name: "Close the selection" })}
      </span>
      ${span !== undefined && html`<${SpanSection} spanKey=${span} />`}
      ${
        hasValue
          ? html`<${ValueSections} value=${value} />`
          : thunk !== undefined && html`<${ThunkSections} thunk=${thunk} />`
      }
    </aside>
  `;
}
