// Number formats. Those that traces/report/text/src/numbers.rs has too must give the same text, which
// tests/web/labels.test.js checks.

import { ABSENT, BYTE_UNITS, COUNT_UNITS, DURATION_UNITS, PLURAL_SUFFIXES } from "./labels.js";

const INTEGER_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/**
 * Wraps `format` so that a missing or non-finite value is displayed as {@link ABSENT}.
 * @param {(value: number) => string} format
 * @returns {(value: number | null | undefined) => string}
 */
const allowAbsent = (format) => (value) =>
  value == null || !Number.isFinite(value) ? ABSENT : format(value);

/**
 * As `toFixed`, but rounds an exact tie to even, as Rust does.
 * @param {number} value
 * @param {number} decimals
 */
function formatFixed(value, decimals) {
  const isTie = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  const quantum = 2 / 10 ** decimals;
  return (isTie ? Math.round(value / quantum) * quantum : value).toFixed(decimals);
}

/**
 * Three significant digits in the largest unit that fits; an integer in the smallest unit.
 * @param {number} value
 * @param {{ step: number, suffixes: string[] }} units
 */
function formatScaled(value, { step, suffixes }) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit + 1 < suffixes.length; unit++) value /= step;
  const magnitude = Math.abs(value);
  const decimals = unit === 0 || magnitude >= 99.95 ? 0 : magnitude >= 9.995 ? 1 : 2;
  return formatFixed(value, decimals) + suffixes[unit];
}

export const formatDuration = allowAbsent((ns) => formatScaled(ns, DURATION_UNITS));
export const formatBytes = allowAbsent((byteCount) => formatScaled(byteCount, BYTE_UNITS));
export const formatCount = allowAbsent((value) => INTEGER_FORMAT.format(value));

/** At most seven characters: `99,999`, `123k`, `1.23M`, `2e19`. */
export const formatShortCount = allowAbsent((value) => {
  if (value < 100_000) return formatCount(value);
  if (value < 999.5e12) return formatScaled(value, COUNT_UNITS);
  return value.toExponential(0).replace("+", "");
});

/** A mean of counts: `3`, `2.5`, `1,200`. */
export const formatMean = allowAbsent((value) =>
  value < 100 && Math.abs(value - Math.round(value)) >= 0.05
    ? formatFixed(value, 1)
    : formatCount(value),
);

/** A rate without its unit: `0.025`, `2.5`, `1,200`, `123k`. */
export const formatRate = allowAbsent((value) => {
  if (value >= 0.0005 && value < 0.095) return formatFixed(value, 3);
  return value < 100 ? formatMean(value) : formatShortCount(Math.trunc(value));
});

/** Formats a fraction from 0 to 1. Only exactly 0 is `0%`, and only exactly 1 is `100%`. */
export const formatPercent = allowAbsent((fraction) => {
  if (fraction > 0 && fraction < 0.005) return "<1%";
  if (fraction >= 0.995 && fraction < 1) return ">99%";
  return `${formatFixed(fraction * 100, 0)}%`;
});

/**
 * `1 thunk`, `2.5 copies`, `3 branches`.
 * @param {number} value
 * @param {string} noun
 */
export function formatPlural(value, noun) {
  const number = formatMean(value);
  const rule = PLURAL_SUFFIXES.find(([suffix]) => noun.endsWith(suffix));
  if (!rule || number === "1") return `${number} ${noun}`;
  return `${number} ${noun.slice(0, noun.length - rule[0].length)}${rule[1]}`;
}

/**
 * Formats a timestamp with enough digits to distinguish it from one `resolution` away.
 * @param {number} ns
 * @param {number} [resolution]
 */
export function formatTimestamp(ns, resolution = 1) {
  const size = Math.max(Math.abs(ns), resolution);
  const power = Math.min(3, Math.max(0, Math.floor(Math.log10(size) / 3)));
  const decimals = Math.min(
    3 * power,
    Math.max(0, Math.ceil(3 * power - Math.log10(resolution) - 1e-9)),
  );
  const digits = (ns / 1000 ** power).toFixed(decimals).replace(/(?<=\.(?:\d{3})+)(?=\d\d)/g, " ");
  return digits + DURATION_UNITS.suffixes[power];
}

/**
 * Replaces hyphens with spaces: `queue-starved` becomes `queue starved`.
 * @param {string} name
 */
export const formatKebabCase = (name) => name.replaceAll("-", " ");

/** @param {Api.Slice} slice */
export const formatSlice = ({ size, offset, allocation }) =>
  `${formatBytes(size)} at ${formatCount(offset)} in allocation ${allocation}`;
