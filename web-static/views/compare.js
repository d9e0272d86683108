// The comparison of two recordings, or of a recording and the loaded program.

import { reportError, sendRequest } from "../lib/api.js";
import { Observable, useObservable } from "../lib/observable.js";
import { formatBytes, formatDuration, formatMean, formatPercent } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { BASIS_LABELS, DIFF_SCOPE_LABELS } from "../lib/labels.js";
import { useProgram } from "../lib/program.js";
import { useQuery } from "../lib/query.js";
import { renderButton, renderCard, renderLoading, renderEmptyState } from "../components/common.js";
import { renderTable } from "../components/table.js";

/** @typedef {{ id: number, name: string } | null} Side null is the loaded program */

/** Module state, so that the uploads persist when the user switches views. */
const sides = new Observable(
  /** @type {{ before: Side, after: Side }} */ ({ before: null, after: null }),
);

/** A smaller relative difference between two times counts as noise. */
const TIME_NOISE = 0.1;

/** @type {Record<Api.Unit, (value: number | null) => string>} */
const UNIT_FORMATTERS = {
  count: formatMean,
  bytes: formatBytes,
  ns: formatDuration,
  share: formatPercent,
};

/** @type {Api.DiffScope[]} */
const SCOPES = ["program", "loop", "branch", "operation"];

export function Compare() {
  const { before, after } = useObservable(sides);
  const [showUnchanged, setShowUnchanged] = useState(false);
  const diff = useQuery("diff", (before ?? after) && { before: before?.id, after: after?.id }, {
    periodMs: 1000,
  });
  const renderResults = () => {
    if (!before && !after) {
      return renderEmptyState(
        "Choose or drop a recording. Save makes one, and so does --record FILE.",
      );
    }
    if (!diff) return renderLoading();
    return html`
      ${diff.notes.map((note) => html`<p class="note">${note}</p>`)}
      ${SCOPES.map((scope) =>
        renderScopeCard(
          DIFF_SCOPE_LABELS[scope],
          diff.rows.filter((row) => row.scope === scope),
          showUnchanged || scope === "program",
        ),
      )}
    `;
  };
  return html`
    <div class="sides">
      <${SidePicker} side="before" title="Before" />
      <span class="side-tools">
        ${renderButton("Swap", () => sides.set({ before: after, after: before }), { disabled: !before && !after })}
        ${renderButton("Unchanged too", () => setShowUnchanged(!showUnchanged), { pressed: showUnchanged, title: `Also times within ${formatPercent(TIME_NOISE)}` })}
      </span>
      <${SidePicker} side="after" title="After" />
    </div>
    ${renderResults()}
  `;
}

/** @param {{ side: "before" | "after", title: string }} props */
function SidePicker({ side, title }) {
  const program = useProgram();
  const chosen = useObservable(sides)[side];
  const [busy, setBusy] = useState(false);
  /** @param {Side} to */
  const choose = (to) => sides.set({ ...sides.value, [side]: to });
  /** @param {File | undefined} file */
  const upload = async (file) => {
    if (!file) return;
    setBusy(true);
    await sendRequest("uploads", {}, { method: "POST", body: file }).then(
      (id) => choose({ id, name: file.name }),
      reportError,
    );
    setBusy(false);
  };
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const onChange = ({ currentTarget: input }) =>
    upload(input.files?.[0]).then(() => (input.value = ""));
  /** @param {DragEvent} event */
  const onDrag = (event) => {
    event.preventDefault();
    if (event.type === "drop") upload(event.dataTransfer?.files[0]);
  };
  return html`
    <section class="card side" onDragOver=${onDrag} onDrop=${onDrag}>
      <div>
        <span class="note">${title}</span>
        <h2>${busy ? "Reading…" : (chosen?.name ?? `${program.name}, as shown here`)}</h2>
      </div>
      ${chosen && renderButton("Clear", () => choose(null))}
      <label class="button">
        Choose a recording…
        <input type="file" aria-label="${title} recording" onChange=${onChange} />
      </label>
    </section>
  `;
}

/**
 * Formats `change`, or returns null if it is insignificant.
 * @param {Api.Change} change
 */
function formatChange({ unit, before, after }) {
  if (before === null || after === null)
    return before === after ? null : before === null ? "new" : "gone";
  const arrow = after > before ? "▲" : "▼";
  if (Math.abs(after - before) <= before * (unit === "ns" ? TIME_NOISE : 1e-9)) return null;
  if (unit === "share") return `${arrow} ${formatMean(Math.abs(after - before) * 100)} points`;
  if (before === 0) return `${arrow} from none`;
  return `${arrow} ${after >= 2 * before ? `${formatMean(after / before)}×` : formatPercent(Math.abs(after / before - 1))}`;
}

/**
 * @param {string} title
 * @param {Api.DiffRow[]} rows
 * @param {boolean} showUnchanged
 */
function renderScopeCard(title, rows, showUnchanged) {
  if (rows.length === 0) return null;
  const lines = rows.flatMap((row, rowIndex) =>
    row.changes
      .map((change) => ({ ...change, described: formatChange(change) }))
      .filter((change) => showUnchanged || change.described)
      .map((change, index) => ({
        ...change,
        id: `${rowIndex} ${change.metric}`,
        heads: index === 0 ? row : null,
      })),
  );
  /** @param {typeof lines[number]} line */
  const renderChange = ({ described, unit, before, after }) => {
    const direction = unit === "share" ? "" : (after ?? 0) > (before ?? 0) ? "worse" : "better";
    return described
      ? html`<span class=${direction}>${described}</span>`
      : html`<span class="note">same</span>`;
  };
  return renderCard(
    { title, key: title },
    renderTable({
      rows: lines,
      id: (line) => line.id,
      empty: "No change.",
      columns: [
        {
          title: "What",
          cell: ({ heads }) =>
            heads &&
            html`
              <code>${heads.what}</code>
              <span class="location">${heads.source}</span>
            `,
        },
        { title: "Measure", width: 230, cell: (line) => line.metric },
        {
          title: "From",
          width: 170,
          isOptional: true,
          cell: (line) => html`<span class="note">${BASIS_LABELS[line.basis]}</span>`,
        },
        {
          title: "Before",
          width: 100,
          isNumeric: true,
          cell: (line) => UNIT_FORMATTERS[line.unit](line.before),
        },
        {
          title: "After",
          width: 100,
          isNumeric: true,
          cell: (line) => UNIT_FORMATTERS[line.unit](line.after),
        },
        { title: "Change", width: 120, isNumeric: true, cell: renderChange },
      ],
    }),
  );
}
