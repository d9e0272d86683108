// Panning and zooming a canvas with the pointer, the wheel, and W, A, S and D.

import { useLatest } from "./observable.js";
import { useRef, useState } from "./html.js";
import { useKeys } from "./keys.js";

/** @import { Point, Size } from "./canvas.js" */

/**
 * @typedef {object} Navigator
 * @property {(dx: number, dy: number) => void} pan moves the view by that many pixels
 * @property {(factor: number, point: Point) => void} zoom a `factor` above one zooms in
 * @property {(point: Point) => void} onClick receives the canvas position
 * @property {() => unknown} onDoubleClick follows the `onClick` of the first click
 * @property {(from: Point, to: Point) => void} [onRangeDrag] a drag with Shift
 */

/** A press that moves less than this is a click. */
const DRAG_PX = 4;
const ZOOM_STEP = 1.4;
const PAN_STEP = 0.1;
/** A key press moves one step at once. After this delay, it continues at one step per this interval. */
const STEP_MS = 130;

/**
 * Calls `move` with one step, then on each frame until the key is released.
 * @param {KeyboardEvent} press
 * @param {(steps: number) => void} move
 */
function animateWhilePressed(press, move) {
  if (press.repeat) return;
  move(1);
  const activePress = new AbortController();
  addEventListener("keyup", ({ code }) => code === press.code && activePress.abort(), {
    signal: activePress.signal,
  });
  addEventListener("blur", () => activePress.abort(), { signal: activePress.signal });
  let last = performance.now() + STEP_MS;
  requestAnimationFrame(function frame(now) {
    if (activePress.signal.aborted) return;
    if (now > last) move(Math.min(1, (now - last) / STEP_MS));
    last = Math.max(last, now);
    requestAnimationFrame(frame);
  });
}

/** @param {MouseEvent} event */
const getEventPoint = (event) => ({ x: event.offsetX, y: event.offsetY });

/**
 * @param {Size} size
 * @param {Navigator} navigator
 * @returns the pointer's position (null during a drag), and the canvas's event handlers
 */
export function useNavigation(size, navigator) {
  const [pointer, setPointer] = useState(/** @type {Point | null} */ (null));
  const latest = useLatest({
    ...navigator,
    focus: pointer ?? { x: size.width / 2, y: size.height / 2 },
  });
  const press = useRef(/** @type {{ from: Point, last: Point, dragged: boolean } | null} */ (null));

  useKeys("Moving about", [
    {
      keys: ["w", "s"],
      description: "Zoom in and out at the pointer",
      run: (out, event) =>
        animateWhilePressed(event, (steps) =>
          latest.current.zoom(ZOOM_STEP ** (out ? -steps : steps), latest.current.focus),
        ),
    },
    {
      keys: ["a", "d"],
      description: "Pan left and right",
      run: (right, event) =>
        animateWhilePressed(event, (steps) =>
          latest.current.pan((right ? steps : -steps) * PAN_STEP * size.width, 0),
        ),
    },
    {
      keys: ["PageUp", "PageDown"],
      description: "Scroll",
      run: (down) => navigator.pan(0, (down ? 0.7 : -0.7) * size.height),
    },
    { keys: ["Ctrl+wheel"], description: "Zoom" },
    { keys: ["drag"], description: "Pan" },
  ]);

  const handlers = {
    /** @param {PointerEvent & { currentTarget: Element }} event */
    onPointerDown(event) {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      press.current = { from: getEventPoint(event), last: getEventPoint(event), dragged: false };
    },
    /** @param {PointerEvent} event */
    onPointerMove(event) {
      const [point, activePress] = [getEventPoint(event), event.buttons ? press.current : null];
      if (activePress)
        activePress.dragged ||=
          Math.hypot(point.x - activePress.from.x, point.y - activePress.from.y) > DRAG_PX;
      setPointer(activePress?.dragged ? null : point);
      if (!activePress?.dragged) return;
      if (event.shiftKey && navigator.onRangeDrag) navigator.onRangeDrag(activePress.from, point);
      else navigator.pan(activePress.last.x - point.x, activePress.last.y - point.y);
      activePress.last = point;
    },
    /** @param {MouseEvent} event */
    onClick(event) {
      // The first click may have opened the inspector and moved the content under the pointer.
      if (event.detail > 1) navigator.onDoubleClick();
      else if (!press.current?.dragged) navigator.onClick(getEventPoint(event));
      press.current = null;
    },

    onPointerLeave: () => setPointer(null),

    /** @param {WheelEvent} event */
    onWheel(event) {
      event.preventDefault();
      if (event.ctrlKey || event.metaKey) {
        // A pinch produces many small deltas, and a mouse wheel a few large ones.
        navigator.zoom(
          Math.exp((-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY), 35)) / 100),
          getEventPoint(event),
        );
      } else if (event.shiftKey) navigator.pan(event.deltaX || event.deltaY, 0);
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) navigator.pan(event.deltaX, 0);
      else navigator.pan(0, event.deltaY);
    },
  };
  return { pointer, handlers };
}
