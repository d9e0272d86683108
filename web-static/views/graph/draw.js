// Draws the visible part of the graph, with less detail at smaller scales.

import {
  fillBox,
  strokeBox,
  boxesOverlap,
  strokeLine,
  getTextWidth,
  drawText,
} from "../../lib/canvas.js";
import { formatCount, formatPercent } from "../../lib/format.js";
import { FAMILY_BY_KIND, getFrame, getLastDescendant, formatLocation } from "../../lib/program.js";
import { CAPTION_PX, NODE_SIZE } from "./layout.js";
import { drawMinimap } from "./minimap.js";

/** @import { Box, Painter } from "../../lib/canvas.js" */
/** @import { Camera } from "../../components/viewport.js" */
/** @import { GraphEdge, GraphLayout, GraphNode } from "./layout.js" */

/**
 * @typedef {object} Highlights
 * @property {number | undefined} thunk
 * @property {number | undefined} after
 * @property {number | undefined} hovered
 * @property {Set<number>} matches
 * @property {Api.ThunkAnalysis[] | undefined} costs
 * @property {number} workNs of a whole run
 */

/** Below this scale text is illegible, so nodes are plain blocks and edges are straight lines. */
const MIN_READABLE_SCALE = 0.4;

/**
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {GraphLayout} layout
 * @param {Camera} camera
 * @param {Highlights} highlights
 */
export function drawGraph(painter, program, layout, camera, highlights) {
  const { context } = painter;
  const view = camera.getVisibleBox(painter);
  const nodes = [...layout.nodes.values()].filter((node) => boxesOverlap(node, view));
  const edges = layout.edges.filter(({ bounds }) => boxesOverlap(bounds, view));
  const pixel = 1 / camera.scale;
  const readable = camera.scale >= MIN_READABLE_SCALE;
  context.save();
  context.scale(camera.scale, camera.scale);
  context.translate(-view.x, -view.y);

  for (const node of nodes.filter(({ open }) => open)) {
    fillBox(painter, "container", node);
    strokeBox(painter, "strong-line", node, pixel);
  }
  for (const box of readable ? layout.compartments.filter((box) => boxesOverlap(box, view)) : []) {
    fillBox(painter, "strong-line", { ...box, width: pixel });
    drawText(painter, "muted", box.caption, { x: box.x + 14, y: box.y + CAPTION_PX / 2 + 2 });
  }

  /** @param {GraphEdge} line */
  const isSelected = ({ edge, to }) =>
    highlights.after === undefined
      ? to === highlights.thunk || edge.from === highlights.thunk
      : to === highlights.thunk && edge.from === highlights.after;
  context.globalAlpha = readable ? 1 : 0.6;
  drawEdges(
    painter,
    edges.filter((line) => !isSelected(line)),
    readable ? 1.2 : pixel,
    readable,
  );
  context.globalAlpha = 1;
  drawEdges(painter, edges.filter(isSelected), Math.max(2.6, 2 * pixel), readable);

  for (const node of nodes) {
    const header = { ...node, height: NODE_SIZE.height };
    if (readable) drawNode(painter, program, header, view, highlights);
    else
      fillBox(painter, FAMILY_BY_KIND[program.thunks[node.thunk].kind], {
        ...header,
        height: Math.max(header.height, pixel),
      });
    const outlineColor = getOutlineColor(node.thunk, highlights);
    const outlineWidth = Math.max(2, 2 * pixel);
    if (outlineColor)
      strokeBox(
        painter,
        outlineColor,
        {
          x: node.x - outlineWidth,
          y: node.y - outlineWidth,
          width: node.width + 2 * outlineWidth,
          height: node.height + 2 * outlineWidth,
        },
        outlineWidth,
      );
  }
  context.restore();
  drawMinimap(painter, layout, camera);
}

/**
 * @param {number} id
 * @param {Highlights} emphasis
 */
function getOutlineColor(id, { thunk, after, matches, hovered }) {
  if (id === thunk || id === after) return "accent";
  if (matches.has(id)) return "warning";
  return id === hovered ? "strong-line" : null;
}

/**
 * @param {Painter} painter
 * @param {GraphEdge[]} edges
 * @param {number} thickness
 * @param {boolean} readable
 */
function drawEdges(painter, edges, thickness, readable) {
  for (const reason of /** @type {const} */ (["data", "token", "communicator", "reuse"])) {
    const [lines, arrowheads] = [new Path2D(), new Path2D()];
    for (const { points } of edges.filter(({ edge }) => edge.reason === reason)) {
      lines.moveTo(points[0].x, points[0].y);
      points.slice(1).forEach(({ x, y }, index) => {
        const from = points[index];
        const middle = (from.y + y) / 2 - 3;
        if (readable && from.x !== x) lines.bezierCurveTo(from.x, middle, x, middle, x, y - 4);
        else lines.lineTo(x, y);
      });
      if (!readable) continue;
      const { x, y } = points[points.length - 1];
      arrowheads.addPath(new Path2D(`M${x} ${y}l-3.5 -6h7z`));
    }
    strokeLine(painter, reason, lines, thickness, readable);
    painter.context.fillStyle = painter.getColor(`edge-${reason}`);
    painter.context.fill(arrowheads);
  }
}

/**
 * @param {Painter} painter
 * @param {Api.ProgramInfo} program
 * @param {GraphNode} header
 * @param {Box} view
 * @param {Highlights} emphasis
 */
function drawNode(painter, program, header, view, { costs, workNs }) {
  const { name, kind, operation, children } = program.thunks[header.thunk];
  const cost = costs?.[header.thunk];
  fillBox(painter, `${FAMILY_BY_KIND[kind]}-tint`, header);
  strokeBox(painter, `${FAMILY_BY_KIND[kind]}-fill`, header);
  fillBox(painter, FAMILY_BY_KIND[kind], { ...header, width: 3 });
  if (cost?.on_critical_path)
    fillBox(painter, "critical", { ...header, y: header.y + header.height - 2, height: 2 });

  // The name of a wide loop stays in view.
  const x = Math.min(Math.max(header.x, view.x), header.x + header.width - NODE_SIZE.width) + 9;
  const availableWidth = NODE_SIZE.width - 15;
  const share =
    cost && workNs > 0 && cost.work_ns / workNs >= 0.005
      ? formatPercent(Math.min(1, cost.work_ns / workNs))
      : "";
  const nested = children.length > 0;
  drawText(
    painter,
    "text",
    nested ? `${header.open ? "−" : "+"} ${name}` : name,
    { x, y: header.y + 12 },
    availableWidth,
  );
  const description =
    nested && !header.open
      ? `${formatCount(getLastDescendant(program, header.thunk) - header.thunk)} in`
      : operation;
  const subtitle = [formatLocation(getFrame(program, header.thunk)), description]
    .filter(Boolean)
    .join(" ");
  drawText(
    painter,
    "muted",
    subtitle,
    { x, y: header.y + 26 },
    availableWidth - (share ? getTextWidth(share) + 6 : 0),
  );
  drawText(painter, "text", share, {
    x: x + availableWidth - getTextWidth(share),
    y: header.y + 26,
  });
}
