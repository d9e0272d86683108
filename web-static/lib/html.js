// Preact with tagged templates. Interpolated values become text, never markup.
// White space at a line break is dropped, so a sentence stays on one line.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { createContext, h, render } from "../vendor/preact.js";
export {
  useContext,
  useEffect,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "../vendor/preact-hooks.js";

/** @typedef {import("../vendor/preact.js").ComponentChildren} Content */

/** @type {(strings: TemplateStringsArray, ...values: unknown[]) => Content} */
export const html = htm.bind(h);
