// Rasterizes a row of boxes into one scanline, which is scaled to the row's height. A row can have
// thousands of boxes, and a `fillRect` for each is many times slower.

/** @import { Painter } from "../../lib/canvas.js" */

/** @type {Map<string, number>} */
const pixelCache = new Map();

/**
 * Converts a `#rrggbb` color to a pixel value with zero alpha.
 * @param {string} hex
 */
function parseColor(hex) {
  let pixel = pixelCache.get(hex);
  if (pixel === undefined) {
    const [red, green, blue] = [1, 3, 5].map((offset) =>
      parseInt(hex.slice(offset, offset + 2), 16),
    );
    pixelCache.set(hex, (pixel = red | (green << 8) | (blue << 16)));
  }
  return pixel;
}

/** @type {OffscreenCanvas | undefined} */
let scratchCanvas;

/** Horizontal bands across the canvas, each stored as one scanline of an image. */
export class ScanlineBuffer {
  /**
   * @param {Painter} painter
   * @param {number} capacity the maximum number of scanlines
   */
  constructor(painter, capacity) {
    this.pen = painter;
    this.density = devicePixelRatio;
    this.width = Math.round(painter.width * this.density);
    this.image = new ImageData(this.width, Math.max(1, capacity));
    this.pixels = new Int32Array(this.image.data.buffer);
    /** @type {{ y: number, height: number, from: number, to: number }[]} */
    this.scanlines = [];
  }

  /**
   * Adds a scanline, which is drawn over the earlier ones, and returns its index.
   * @param {number} y
   * @param {number} height
   */
  add(y, height) {
    return this.scanlines.push({ y, height, from: this.width, to: 0 }) - 1;
  }

  /**
   * Fills a range of a scanline, at least one pixel wide.
   * @param {number} index
   * @param {string} color
   * @param {number} opacity
   * @param {number} x
   * @param {number} width
   */
  fill(index, color, opacity, x, width) {
    const scanline = this.scanlines[index];
    const left = Math.round(x * this.density);
    const from = Math.max(0, left);
    const to = Math.min(this.width, Math.max(left + 1, Math.round((x + width) * this.density)));
    const pixel = parseColor(this.pen.getColor(color)) | (Math.round(opacity * 255) << 24);
    const line = index * this.width;
    for (let offset = line + from; offset < line + to; offset++) this.pixels[offset] = pixel;
    scanline.from = Math.min(scanline.from, from);
    scanline.to = Math.max(scanline.to, to);
  }

  draw() {
    const { width, height } = this.image;
    if (scratchCanvas?.width !== width || scratchCanvas.height !== height)
      scratchCanvas = new OffscreenCanvas(width, height);
    scratchCanvas.getContext("2d")?.putImageData(this.image, 0, 0);
    const { context } = this.pen;
    context.imageSmoothingEnabled = false;
    for (const [line, { y, height, from, to }] of this.scanlines.entries()) {
      if (from >= to) continue;
      const [x, length] = [from / this.density, (to - from) / this.density];
      context.drawImage(scratchCanvas, from, line, to - from, 1, x, y, length, height);
    }
  }
}
