// Paints the part of the scene that the camera sees. The further out, the less detail.

const ZOOM_FOR_DETAILS = 0.5;
const ZOOM_FOR_TITLES = 0.22;
const ZOOM_FOR_EDGES = 0.02;
const RADIUS = 6;
const DIMMED = 0.22;
const GHOST = 0.14;

/** `look` has the theme, the colours, the selection, and what is highlighted. */
export function paintScene(context, scene, camera, look) {
  const { zoom, view } = camera;
  context.save();
  context.scale(zoom, zoom);
  // Far down a tall scene the canvas's own float32 transform is too coarse, so coordinates are shifted here instead.
  const pen = { context, scene, look, zoom, left: view.x, top: view.y };
  const edges = zoom >= ZOOM_FOR_EDGES ? scene.edgesBetween(view.y, view.y + view.h) : [];
  paintEdges(pen, edges);
  const boxes = scene.boxesIn(view);
  if (zoom >= ZOOM_FOR_TITLES) for (const index of boxes) paintBox(pen, index);
  else paintSpecks(pen, boxes);
  if (zoom >= ZOOM_FOR_DETAILS) paintLabels(pen, view);
  paintOutlines(pen, boxes);
  context.restore();
}

/** How strongly a box is painted, given what is highlighted and how far a conversion has come. */
export function opacityOf(index, { lit, order, revealed, selected }) {
  if (order && order[index] > revealed) return GHOST;
  return lit && !lit.has(index) && !selected?.has(index) ? DIMMED : 1;
}

function edgeOpacity({ scene, look }, edge) {
  return Math.min(opacityOf(scene.source(edge), look), opacityOf(scene.target(edge), look));
}

function paintEdges(pen, edges) {
  const { context, scene, look, zoom } = pen;
  const isChosen = (e) => e === look.edge || look.selected.has(scene.source(e)) || look.selected.has(scene.target(e));
  for (const [opacity, group] of groupBy(edges, (edge) => edgeOpacity(pen, edge))) {
    context.globalAlpha = opacity;
    strokeEdges(pen, group, look.theme.edge, Math.max(1.2, 0.7 / zoom));
    strokeEdges(pen, group.filter(isChosen), look.theme.accent, Math.max(1.8, 1 / zoom));
  }
}

function strokeEdges({ context, scene, zoom, left, top }, edges, colour, width) {
  const { points, starts } = scene;
  const arrows = new Path2D();
  context.beginPath();
  for (const edge of edges) {
    let [x, y] = [points[2 * starts[edge]] - left, points[2 * starts[edge] + 1] - top];
    context.moveTo(x, y);
    for (let at = 2 * starts[edge] + 2; at < 2 * starts[edge + 1]; at += 2) {
      const [nextX, nextY] = [points[at] - left, points[at + 1] - top];
      if (nextX === x) context.lineTo(x, nextY);
      else context.bezierCurveTo(x, (y + nextY) / 2, nextX, (y + nextY) / 2, nextX, nextY);
      [x, y] = [nextX, nextY];
    }
    if (zoom < ZOOM_FOR_TITLES) continue;
    const tip = y + scene.metrics.arrow;
    arrows.moveTo(x, tip);
    arrows.lineTo(x - 3.5, y);
    arrows.lineTo(x + 3.5, y);
  }
  context.strokeStyle = context.fillStyle = colour;
  context.lineWidth = width;
  context.stroke();
  context.fill(arrows);
}

function paintBox(pen, index) {
  const { context, scene, look, zoom } = pen;
  const box = scene.box(index);
  const mark = look.markOf(index);
  const { theme } = look;
  const { header } = scene.metrics;
  const [x, y] = [box.x - pen.left, box.y - pen.top];
  const hasBody = box.lines.length > 0 && zoom >= ZOOM_FOR_DETAILS;
  const shape = (dx, dy, height, radius) => {
    context.beginPath();
    context.roundRect(x + dx, y + dy, box.w - 2 * dx, height, radius);
  };
  const fill = (colour, border) => {
    context.fillStyle = colour;
    context.fill();
    context.strokeStyle = border;
    if (border) context.stroke();
  };
  context.globalAlpha = opacityOf(index, look);
  context.lineWidth = 1;
  if (box.kind === "block") {
    shape(5, 3, box.h, RADIUS);
    fill(theme.panel, mark.colour);
  }
  context.setLineDash(box.kind === "stub" ? [3, 3] : []);
  shape(0, 0, box.h, mark ? RADIUS : box.h / 2);
  if (mark) fill(hasBody ? theme.box : mark.colour, mark.colour);
  else fill(theme.panel, theme.edge);
  context.setLineDash([]);
  if (hasBody) {
    shape(0, 0, header, [RADIUS, RADIUS, 0, 0]);
    fill(mark.colour);
  }
  const ink = mark ? mark.ink : theme.text;
  const glyph = mark?.glyph || (box.hasProblem ? "⚠" : "");
  if (zoom >= ZOOM_FOR_DETAILS) paintWords(pen, box, x, y, ink, glyph);
  else paintTitle(pen, box, x, y, ink, glyph);
}

function paintWords({ context, scene, look }, box, x, y, ink, glyph) {
  const { header, line, padding, titleSize, textSize, glyphRoom } = scene.metrics;
  const [titleFont, textFont] = [`600 ${titleSize}px ${look.theme.font}`, `${textSize}px ${look.theme.font}`];
  const baseline = y + header / 2 + 4;
  const room = box.w - 2 * padding - (box.kind === "stub" ? 0 : glyphRoom);
  context.font = textFont;
  const nameWidth = box.name ? context.measureText(box.name).width + 6 : 0;
  context.font = box.kind === "stub" ? textFont : titleFont;
  const titleWidth = context.measureText(box.title).width;
  const squeeze = Math.min(room / (titleWidth + nameWidth), 1);
  const isPill = box.kind !== "op" && box.kind !== "block";
  const start = isPill ? x + (box.w - (titleWidth + nameWidth) * squeeze) / 2 : x + padding;
  context.fillStyle = box.kind === "stub" ? look.theme.accent : ink;
  context.fillText(box.title, start, baseline, titleWidth * squeeze);
  if (glyph) context.fillText(glyph, x + box.w - padding - glyphRoom + 5, baseline);
  context.font = textFont;
  if (box.name) context.fillText(box.name, start + (titleWidth + 6) * squeeze, baseline, (nameWidth - 6) * squeeze);
  context.fillStyle = look.theme.text;
  box.lines.forEach((text, row) =>
    context.fillText(text, x + padding, y + header + (row + 1) * line, box.w - 2 * padding),
  );
}

function paintTitle({ context, scene, look }, box, x, y, ink, glyph) {
  context.font = `600 ${Math.min(box.h * 0.8, 26)}px ${look.theme.font}`;
  context.fillStyle = ink;
  context.save();
  context.textAlign = "center";
  context.textBaseline = "middle";
  context.fillText(`${box.title} ${glyph}`.trim(), x + box.w / 2, y + box.h / 2 + 1, box.w - scene.metrics.padding);
  context.restore();
}

/** Boxes as plain rectangles. Those that fall on the pixel that the last one took are skipped. */
function paintSpecks({ context, scene, look, zoom, left, top }, boxes) {
  const pixel = 1 / zoom;
  let lastPlace = -1;
  for (const index of boxes) {
    const { x, y, w, h } = scene.rect(index);
    const place = Math.floor(y * zoom) * 65536 + Math.floor(x * zoom);
    if (place === lastPlace) continue;
    lastPlace = place;
    context.globalAlpha = opacityOf(index, look);
    context.fillStyle = look.markOf(index)?.colour ?? look.theme.edge;
    context.fillRect(x - left, y - top, Math.max(w, 2 * pixel), Math.max(h, pixel));
  }
}

function paintLabels(pen, view) {
  const { context, scene, look } = pen;
  const { labels } = scene;
  context.font = `${scene.metrics.textSize - 0.5}px ${look.theme.font}`;
  context.fillStyle = look.theme.muted;
  context.strokeStyle = look.theme.back;
  context.lineWidth = 3;
  context.lineJoin = "round";
  for (let at = 0; at < labels.length; at += 4) {
    if (labels[at + 2] < view.y || labels[at + 2] > view.y + view.h + 20) continue;
    const words = [scene.texts[labels[at + 3]], labels[at + 1] - pen.left, labels[at + 2] - pen.top];
    context.globalAlpha = edgeOpacity(pen, labels[at]);
    context.strokeText(...words);
    context.fillText(...words);
  }
}

/** Rings of a constant thickness on the screen, around blockers and culprits and around the selection. */
function paintOutlines({ context, scene, look, zoom, left, top }, boxes) {
  let lastTop = -Infinity;
  context.globalAlpha = 1;
  for (const index of boxes) {
    const isSelected = look.selected.has(index);
    const mark = look.markOf(index);
    if (!isSelected && index !== look.hovered && !(mark?.alarm && opacityOf(index, look) === 1)) continue;
    const { x, y, w, h } = scene.rect(index);
    if (zoom < ZOOM_FOR_EDGES && Math.abs(y - lastTop) * zoom < 3) continue;
    lastTop = y;
    const gap = Math.max(3, 2.5 / zoom);
    context.strokeStyle = isSelected || !mark?.alarm ? look.theme.accent : mark.ring || look.theme.bad;
    context.lineWidth = (isSelected ? 2.5 : mark?.alarm ? 1.5 : 1) / Math.min(zoom, 1);
    context.beginPath();
    context.roundRect(x - left - gap, y - top - gap, w + 2 * gap, h + 2 * gap, (mark ? RADIUS : h / 2) + gap);
    context.stroke();
  }
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
