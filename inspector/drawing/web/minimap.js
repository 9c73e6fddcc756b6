// The whole model in a strip beside the canvas. Networks are far taller than wide, so each axis has its own scale.

import { opacityOf } from "./paint.js";

const MAP_MARGIN = 6;

export class Minimap {
  #picture = null;

  /** `moveTo(x, y)` is called with the point of the scene that the pointer holds. */
  constructor(element, moveTo) {
    this.element = element;
    const follow = (event) => {
      if (!element.hasPointerCapture(event.pointerId)) return;
      moveTo((event.offsetX - this.left) / this.scaleX, (event.offsetY - MAP_MARGIN) / this.scaleY);
    };
    element.addEventListener("pointerdown", (event) => {
      element.setPointerCapture(event.pointerId);
      follow(event);
    });
    element.addEventListener("pointermove", follow);
  }

  /** Boxes are painted once and kept, until their colours or the size change. */
  forget() {
    this.#picture = null;
  }

  paint(scene, camera, look) {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height || !scene.count) return;
    this.scaleY = Math.min((height - 2 * MAP_MARGIN) / scene.height, 0.3);
    this.scaleX = Math.min((width - 2 * MAP_MARGIN) / scene.width, 0.14);
    this.left = (width - scene.width * this.scaleX) / 2;
    this.#picture ??= this.#paintBoxes(scene, look, width, height);
    const context = sizedContext(this.element, width, height);
    context.drawImage(this.#picture, 0, 0, width, height);
    context.fillStyle = look.theme.accent;
    const rowOf = (index) => Math.round(MAP_MARGIN + scene.rects[4 * index + 1] * this.scaleY);
    for (const y of new Set(Array.from(look.selected, rowOf))) context.fillRect(0, y, 6, 3);
    const { view } = camera;
    const top = Math.max(MAP_MARGIN + view.y * this.scaleY, 0.5);
    const bottom = Math.min(MAP_MARGIN + (view.y + view.h) * this.scaleY, height - 0.5);
    const left = Math.max(this.left + view.x * this.scaleX, 0.5);
    const right = Math.min(this.left + (view.x + view.w) * this.scaleX, width - 0.5);
    const frame = [left, top, right - left, Math.max(bottom - top, 4)];
    context.strokeStyle = look.theme.accent;
    context.strokeRect(...frame);
    context.globalAlpha = 0.14;
    context.fillRect(...frame);
  }

  #paintBoxes(scene, look, width, height) {
    const picture = document.createElement("canvas");
    const context = sizedContext(picture, width, height);
    const alarms = new Map();
    const taken = new Set();
    for (let index = 0; index < scene.count; index++) {
      const { x, y, w, h } = scene.rect(index);
      const [left, top] = [this.left + x * this.scaleX, MAP_MARGIN + y * this.scaleY];
      const [mark, opacity] = [look.markOf(index), opacityOf(index, look)];
      if (mark?.alarm && opacity === 1) alarms.set(Math.round(top), mark.ring || look.theme.bad);
      const place = (Math.round(top) * width + Math.round(left / 4)) * (opacity === 1 ? 1 : -1);
      if (taken.has(place)) continue;
      taken.add(place);
      context.globalAlpha = opacity === 1 ? 0.9 : opacity / 2;
      context.fillStyle = mark?.colour ?? look.theme.edge;
      context.fillRect(left, top, Math.max(w * this.scaleX, 2), Math.max(h * this.scaleY, 1));
    }
    context.globalAlpha = 1;
    for (const [top, colour] of alarms) {
      context.fillStyle = colour;
      context.fillRect(width - 9, top - 1, 9, 4);
    }
    return picture;
  }
}

/** A cleared 2D context in CSS pixels, on a canvas that has one pixel for each of the screen's. */
export function sizedContext(canvas, width, height) {
  const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  const context = canvas.getContext("2d");
  context.setTransform(across / width, 0, 0, down / height, 0, 0);
  context.globalAlpha = 1;
  context.clearRect(0, 0, width, height);
  return context;
}
