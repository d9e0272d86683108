// Views that are loaded after the first render.

import { reportError } from "../lib/api.js";
import { Observable, useObservable } from "../lib/observable.js";
import { html, useLayoutEffect } from "../lib/html.js";
import { renderLoading } from "../components/common.js";

/** @typedef {() => import("../lib/html.js").Content} View */

const PRELOAD_DELAY_MS = 1500;

/**
 * Loads a view when it is opened, or preloads it soon after startup in case the server exits.
 * @param {() => Promise<View>} load
 * @returns {View}
 */
export function createLazyView(load) {
  const loaded = new Observable(/** @type {View} */ (renderLoading));
  const startLoading = () => void load().then((view) => loaded.set(view), reportError);
  setTimeout(startLoading, PRELOAD_DELAY_MS);
  return function LazyView() {
    useLayoutEffect(startLoading, []);
    return html`<${useObservable(loaded)} />`;
  };
}
