import { useLayoutEffect, useRef, useState } from "./html.js";

/**
 * A value that notifies its listeners when it changes.
 * @template T
 */
export class Observable {
  /** @type {Set<() => void>} */
  #listeners = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    if (value === this.value) return;
    this.value = value;
    for (const listener of [...this.#listeners]) listener();
  }

  /**
   * @param {() => void} listener
   * @returns {() => void} unsubscribes `listener`
   */
  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

/**
 * Applies `selector` to an observable's value. The component rerenders only when the result changes.
 * @template T, Selected
 * @param {Observable<T>} observable
 * @param {(value: T) => Selected} selector
 * @returns {Selected}
 */
export function useSelector(observable, selector) {
  const [, rerender] = useState({});
  const rendered = useLatest({ selected: selector(observable.value), selector });
  useLayoutEffect(() => {
    const rerenderIfChanged = () => {
      if (rendered.current.selector(observable.value) !== rendered.current.selected) rerender({});
    };
    rerenderIfChanged();
    return observable.subscribe(rerenderIfChanged);
  }, [observable]);
  return rendered.current.selected;
}

/**
 * @template T
 * @param {Observable<T>} observable
 */
export const useObservable = (observable) => useSelector(observable, (value) => value);

/**
 * A ref to `value` as of the latest render, for listeners that are attached once.
 * @template T
 * @param {T} value
 */
export function useLatest(value) {
  const latest = useRef(value);
  latest.current = value;
  return latest;
}
