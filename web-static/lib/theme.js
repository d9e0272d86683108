// Light or dark: the user's choice, else the system's.

import { Observable } from "./observable.js";

const STORAGE_KEY = "theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** The theme's custom properties by name, for drawing on a canvas. Replaced when the theme changes. */
export const palette = new Observable(/** @type {(name: string) => string} */ (() => ""));

export function applyTheme() {
  const root = document.documentElement;
  root.dataset.theme =
    localStorage.getItem(STORAGE_KEY) ?? (systemIsDark.matches ? "dark" : "light");
  const style = getComputedStyle(root);
  /** @type {Record<string, string>} */
  const cache = {};
  palette.set((name) => (cache[name] ??= style.getPropertyValue(`--${name}`)));
}

export function toggleTheme() {
  localStorage.setItem(
    STORAGE_KEY,
    document.documentElement.dataset.theme === "dark" ? "light" : "dark",
  );
  applyTheme();
}

systemIsDark.addEventListener("change", applyTheme);
// Redraw the canvases after a font has loaded.
document.fonts.addEventListener("loadingdone", applyTheme);
