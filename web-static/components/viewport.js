// A canvas that pans and zooms, for the graph and the memory map.

import { getCenter, containsPoint, useDrawing, useSize } from "../lib/canvas.js";
import { useLatest } from "../lib/observable.js";
import { useLayoutEffect, useRef, useState } from "../lib/html.js";
import { useNavigation } from "../lib/navigation.js";
import { clamp } from "../lib/numbers.js";

/** @import { Box, Painter, Point, Size } from "../lib/canvas.js" */

/** The margin around a selection that is scrolled into view. */
const MARGIN_PX = 140;

/** Maps world coordinates to canvas coordinates: `origin` is the world point at the top left. */
export class Camera {
  /**
   * @param {Point} origin
   * @param {number} scale
   */
  constructor(origin, scale) {
    this.origin = origin;
    this.scale = scale;
  }

  /**
   * @param {Point} point in world coordinates
   * @param {Point} canvasPoint the canvas position that `point` maps to
   * @param {number} scale
   */
  static alignPoint(point, canvasPoint, scale) {
    return new Camera(
      { x: point.x - canvasPoint.x / scale, y: point.y - canvasPoint.y / scale },
      scale,
    );
  }

  /** @param {Point} point */
  toCanvas({ x, y }) {
    return { x: (x - this.origin.x) * this.scale, y: (y - this.origin.y) * this.scale };
  }

  /** @param {Box} box */
  boxToCanvas(box) {
    return {
      ...this.toCanvas(box),
      width: box.width * this.scale,
      height: box.height * this.scale,
    };
  }

  /** @param {Point} point */
  toWorld({ x, y }) {
    return { x: this.origin.x + x / this.scale, y: this.origin.y + y / this.scale };
  }

  /** @param {Size} size of the canvas */
  getVisibleBox({ width, height }) {
    return { ...this.origin, width: width / this.scale, height: height / this.scale };
  }
}

/** A ref for a canvas element, and its size, which the content's layout may depend on. */
export function useCanvas() {
  const ref = useRef(/** @type {HTMLCanvasElement | null} */ (null));
  return { ref, size: useSize(ref) };
}

/**
 * @typedef {object} ViewportContent
 * @property {Size} size
 * @property {number} maxScale
 * @property {() => Camera} getInitialCamera the camera until the user moves it
 * @property {Box | undefined} selected is scrolled into view when `selection` changes
 * @property {unknown} selection
 * @property {(painter: Painter, camera: Camera, pointer: Point | null) => void} draw
 * @property {(point: Point, camera: Camera) => void} onClick
 * @property {() => void} onDoubleClick
 */

/**
 * @param {ReturnType<typeof useCanvas>} surface
 * @param {ViewportContent} content
 */
export function useViewport({ ref, size }, content) {
  const [userCamera, setUserCamera] = useState(/** @type {Camera | null} */ (null));
  const camera = userCamera ?? content.getInitialCamera();
  // Several moves may occur between two renders.
  const current = useLatest(camera);
  const canvasCenter = getCenter({ x: 0, y: 0, ...size });
  /** @param {Size} box */
  const getFitScale = (box) => Math.min(size.width / box.width, size.height / box.height);

  /** @param {Camera} to */
  const move = (to) => {
    // Clamp the canvas's center to the content, so that the content stays visible.
    const { x, y } = to.toWorld(canvasCenter);
    const clamped = { x: clamp(x, 0, content.size.width), y: clamp(y, 0, content.size.height) };
    setUserCamera((current.current = Camera.alignPoint(clamped, canvasCenter, to.scale)));
  };

  const { pointer, handlers } = useNavigation(size, {
    pan: (x, y) => move(new Camera(current.current.toWorld({ x, y }), current.current.scale)),
    zoom(factor, canvasPoint) {
      const scale = clamp(
        current.current.scale * factor,
        Math.min(1, getFitScale(content.size) * 0.9),
        content.maxScale,
      );
      move(Camera.alignPoint(current.current.toWorld(canvasPoint), canvasPoint, scale));
    },
    onClick(canvasPoint) {
      // Fix the camera, so that the content does not move when the inspector opens.
      setUserCamera(camera);
      content.onClick(camera.toWorld(canvasPoint), camera);
    },
    onDoubleClick: content.onDoubleClick,
  });

  useLayoutEffect(() => {
    if (!content.selected || size.width === 0) return;
    const visibleBox = camera.getVisibleBox(size);
    const { x, y, width, height } = content.selected;
    const margin = MARGIN_PX / camera.scale;
    /**
     * The nearest origin on one axis that shows the selection, or fills the view with it.
     * @param {number} origin
     * @param {number} first the origin at which the selection's start is just visible
     * @param {number} last the origin at which its end is just visible
     */
    const clampOrigin = (origin, first, last) =>
      clamp(origin, Math.min(first, last), Math.max(first, last));
    const origin = {
      x: clampOrigin(visibleBox.x, x - margin, x + width + margin - visibleBox.width),
      y: clampOrigin(visibleBox.y, y - margin, y + height + margin - visibleBox.height),
    };
    if (!containsPoint(visibleBox, getCenter(content.selected)))
      move(new Camera(origin, camera.scale));
  }, [content.selection, size.width]);

  useDrawing(ref, size, (painter) =>
    content.draw(painter, camera, pointer && camera.toWorld(pointer)),
  );

  return {
    camera,
    pointer,
    move,
    canvasProps: { ref, role: "application", tabindex: 0, ...handlers },
    resetCamera: () => setUserCamera(null),
    /**
     * @param {Box} box
     * @param {number} maxScale
     */
    fit: (box, maxScale) =>
      move(
        Camera.alignPoint(
          getCenter(box),
          canvasCenter,
          Math.min(maxScale, getFitScale(box) * 0.92),
        ),
      ),
  };
}
