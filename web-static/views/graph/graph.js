// The thunk graph view: collapsing, searching and selecting.

import { getCenter, containsPoint } from "../../lib/canvas.js";
import { formatCount, formatDuration, formatPlural } from "../../lib/format.js";
import { html, useLayoutEffect, useMemo, useState } from "../../lib/html.js";
import { createNeighborBinding, useKeys } from "../../lib/keys.js";
import { clamp, findNearest } from "../../lib/numbers.js";
import {
  getAncestors,
  getFrame,
  getParent,
  formatLocation,
  useProgram,
  useSelectedThunk,
} from "../../lib/program.js";
import { useQuery } from "../../lib/query.js";
import { replaceRoute, pushRoute, buildThunkSelection, useRoute } from "../../lib/route.js";
import {
  renderButton,
  renderEdgeLegend,
  renderSwatchLegend,
  renderSourceLocation,
  renderTooltip,
} from "../../components/common.js";
import { Camera, useViewport, useCanvas } from "../../components/viewport.js";
import { SearchBox } from "../../components/search-box.js";
import { drawGraph } from "./draw.js";
import { layOutProgram, NODE_SIZE } from "./layout.js";
import { hitTestMinimap } from "./minimap.js";

/** @import { Point } from "../../lib/canvas.js" */
/** @import { Direction } from "../../lib/keys.js" */
/** @import { GraphLayout, GraphNode } from "./layout.js" */

/** A larger program starts with its loops and conditionals collapsed. */
const MAX_EXPANDED_THUNKS = 600;
const MARGIN_PX = 20;
/** A graph that only fits below this scale starts partly visible, at {@link PARTIAL_VIEW_SCALE}. */
const MIN_FIT_SCALE = 0.65;
const PARTIAL_VIEW_SCALE = 0.9;

/**
 * The innermost node at a point.
 * @param {GraphLayout} layout
 * @param {Point} point
 */
const findNodeAt = (layout, point) =>
  [...layout.nodes.values()].findLast((node) => containsPoint(node, point));

/** @param {GraphNode} node */
const getHeaderCenter = (node) => getCenter({ ...node, height: NODE_SIZE.height });

/**
 * The nearest node in a direction, with a preference for adjacent nodes.
 * @param {GraphLayout} layout
 * @param {GraphNode} from
 * @param {Direction} direction
 */
function findNeighbor(layout, from, { isHorizontal, step }) {
  const adjacent = new Set(
    layout.edges.flatMap(({ edge, to }) =>
      to === from.thunk ? edge.from : edge.from === from.thunk ? to : [],
    ),
  );
  return findNearest([...layout.nodes.values()], (node) => {
    const [dx, dy] = [getHeaderCenter(node).x - getHeaderCenter(from).x, node.y - from.y];
    const [along, across] = isHorizontal ? [dx, dy * 8] : [dy, dx];
    if (along * step <= 0) return Infinity;
    return Math.hypot(along, across) / (!isHorizontal && adjacent.has(node.thunk) ? 4 : 1);
  });
}

/**
 * @param {Api.ProgramInfo} program
 * @param {string} text
 */
function searchThunks(program, text) {
  const terms = text.toLowerCase().split(/\s+/).filter(Boolean);
  if (terms.length === 0) return [];
  return program.thunks.flatMap(({ name, kind, operation, op_name }, thunk) => {
    const searchText = [name, kind, operation, op_name, formatLocation(getFrame(program, thunk))]
      .join(" ")
      .toLowerCase();
    return terms.every((term) => searchText.includes(term)) ? thunk : [];
  });
}

export function Graph() {
  const program = useProgram();
  const [thunk, after] = [useSelectedThunk(), useRoute("after")];
  const analysis = useQuery("analysis", {}, { periodMs: 2000 });
  const collapsible = useMemo(
    () => program.thunks.flatMap(({ children }, id) => (children.length ? id : [])),
    [program],
  );
  const [collapsedByUser, setCollapsed] = useState(
    program.thunks.length > MAX_EXPANDED_THUNKS ? collapsible : [],
  );
  const [text, setText] = useState("");
  const matches = useMemo(() => searchThunks(program, text), [program, text]);

  // The ancestors of the selected thunk are always expanded.
  const ancestors = thunk === undefined ? [] : getAncestors(program, thunk);
  const collapsed = collapsedByUser.filter((id) => !ancestors.includes(id));
  useLayoutEffect(
    () => void (collapsed.length < collapsedByUser.length && setCollapsed(collapsed)),
  );
  const layout = useMemo(
    () => layOutProgram(program, new Set(collapsed)),
    [program, collapsed.join()],
  );
  const selected = layout.nodes.get(thunk ?? -1);

  /** @param {GraphNode | undefined} node */
  const toggleNode = (node) => {
    if (!node || !collapsible.includes(node.thunk)) return;
    const next = node.open
      ? [...collapsed, node.thunk]
      : collapsed.filter((id) => id !== node.thunk);
    replaceRoute(buildThunkSelection(node.thunk));
    setCollapsed(next);
    setAnchor({ thunk: node.thunk, at: viewport.camera.toCanvas(getHeaderCenter(node)) });
  };
  /** The node that was collapsed or expanded keeps its position on the screen. */
  const [anchor, setAnchor] = useState(/** @type {{ thunk: number, at: Point } | null} */ (null));

  const canvas = useCanvas();
  const { size } = canvas;
  const viewport = useViewport(canvas, {
    size: layout,
    maxScale: 2.5,
    getInitialCamera() {
      const fitScale = Math.min(
        (size.width - 2 * MARGIN_PX) / layout.width,
        (size.height - 2 * MARGIN_PX) / layout.height,
      );
      const scale = fitScale < MIN_FIT_SCALE ? PARTIAL_VIEW_SCALE : Math.min(fitScale, 1.1);
      const first = findNearest([...layout.nodes.values()], (node) => node.y);
      const half = Math.min(layout.width / 2, (size.width / 2 - MARGIN_PX) / scale);
      const x = clamp(first ? getCenter(first).x : 0, half, layout.width - half);
      return Camera.alignPoint({ x, y: 0 }, { x: size.width / 2, y: MARGIN_PX }, scale);
    },
    selected,
    selection: thunk,
    draw: (painter, camera, pointer) =>
      drawGraph(painter, program, layout, camera, {
        thunk,
        after,
        hovered: pointer ? findNodeAt(layout, pointer)?.thunk : undefined,
        matches: new Set(matches),
        costs: analysis?.thunks,
        workNs: analysis?.critical_path.work_ns ?? 0,
      }),
    onClick(point, camera) {
      const minimapTarget = hitTestMinimap(layout, camera, size, camera.toCanvas(point));
      if (minimapTarget)
        viewport.move(
          Camera.alignPoint(minimapTarget, getCenter({ x: 0, y: 0, ...size }), camera.scale),
        );
      else pushRoute(buildThunkSelection(findNodeAt(layout, point)?.thunk));
    },
    onDoubleClick: () => toggleNode(selected),
  });
  useLayoutEffect(() => {
    const node = anchor && layout.nodes.get(anchor.thunk);
    if (node)
      viewport.move(Camera.alignPoint(getHeaderCenter(node), anchor.at, viewport.camera.scale));
  }, [anchor]);

  const fitAll = () => viewport.fit({ x: 0, y: 0, ...layout }, 1.1);
  /** @param {number[]} thunks */
  const replaceCollapsed = (thunks) => {
    if (thunks.length > 0 && ancestors.length > 0) replaceRoute(buildThunkSelection(ancestors[0]));
    setCollapsed(thunks);
    viewport.resetCamera();
  };
  /** @param {Direction} direction */
  const moveSelection = (direction) => {
    const next = selected ? findNeighbor(layout, selected, direction) : layout.nodes.get(0);
    if (next) replaceRoute(buildThunkSelection(next.thunk));
  };
  const selectNextMatch = () =>
    pushRoute(buildThunkSelection(matches.find((id) => id > (thunk ?? -1)) ?? matches[0]));
  useKeys("Graph", [
    {
      keys: ["f"],
      description: "Fit the selection",
      run: () => (selected ? viewport.fit(selected, 1.1) : fitAll()),
    },
    { keys: ["0"], description: "Show everything", run: fitAll },
    createNeighborBinding("thunk", moveSelection),
    {
      keys: ["Enter"],
      description: "Fold or unfold; so does a double click",
      run: () => toggleNode(selected),
    },
    {
      keys: ["u"],
      description: "Select the thunk around it",
      run: () =>
        thunk !== undefined &&
        replaceRoute(buildThunkSelection(getParent(program, thunk) ?? thunk)),
    },
  ]);

  const hovered = viewport.pointer && findNodeAt(layout, viewport.camera.toWorld(viewport.pointer));
  const isOverHeader =
    viewport.pointer &&
    hovered &&
    viewport.camera.toWorld(viewport.pointer).y <= hovered.y + NODE_SIZE.height;
  const reasons = useMemo(
    () => [...new Set(layout.edges.map(({ edge }) => edge.reason))].sort(),
    [layout],
  );
  return html`
    <div class="toolbar">
      <${SearchBox} label="Find a thunk" text=${text} onTextChange=${setText} onSubmit=${selectNextMatch} />
      ${renderButton("Everything", fitAll, { title: "0" })}
      ${collapsible.length > 0 && [renderButton("Fold all", () => replaceCollapsed(collapsible)), renderButton("Unfold all", () => replaceCollapsed([]))]}
      <span class="note" role="status">
        ${text ? `${formatCount(matches.length)} found; Enter goes to the next` : `${formatCount(layout.nodes.size)} of ${formatPlural(program.thunks.length, "thunk")} shown`}
      </span>
    </div>
    <div class="canvas-container">
      <canvas
        aria-label="Thunk graph. Arrow keys select a thunk, and Enter folds it."
        ...${viewport.canvasProps}
      />
      ${viewport.pointer && hovered && isOverHeader && renderTooltip(viewport.pointer, size, renderThunkTooltip(program, hovered.thunk, analysis))}
    </div>
    <p class="legend footer">${reasons.map(renderEdgeLegend)}${renderSwatchLegend("underlined", "critical")}</p>
  `;
}

/**
 * @param {Api.ProgramInfo} program
 * @param {number} thunk
 * @param {Api.Analysis | undefined} analysis
 */
function renderThunkTooltip(program, thunk, analysis) {
  const { name, kind, operation } = program.thunks[thunk];
  const cost = analysis?.thunks[thunk];
  return html`
    <b>${name}</b>
    <span>${[...new Set([kind, operation])].join(" · ")}</span>
    ${
      cost &&
      html`
        <span>
          ${formatPlural(cost.executions, "execution")} in a run, ${formatDuration(cost.work_ns)} together
        </span>
      `
    }
    ${renderSourceLocation(program, thunk)}
  `;
}
