// The page's half of widgets.diff.linked.LinkedCanvas. The two layouts differ, so places map through paired ops.

import { unpack } from "../../inspector/drawing/web/unpack.js";
import { renderCanvas } from "./viewing.js";

/** How far the other scene lies from this one at a height: between the offsets of the pairs above and below it. */
function offsetAt(y, from, to, twins) {
  let [above, below] = [null, null];
  for (let at = 0; at < twins.length; at += 2) {
    const [ours, theirs] = [from.rect(twins[at]), to.rect(twins[at + 1])];
    const pair = { y: ours.y, dx: theirs.x + theirs.w / 2 - ours.x - ours.w / 2, dy: theirs.y - ours.y };
    if (pair.y <= y && !(above?.y >= pair.y)) above = pair;
    if (pair.y > y && !(below?.y <= pair.y)) below = pair;
  }
  if (!above || !below) return above ?? below ?? { dx: 0, dy: 0 };
  const share = (y - above.y) / (below.y - above.y);
  return { dx: above.dx + (below.dx - above.dx) * share, dy: above.dy + (below.dy - above.dy) * share };
}

const placeOf = ({ camera }) => `${camera.x} ${camera.y} ${camera.zoom}`;

function lead(leader, follower) {
  const { x, y, zoom } = leader.camera;
  // The chosen op is the one to keep level, for as long as it is in view.
  const inView = new Set(leader.scene.boxesIn(leader.camera.view));
  const chosen = [...leader.look.selected].find((box) => inView.has(box));
  const { dx, dy } = offsetAt(chosen === undefined ? y : leader.scene.rect(chosen).y, leader.scene, follower.scene, leader.twins);
  follower.camera.zoom = zoom;
  follower.camera.moveTo(x + dx, y + dy);
  for (const stage of [leader, follower]) stage.agreed = placeOf(stage);
  follower.moved();
}

function render(context) {
  const { stage, dispose } = renderCanvas(context);
  const readTwins = () => (stage.twins = unpack(context.model.get("_twins"))?.boxes ?? []);
  context.model.on("change:_twins", readTwins);
  readTwins();
  stage.canvas.addEventListener("gi-painted", () => {
    const canvases = context.el.closest(".gi-linked")?.querySelectorAll(".gi-canvas[data-drawn]") ?? [];
    const other = [...canvases].find((canvas) => canvas !== stage.canvas)?.stage;
    if (!other || stage.agreed === placeOf(stage)) return;
    if (stage.isUntouched && !other.isUntouched) lead(other, stage);
    else if (!stage.isUntouched) lead(stage, other);
  });
  return dispose;
}

export default { render };
