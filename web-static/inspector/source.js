// A thunk's Python line, with context lines if the file is available.

import { sendRequest } from "../lib/api.js";
import { html, useEffect, useState } from "../lib/html.js";
import { formatLocation } from "../lib/program.js";

/** @type {Map<string, Promise<string[] | undefined>>} */
const sourceCache = new Map();

/** @param {string} file */
function loadSourceLines(file) {
  const fetchLines = () =>
    sendRequest("source", { file }).then(
      (text) => text?.split(/\r\n?|\n/),
      () => void sourceCache.delete(file),
    );
  const lines = sourceCache.get(file) ?? fetchLines();
  sourceCache.set(file, lines);
  return lines;
}

/** @param {{ frame: Api.Frame, context?: number }} props */
export function Excerpt({ frame, context = 3 }) {
  const [loaded, setLoaded] = useState(
    /** @type {{ file: string, lines?: string[] } | null} */ (null),
  );
  const { file, line, text } = frame;
  useEffect(() => void loadSourceLines(file).then((lines) => setLoaded({ file, lines })), [file]);

  // If the file was edited after the dump, its context lines would be wrong.
  const fileLines = loaded?.file === file ? loaded.lines : undefined;
  const isCurrent =
    fileLines?.[line - 1] !== undefined &&
    (text === null || fileLines[line - 1].trim() === text.trim());
  const first = isCurrent ? Math.max(1, line - context) : line;
  const lines = isCurrent
    ? fileLines.slice(first - 1, line + context)
    : text === null
      ? []
      : [text];
  const indent = Math.min(...lines.filter((code) => code.trim()).map((code) => code.search(/\S/)));
  const rows = lines.map(
    (code, index) => html`
      <span aria-current=${first + index === line || undefined}>
        <i>${first + index}</i>
        ${code.slice(indent)}
      </span>
    `,
  );
  return html`
    <figure class="excerpt">
      <figcaption title=${file}>
        <span class="location">${formatLocation(frame)}</span>
        ${frame.function && html`<span class="note">in ${frame.function}</span>`}
      </figcaption>
      ${
        rows.length > 0
          ? html`<pre>${rows}</pre>`
          : html`<p class="note">${file} is not at hand.</p>`
      }
    </figure>
  `;
}

/** @param {Api.Frame[]} frames innermost first */
export const renderStack = (frames) => html`
  <ul class="rows">
    ${frames.map(
      (frame) => html`
        <li title=${frame.file}>
          <code>${frame.function}</code>
          <span class="location">${formatLocation(frame)}</span>
        </li>
      `,
    )}
  </ul>
`;
