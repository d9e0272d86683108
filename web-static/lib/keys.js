// Key bindings as data, so that the help lists exactly the active ones.

import { useLatest } from "./observable.js";
import { useLayoutEffect } from "./html.js";

/**
 * @typedef {object} Binding
 * @property {string[]} keys as in `KeyboardEvent.key`
 * @property {string} description
 * @property {(index: number, event: KeyboardEvent) => unknown} [run] takes the index into `keys`;
 *   absent for a gesture that the help only mentions
 */

/** @typedef {{ isHorizontal: boolean, step: 1 | -1 }} Direction */

/**
 * @param {string} noun
 * @param {(direction: Direction) => void} move
 * @returns {Binding}
 */
export const createNeighborBinding = (noun, move) => ({
  keys: ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "h", "l", "k", "j"],
  description: `Select a neighbouring ${noun}`,
  run: (index) => move({ isHorizontal: index % 4 < 2, step: index % 2 ? 1 : -1 }),
});

/** @type {{ title: string, bindings: { current: Binding[] } }[]} */
const sections = [];

/** The bindings by section. A later binding shadows an earlier one, so a view overrides the shell. */
export function getActiveSections() {
  const boundKeys = new Set();
  return sections
    .map(({ title, bindings }) => {
      const unshadowed = bindings.current.filter(
        ({ keys }) => !keys.some((key) => boundKeys.has(key)),
      );
      for (const key of unshadowed.flatMap(({ keys }) => keys)) boundKeys.add(key);
      return { title, bindings: unshadowed };
    })
    .filter(({ bindings }) => bindings.length > 0);
}

/**
 * Binds keys while the component is mounted.
 * @param {string} title its heading in the help
 * @param {Binding[]} bindings
 */
export function useKeys(title, bindings) {
  const latest = useLatest(bindings);
  useLayoutEffect(() => {
    const section = { title, bindings: latest };
    sections.unshift(section);
    return () => void sections.splice(sections.indexOf(section), 1);
  }, [title]);
}

/**
 * Whether the focused control handles the key itself.
 * @param {KeyboardEvent} event
 */
function belongsToControl({ target, key }) {
  if (!(target instanceof Element)) return false;
  if (target.closest("dialog") || target.matches("input:not([type=range], [type=checkbox])"))
    return true;
  if (target.matches("select, [type=range]")) return /^(Arrow|Page|Home|End|Enter| )/.test(key);
  if (target.matches("button, summary, input")) return key === "Enter" || key === " ";
  return target.matches("a") && key === "Enter";
}

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (belongsToControl(event)) {
      if (event.key === "Escape" && event.target instanceof HTMLInputElement) event.target.blur();
      return;
    }
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const bindings = getActiveSections().flatMap((section) => section.bindings);
    const binding = bindings.find(({ keys, run }) => run && keys.includes(key));
    if (!binding) return;
    event.preventDefault();
    binding.run?.(binding.keys.indexOf(key), event);
  });
  // Blur a clicked control, so that it neither captures Space nor shows a focus ring at the next key.
  addEventListener("click", ({ target, detail }) => {
    const control = target instanceof Element && target.closest("button, summary, canvas");
    if (detail > 0 && control instanceof HTMLElement) control.blur();
  });
}
