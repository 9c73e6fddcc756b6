// Which part of the scene the canvas shows. (x, y) is the scene's point in the middle of the canvas.

const MOST_ZOOM = 3;
const READABLE_ZOOM = 0.75;
const MARGIN = 28;

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

export class Camera {
  x = 0;
  y = 0;
  zoom = 1;
  width = 0;
  height = 0;
  scene = null;

  get view() {
    const [w, h] = [this.width / this.zoom, this.height / this.zoom];
    return { x: this.x - w / 2, y: this.y - h / 2, w, h };
  }

  toScene(px, py) {
    return [this.x + (px - this.width / 2) / this.zoom, this.y + (py - this.height / 2) / this.zoom];
  }

  toScreen(x, y) {
    return [(x - this.x) * this.zoom + this.width / 2, (y - this.y) * this.zoom + this.height / 2];
  }

  /** The middle of the canvas stays over the drawing, so it cannot be lost. Returns whether anything moved. */
  moveTo(x, y) {
    const before = [this.x, this.y];
    this.x = clamp(x, 0, this.scene.width);
    this.y = clamp(y, 0, this.scene.height);
    return this.x !== before[0] || this.y !== before[1];
  }

  panBy(dx, dy) {
    return this.moveTo(this.x + dx / this.zoom, this.y + dy / this.zoom);
  }

  /** Put a point of the scene at a point of the canvas. */
  pin(x, y, px, py) {
    this.moveTo(x - (px - this.width / 2) / this.zoom, y - (py - this.height / 2) / this.zoom);
  }

  zoomBy(factor, px = this.width / 2, py = this.height / 2) {
    const [x, y] = this.toScene(px, py);
    this.zoom = clamp(this.zoom * factor, Math.min(this.zoomFor(this.whole) / 2, 0.25), MOST_ZOOM);
    this.pin(x, y, px, py);
  }

  get whole() {
    return { x: 0, y: 0, w: this.scene.width, h: this.scene.height };
  }

  zoomFor({ w, h }) {
    const room = (length) => Math.max(length - 2 * MARGIN, length / 2, 1);
    return Math.min(room(this.width - 2 * MARGIN) / w, room(this.height) / h, 1);
  }

  fit(rect = this.whole) {
    this.zoom = this.zoomFor(rect);
    this.moveTo(rect.x + rect.w / 2, rect.y + rect.h / 2);
  }

  /** All of a small model; the top of a large one, at a size that can be read. */
  start() {
    if (!this.scene.count || this.zoomFor(this.whole) >= READABLE_ZOOM) return this.fit();
    const top = this.scene.bounds(this.scene.boxesIn({ ...this.whole, h: this.height }));
    this.zoom = clamp(this.zoomFor({ w: top.w, h: 1 }), READABLE_ZOOM, 1);
    const [first] = this.scene.boxesIn({ ...top, h: 1 });
    const middle = top.w * this.zoom < this.width ? top : this.scene.rect(first);
    this.pin(middle.x + middle.w / 2, 0, this.width / 2, MARGIN);
  }

  /** Bring boxes into view, readable. Where they cannot all be, the first is. A view that has them stays still. */
  reveal(indices) {
    let rect = this.scene.bounds(indices);
    if (this.zoomFor(rect) < 0.5) rect = this.scene.rect(indices[0]);
    const fitting = this.zoomFor(rect);
    const zoom = this.zoom < 0.5 || fitting < Math.min(this.zoom, 1) ? fitting : this.zoom;
    const [left, top] = this.toScreen(rect.x, rect.y);
    const [right, bottom] = this.toScreen(rect.x + rect.w, rect.y + rect.h);
    const isInView = Math.min(left, top, this.width - right, this.height - bottom) >= MARGIN;
    if (isInView && zoom === this.zoom) return;
    // Sideways it takes in the ops above and below, or as much of them as the boxes themselves leave room for.
    const { scene } = this;
    const [first] = indices;
    const linked = scene.bounds([first, ...scene.neighbours(first, false), ...scene.neighbours(first, true)]);
    const margin = scene.rails.length ? Math.min(3 * MARGIN, this.width / 8) : MARGIN / 2;
    const room = this.width - 2 * margin;
    this.zoom = Math.min(zoom, Math.max(room / linked.w, READABLE_ZOOM));
    const half = Math.min(room / this.zoom, scene.width) / 2;
    const x = clamp(linked.x + linked.w / 2, rect.x + rect.w - half, rect.x + half);
    this.moveTo(clamp(x, half, scene.width - half), rect.y + rect.h / 2);
  }
}
