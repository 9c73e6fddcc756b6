// The mouse, the wheel, fingers and keys on the canvas.

import { clamp } from "./camera.js";
import { railAt } from "./rails.js";

const CLICK_SLACK = 4;
const KEY_ZOOM = 1.3;
const KEY_PAN = 80;
const NOTHING = { box: -1, edge: -1, rail: null };

export function listenToPointer(stage) {
  const { canvas, camera } = stage;
  const held = new Map();
  let travelled = 0;
  // The plain wheel belongs to the notebook, except from a click on the canvas until the pointer leaves it.
  let ownsWheel = false;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    canvas.setPointerCapture(event.pointerId);
    held.set(event.pointerId, [event.offsetX, event.offsetY]);
    travelled = held.size > 1 ? Infinity : 0;
    ownsWheel = true;
    stage.hint("");
  });
  // Jupyter moves the focus to the cell on a press of the mouse, so the canvas takes it afterwards.
  canvas.addEventListener("click", (event) => {
    canvas.focus({ preventScroll: true });
    if (travelled <= CLICK_SLACK && event.detail < 2) stage.pick(pointedAt(stage, event), event.shiftKey);
  });
  canvas.addEventListener("dblclick", (event) => {
    const { box } = pointedAt(stage, event);
    if (box >= 0) stage.open(box);
  });
  canvas.addEventListener("pointermove", (event) => {
    const now = [event.offsetX, event.offsetY];
    const before = held.get(event.pointerId);
    if (!before) return stage.hover(pointedAt(stage, event));
    const other = [...held.values()].find((place) => place !== before);
    const apart = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
    if (other) camera.zoomBy(apart(now) / apart(before), ...other);
    else camera.panBy(before[0] - now[0], before[1] - now[1]);
    travelled += Math.hypot(before[0] - now[0], before[1] - now[1]);
    held.set(event.pointerId, now);
    stage.moved();
  });
  for (const type of ["pointerup", "pointercancel"]) canvas.addEventListener(type, (e) => held.delete(e.pointerId));
  canvas.addEventListener("pointerleave", () => {
    ownsWheel = false;
    stage.hover(NOTHING);
    stage.hint("");
  });

  const onWheel = (event) => {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey) {
      camera.zoomBy(Math.exp(-clamp(dy, -30, 30) / 120), event.offsetX, event.offsetY);
    } else if (!ownsWheel && !stage.hasPageToItself && !document.fullscreenElement) {
      return stage.hint("Click the graph to scroll it · Ctrl + wheel zooms");
    } else if (!(event.shiftKey ? camera.panBy(dx || dy, 0) : camera.panBy(dx, dy))) {
      return;
    }
    event.preventDefault();
    stage.moved();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function pointedAt({ scene, camera }, { offsetX, offsetY }) {
  const rail = railAt(scene, camera, offsetX, offsetY);
  const [x, y] = camera.toScene(offsetX, offsetY);
  const box = rail === null ? scene.boxAt(x, y, 2 / camera.zoom) : -1;
  const edge = rail === null && box < 0 && camera.zoom > 0.2 ? scene.edgeAt(x, y, 5 / camera.zoom) : -1;
  return { box, edge, rail };
}

export function listenToKeys(stage, further) {
  const { camera } = stage;
  const keys = {
    ArrowDown: () => walk(stage, (box) => nearest(stage.scene, box, stage.scene.neighbours(box, true))),
    ArrowUp: () => walk(stage, (box) => nearest(stage.scene, box, stage.scene.neighbours(box, false))),
    ArrowLeft: () => walk(stage, (box) => beside(stage.scene, box, -1)),
    ArrowRight: () => walk(stage, (box) => beside(stage.scene, box, 1)),
    PageDown: () => camera.panBy(0, camera.height - KEY_PAN),
    PageUp: () => camera.panBy(0, KEY_PAN - camera.height),
    Home: () => camera.start(),
    End: () => camera.reveal(stage.scene.boxesIn({ ...camera.whole, y: stage.scene.height - 1 })),
    Enter: () => stage.current >= 0 && stage.open(stage.current),
    Escape: () => stage.pick(NOTHING),
    "+": () => camera.zoomBy(KEY_ZOOM),
    "=": () => camera.zoomBy(KEY_ZOOM),
    "-": () => camera.zoomBy(1 / KEY_ZOOM),
    f: () => camera.fit(),
    s: () => stage.zoomToSelection(),
    ...further,
  };
  stage.canvas.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    keys[event.key]();
    stage.moved();
  });
}

/** Select the box that `next` gives for the current one. With none selected, start from one in view. */
function walk(stage, next) {
  const box = stage.current < 0 ? stage.scene.boxesIn(stage.camera.view)[0] : next(stage.current);
  if (box === undefined) return;
  stage.pick({ ...NOTHING, box });
  stage.camera.reveal([box]);
}

function centreDistance(scene, a, b) {
  const [one, other] = [scene.rect(a), scene.rect(b)];
  return Math.abs(one.x + one.w / 2 - other.x - other.w / 2) + 4 * Math.abs(one.y - other.y);
}

function nearest(scene, box, others) {
  return others.sort((a, b) => centreDistance(scene, box, a) - centreDistance(scene, box, b))[0];
}

/** The next box to one side: in the same row, or else in another, among the readers of what this box reads. */
function beside(scene, box, direction) {
  const middle = (index) => scene.rect(index).x + scene.rect(index).w / 2;
  const isThatWay = (other) => (middle(other) - middle(box)) * direction > 0 && scene.box(other).twin < 0;
  const row = scene.boxesIn({ x: 0, y: scene.rect(box).y + 1, w: scene.width, h: 0 });
  const inRow = nearest(scene, box, row.filter(isThatWay));
  if (inRow !== undefined) return inRow;
  const siblings = scene.neighbours(box, false).flatMap((parent) => scene.neighbours(parent, true));
  return nearest(
    scene,
    box,
    siblings.filter((other) => !row.includes(other)),
  );
}
