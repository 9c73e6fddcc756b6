// Bars in the left margin, one for each open block. A bar says where one is in the model, and a click folds its block.

const RAIL_WIDTH = 17;
const RAIL_STEP = 20;
const RAIL_MARGIN = 6;
const SHORTEST_RAIL = 70;

function* railsInView(scene, camera) {
  const { view, zoom } = camera;
  for (const [name, title, depth, top, bottom] of scene.rails) {
    if (bottom < view.y || top > view.y + view.h || (bottom - top) * zoom < SHORTEST_RAIL) continue;
    const y = Math.max((top - view.y) * zoom, -RAIL_WIDTH);
    const end = Math.min((bottom - view.y) * zoom, camera.height + RAIL_WIDTH);
    yield { name, title, x: RAIL_MARGIN + depth * RAIL_STEP, y, h: end - y };
  }
}

export function railAt(scene, camera, px, py) {
  for (const rail of railsInView(scene, camera)) {
    if (px >= rail.x && px <= rail.x + RAIL_WIDTH && py >= rail.y && py <= rail.y + rail.h) return rail.name;
  }
  return null;
}

export function paintRails(context, scene, camera, { theme, rail: hovered }) {
  context.font = `11px ${theme.font}`;
  for (const { name, title, x, y, h } of railsInView(scene, camera)) {
    context.save();
    if (name === hovered) {
      context.globalAlpha = 0.08;
      context.fillStyle = theme.accent;
      context.fillRect(x, y - 3, camera.width, h + 6);
      context.globalAlpha = 1;
    }
    context.fillStyle = theme.back;
    const gap = x === RAIL_MARGIN ? RAIL_MARGIN : RAIL_STEP - RAIL_WIDTH - 1;
    context.fillRect(x - gap, y, gap + RAIL_WIDTH, h);
    context.beginPath();
    context.roundRect(x + 0.5, y, RAIL_WIDTH, h, 4);
    context.fillStyle = theme.panel;
    context.strokeStyle = name === hovered ? theme.accent : theme.line;
    context.fill();
    context.stroke();
    context.clip();
    context.translate(x + 5, Math.max(y, 0) + 5);
    context.rotate(Math.PI / 2);
    context.fillStyle = name === hovered ? theme.accent : theme.muted;
    context.fillText(`◂ ${title}`, 0, 0);
    context.restore();
  }
}
