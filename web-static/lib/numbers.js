/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/**
 * Unlike `Math.max(...values)`, takes any number of values.
 * @param {(number | null)[]} values
 * @param {number} [bound]
 */
export const findMax = (values, bound = 0) =>
  values.reduce((/** @type {number} */ best, value) => Math.max(best, value ?? best), bound);

/**
 * The entry that minimizes `distance`.
 * @template T
 * @param {T[]} entries
 * @param {(entry: T) => number} distance
 * @returns {T | undefined}
 */
export function findNearest(entries, distance) {
  let [best, bound] = [/** @type {T | undefined} */ (undefined), Infinity];
  for (const entry of entries) {
    const entryDistance = distance(entry);
    if (entryDistance < bound) [best, bound] = [entry, entryDistance];
  }
  return best;
}
