// An overview of the whole run, with the timeline's range outlined.

import { strokeBox, useDrawing, drawText } from "../../lib/canvas.js";
import { formatDuration } from "../../lib/format.js";
import { html, useRef } from "../../lib/html.js";
import { clamp, findMax } from "../../lib/numbers.js";
import { useQuery } from "../../lib/query.js";
import { useCanvas } from "../../components/viewport.js";
import { GUTTER_PX } from "./layout.js";

/** @import { Range } from "./layout.js" */

const COLUMN_COUNT = 400;

/** @param {{ range: Range | undefined, setRange: (range: Range) => void }} props */
export function Minimap({ range, setRange }) {
  const { ref, size } = useCanvas();
  const [fullWindow, rates] =
    useQuery("span-rate", { pixels: COLUMN_COUNT, at_ns: undefined }, { periodMs: 500 }) ?? [];
  const pressX = useRef(/** @type {number | null} */ (null));
  const width = size.width - GUTTER_PX;

  const length = fullWindow ? fullWindow.end_ns - fullWindow.start_ns : 0;
  const [left, right] = (fullWindow && range ? [range.start, range.end] : []).map((ns) =>
    Math.round(clamp((ns - (fullWindow?.start_ns ?? 0)) / length, 0, 1) * (width - 3)),
  );
  /** @param {import("../../lib/canvas.js").Painter} painter */
  const draw = (painter) => {
    if (!rates || !range) return;
    const top = findMax(rates, 1);
    /** @param {number} edge */
    const x = (edge) => GUTTER_PX + Math.round((edge * width) / rates.length);
    painter.context.fillStyle = painter.getColor("kernel-fill");
    rates.forEach((rate, column) => {
      const height = rate > 0 ? Math.ceil((rate / top) * (painter.height - 6)) : 0;
      painter.context.fillRect(
        x(column),
        painter.height - height,
        x(column + 1) - x(column),
        height,
      );
    });
    const rangeBox = { x: GUTTER_PX + left, y: 0, width: right - left + 3, height: painter.height };
    strokeBox(painter, "accent", rangeBox, 1.5);
    drawText(painter, "muted", `all ${formatDuration(length)}`, { x: 12, y: painter.height / 2 });
  };
  useDrawing(ref, size, draw, [rates, left, right]);

  /**
   * A drag sets the range, and a click centers the range at the pointer.
   * @param {PointerEvent & { currentTarget: Element }} event
   */
  const onPointer = (event) => {
    if (!fullWindow || !range) return;
    if (event.type === "pointerdown") {
      event.currentTarget.setPointerCapture(event.pointerId);
      pressX.current = event.offsetX;
    }
    const from = pressX.current;
    if (from === null) return;
    const [start, end] = [Math.min(from, event.offsetX), Math.max(from, event.offsetX)].map(
      (x) =>
        fullWindow.start_ns + ((x - GUTTER_PX) / width) * (fullWindow.end_ns - fullWindow.start_ns),
    );
    const half = (range.end - range.start) / 2;
    if (Math.abs(event.offsetX - from) > 3) setRange({ start, end });
    else if (event.type === "pointerup") setRange({ start: start - half, end: start + half });
    if (event.type === "pointerup") pressX.current = null;
  };
  return html`
    <canvas
      ref=${ref}
      class="minimap"
      aria-hidden="true"
      onPointerDown=${onPointer}
      onPointerMove=${onPointer}
      onPointerUp=${onPointer}
    />
  `;
}
