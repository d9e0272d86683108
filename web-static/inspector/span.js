// One span: its times, its blocker, and the matching enqueue or dequeue of a transfer.

import { formatDuration, formatTimestamp } from "../lib/format.js";
import { html } from "../lib/html.js";
import { showSpan } from "../lib/view-time.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { parseSpanKey } from "../lib/route.js";
import {
  renderButton,
  renderMetrics,
  renderEdgeLegend,
  renderThunkLink,
} from "../components/common.js";

/** @param {{ spanKey: string }} props */
export function SpanSection({ spanKey }) {
  const program = useProgram();
  const detail = useQuery("span", { ...parseSpanKey(spanKey), at_ns: undefined });
  if (detail === undefined) return null;
  if (detail === null)
    return html`
      <header>
        <h2>Span</h2>
        <p class="note">This span is no longer kept singly.</p>
      </header>
    `;
  const { span, blocker, partner, ready_ns } = detail;
  const { item } = span;
  return html`
    <header class="span" aria-live="polite">
      <span class="note">
        Span${item.failed && ", failed"}${item.open && ", not ended"}${program.devices > 1 && ` on device ${item.device}`}
      </span>
      <h2>${span.label}</h2>
      ${renderMetrics([
        ["Duration", formatDuration(item.end_ns - item.start_ns)],
        ["Start", formatTimestamp(item.start_ns)],
        ready_ns !== null && [
          "Ready for",
          formatDuration(ready_ns),
          "While it waited for a worker",
        ],
      ])}
      ${
        blocker &&
        html`
          <p class="pair">
            <span class="note">After</span>
            ${renderThunkLink(program, blocker.thunk)}${blocker.reason && renderEdgeLegend(blocker.reason)}
            ${blocker.span && renderJumpButton(blocker.span)}
          </p>
          <p class="note">${blocker.description}</p>
        `
      }
      ${
        partner &&
        html`
          <p class="pair">
            <span class="note">Other end</span>
            ${partner.label}${renderJumpButton(partner)}
          </p>
        `
      }
    </header>
  `;
}

/** @param {Api.LaneSpan} span */
const renderJumpButton = ({ item }) =>
  renderButton("Go there", () => showSpan(item), { title: "U" });
