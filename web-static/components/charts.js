// Small SVG charts, one unit wide for each entry of a series and scaled to their container.

import { formatCount, formatDuration, formatTimestamp } from "../lib/format.js";
import { html } from "../lib/html.js";
import { showTimeRange } from "../lib/view-time.js";
import { clamp, findMax } from "../lib/numbers.js";

/** Keeps small non-zero values visible beside large ones. */
const MIN_BAR_HEIGHT = 0.06;
const MIN_DEPTH_SCALE = 4;

/**
 * The SVG path of a column for each of `values`, in a box one unit high with y pointing down.
 * @param {(number | null)[]} values
 * @param {number} axisMax
 */
function buildColumnPath(values, axisMax) {
  let [path, level] = ["M0 1", 1];
  values.forEach((value, x) => {
    const height = value ? clamp(value / axisMax, MIN_BAR_HEIGHT, 1) : 0;
    const y = Number((1 - height).toFixed(2));
    if (y !== level) path += `H${x}V${y}`;
    level = y;
  });
  return `${path}H${values.length}V1z`;
}

/**
 * Overlaid series over a window, the last on top. A click opens that time in the timeline.
 * @param {{ window: Api.TimeWindow, series: (number | null)[][], axisMax: number, label: string, class: string }} chart
 */
export function renderAreaChart({ window, series, axisMax, label, class: classes }) {
  /** @param {MouseEvent & { currentTarget: Element }} event */
  const onClick = (event) => {
    event.stopPropagation();
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const length = window.end_ns - window.start_ns;
    const timestampNs = window.start_ns + (length * (event.clientX - left)) / width;
    showTimeRange(timestampNs - length / 100, timestampNs + length / 100);
  };
  return html`
    <svg
      class="areas ${classes}"
      viewBox="0 0 ${Math.max(1, series[0].length)} 1"
      preserveAspectRatio="none"
      role="img"
      aria-label=${label}
      onClick=${onClick}
    >
      ${series.map((values) => html`<path d=${buildColumnPath(values, axisMax)} />`)}
    </svg>
  `;
}

/** @param {Api.TimeWindow} window */
export function renderTimeAxis({ start_ns, end_ns }) {
  const resolution = Math.max(1, (end_ns - start_ns) / 50);
  return html`
    <span class="axis">
      <span>${formatTimestamp(start_ns, resolution)}</span>
      <span>${formatTimestamp(end_ns, resolution)}</span>
    </span>
  `;
}

/**
 * A queue's depth: dark up to the minimum in each column, light up to the maximum.
 * @param {Api.QueueView} queue
 * @param {Api.TimeWindow} window
 */
export function renderDepthChart({ name, series, capacity }, window) {
  // A queue that holds one transfer must not look full.
  const maxValue = findMax(series.max, Math.min(MIN_DEPTH_SCALE, capacity ?? Infinity));
  // A capacity far above the depth would flatten the chart.
  const axisMax =
    capacity !== null && capacity <= maxValue * 2 ? Math.max(capacity, maxValue) : maxValue;
  return html`
    <div class="depth-chart">
      <span class="scale">
        <span>${formatCount(axisMax)}</span>
        <span>0</span>
      </span>
      ${renderAreaChart({ window, series: [series.max, series.min], axisMax, label: `Depth of ${name} over time`, class: "queue" })}
    </div>
  `;
}

/**
 * Durations on a logarithmic axis.
 * @param {Api.HistogramBucket[]} buckets
 */
export function renderHistogram(buckets) {
  if (buckets.length === 0) return null;
  /** @param {number} ns */
  const toLogScale = (ns) => Math.log(Math.max(ns, 1));
  const [shortest, longest] = [buckets[0].from_ns, buckets[buckets.length - 1].to_ns];
  const [left, width] = [
    toLogScale(shortest),
    Math.max(toLogScale(longest) - toLogScale(shortest), 0.01),
  ];
  const maxValue = findMax(buckets.map((bucket) => bucket.count));
  const bars = buckets.map((bucket) => {
    const height = Math.max(MIN_BAR_HEIGHT, bucket.count / maxValue);
    const barWidth = Math.max(
      width / 150,
      (toLogScale(bucket.to_ns) - toLogScale(bucket.from_ns)) * 0.88,
    );
    return html`
      <rect
        x=${Math.min(toLogScale(bucket.from_ns) - left, width - barWidth)}
        y=${1 - height}
        width=${barWidth}
        height=${height}
      >
        <title>
          ${formatCount(bucket.count)} from ${formatDuration(bucket.from_ns)} to ${formatDuration(bucket.to_ns)}
        </title>
      </rect>
    `;
  });
  return html`
    <svg
      class="histogram"
      viewBox="0 0 ${width} 1"
      preserveAspectRatio="none"
      role="img"
      aria-label="Histogram of durations"
    >
      ${bars}
    </svg>
    <span class="axis">
      ${[shortest, Math.sqrt(shortest * longest), longest].map(
        (ns) => html`<span>${formatDuration(ns)}</span>`,
      )}
    </span>
  `;
}
