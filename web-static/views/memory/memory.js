// The memory map: the address and live range of each value, which shows buffer reuse.

import { getCenter, containsPoint } from "../../lib/canvas.js";
import { formatBytes, formatSlice, formatPlural } from "../../lib/format.js";
import { html, useMemo, useState } from "../../lib/html.js";
import { createNeighborBinding, useKeys } from "../../lib/keys.js";
import { findNearest } from "../../lib/numbers.js";
import { useProgram, useSelectedThunk } from "../../lib/program.js";
import { useQuery } from "../../lib/query.js";
import {
  replaceRoute,
  pushRoute,
  NO_SELECTION,
  buildThunkSelection,
  buildEdgeSelection,
  buildValueSelection,
  useRoute,
} from "../../lib/route.js";
import {
  renderButton,
  renderEdgeLegend,
  renderSwatchLegend,
  renderTooltip,
} from "../../components/common.js";
import { Camera, useViewport, useCanvas } from "../../components/viewport.js";
import { drawMemory, GUTTER_PX, HEADER_PX } from "./draw.js";
import { groupByAllocation, layOutMemory } from "./layout.js";

/** @import { Point } from "../../lib/canvas.js" */

const MARGIN_PX = 10;
/** With more allocations, those with a single buffer are hidden by default. */
const MAX_INITIAL_ALLOCATIONS = 16;
/** The maximum distance from an arrow at which a click selects it. */
const HIT_TOLERANCE_PX = 4;

/**
 * Each thunk's own time, plus a minimum width that keeps every thunk visible.
 * @param {Api.ProgramInfo} program
 * @param {Api.Analysis} analysis
 */
function computeWidthsByTime(program, { thunks, critical_path }) {
  const minWidth = critical_path.work_ns / thunks.length / 20 || 1;
  return thunks.map(
    ({ work_ns }, thunk) => minWidth + (program.thunks[thunk].children.length ? 0 : work_ns),
  );
}

export function Memory() {
  const program = useProgram();
  const [thunk, after, value] = [useSelectedThunk(), useRoute("after"), useRoute("value")];
  const analysis = useQuery("analysis", {}, { periodMs: 2000 });
  const allocations = useMemo(() => groupByAllocation(program), [program]);
  const shared = useMemo(
    () => allocations.filter(({ buffers }) => buffers.length > 1),
    [allocations],
  );
  const [isAllRequested, setAllRequested] = useState(
    shared.length === 0 || allocations.length <= MAX_INITIAL_ALLOCATIONS,
  );
  const [toScale, setToScale] = useState(false);
  const [widths, setWidths] = useState(/** @type {number[] | null} */ (null));
  const selectedValue = program.values[value ?? -1];
  const showsAll =
    isAllRequested ||
    (selectedValue && !shared.some(({ id }) => id === selectedValue.slice.allocation)) ||
    false;

  const canvas = useCanvas();
  const size = {
    width: Math.max(1, canvas.size.width - GUTTER_PX - MARGIN_PX),
    height: Math.max(1, canvas.size.height - HEADER_PX - MARGIN_PX),
  };
  const layout = useMemo(
    () =>
      layOutMemory(
        program,
        showsAll ? allocations : shared,
        size,
        widths ?? program.thunks.map(() => 1),
        toScale,
      ),
    [program, showsAll, toScale, widths, size.width, size.height],
  );
  /** @param {number} value */
  const getBlock = (value) => layout.blockByGroup.get(program.values[value]?.group);
  /** @param {Point} point */
  const findBlockAt = (point) => layout.blocks.findLast((block) => containsPoint(block, point));
  const selected = getBlock(value ?? -1);
  const { reads = [], writes = [] } = program.thunks[thunk ?? -1] ?? {};
  const edge = program.thunks[thunk ?? -1]?.after.find(({ from }) => from === after);
  const marked = selected ? [selected] : (edge?.values ?? [...reads, ...writes]).map(getBlock);

  /**
   * @param {Point} point
   * @param {Camera} camera
   */
  const getSelectionAt = (point, camera) => {
    if (camera.toCanvas(point).y < HEADER_PX)
      return buildThunkSelection(layout.columns.findLastIndex((x) => x <= point.x));
    const tolerance = HIT_TOLERANCE_PX / camera.scale;
    const conflict = layout.conflicts.find(({ from, to }) =>
      containsPoint(
        { x: from.x, y: from.y - tolerance, width: to.x - from.x, height: 2 * tolerance },
        point,
      ),
    );
    if (conflict) return buildEdgeSelection(conflict.earlier, conflict.later);
    const block = findBlockAt(point);
    return block ? buildValueSelection(block.value) : NO_SELECTION;
  };
  const viewport = useViewport(canvas, {
    size,
    maxScale: Math.max(8, program.thunks.length / 8, layout.blocks.length / 20),
    getInitialCamera: () => Camera.alignPoint({ x: 0, y: 0 }, { x: GUTTER_PX, y: HEADER_PX }, 1),
    selected,
    selection: value,
    draw: (painter, camera, pointer) =>
      drawMemory(painter, program, layout, camera, {
        thunk,
        after,
        marked,
        hovered: pointer ? findBlockAt(pointer) : undefined,
        peak: analysis?.memory,
      }),
    onClick: (point, camera) => pushRoute(getSelectionAt(point, camera)),
    onDoubleClick: () => fitBox(marked[0]),
  });
  /** @param {import("../../lib/canvas.js").Box | undefined} box */
  const fitBox = (box) =>
    box
      ? viewport.fit(
          {
            x: box.x - box.width / 2,
            y: box.y - box.height / 2,
            width: box.width * 2,
            height: box.height * 2,
          },
          50,
        )
      : viewport.resetCamera();

  /** @param {import("../../lib/keys.js").Direction} direction */
  const moveSelection = ({ isHorizontal, step }) => {
    const next = selected
      ? findNearest(layout.blocks, (block) => {
          const [dx, dy] = [block.x - selected.x, getCenter(block).y - getCenter(selected).y];
          const [along, across] = isHorizontal ? [dx, dy * 8] : [dy, dx / 8];
          return along * step > 0 ? Math.hypot(along, across) : Infinity;
        })
      : (marked[0] ?? layout.blocks[0]);
    if (next) replaceRoute(buildValueSelection(next.value));
  };
  useKeys("Memory", [
    {
      keys: ["f"],
      description: "Fit the selection; so does a double click",
      run: () => fitBox(marked[0]),
    },
    { keys: ["0"], description: "Show everything", run: viewport.resetCamera },
    createNeighborBinding("buffer", moveSelection),
  ]);

  const { pointer, camera } = viewport;
  const hovered =
    pointer && pointer.y > HEADER_PX && pointer.x > GUTTER_PX
      ? findBlockAt(camera.toWorld(pointer))
      : undefined;
  const memory = analysis?.memory;
  return html`
    <div class="toolbar">
      ${renderButton("Everything", viewport.resetCamera, { title: "0" })}
      ${renderButton("All allocations", () => setAllRequested(!showsAll), { pressed: showsAll, title: "Also those that hold one value only" })}
      ${renderButton("Bytes to scale", () => setToScale(!toScale), { pressed: toScale, title: "Otherwise large buffers are squeezed" })}
      ${renderButton(
        "Width by time",
        () => analysis && setWidths(widths ? null : computeWidthsByTime(program, analysis)),
        {
          pressed: widths !== null,
          title: "Each thunk as wide as its time in a run",
        },
      )}
      <span class="note" role="status">
        ${formatPlural(layout.blocks.length, "buffer")}${memory && ` · ${formatBytes(memory.allocated_bytes)} allocated`}
      </span>
    </div>
    <div class="canvas-container">
      <canvas aria-label="Memory map. Arrow keys select a buffer." ...${viewport.canvasProps} />
      ${pointer && hovered && renderTooltip(pointer, canvas.size, renderBufferTooltip(program, hovered))}
    </div>
    <p class="legend footer">
      ${renderSwatchLegend("kernel", "first use")}${renderSwatchLegend("reused", "reused bytes")}
      <span class="pair">${renderEdgeLegend("reuse")} edge</span>
    </p>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {import("./layout.js").Buffer} buffer
 */
function renderBufferTooltip(program, { value, slice, live }) {
  const { name, shape } = program.values[value];
  return html`
    <b>${name}</b>
    <span>${shape} · ${formatSlice(slice)}</span>
    <span>from ${program.thunks[live[0]]?.name} to ${program.thunks[live[1]]?.name}</span>
  `;
}
