// The scene as Python laid it out, with the look-ups that painting and pointing need.

const BOX_FIELDS = 6;

export class Scene {
  constructor(fields) {
    Object.assign(this, fields);
    this.count = this.keys.length;
    this.edgeCount = this.starts.length - 1;
    this.rails ??= [];
  }

  box(index) {
    const [kind, title, name, lines, twin, hasProblem] = this.boxes.subarray(index * BOX_FIELDS);
    const { texts } = this;
    return {
      ...this.rect(index),
      kind: this.kinds[kind],
      title: texts[title],
      name: texts[name],
      lines: texts[lines] ? texts[lines].split("\n") : [],
      twin,
      hasProblem,
    };
  }

  rect(index) {
    const { rects } = this;
    return { x: rects[4 * index], y: rects[4 * index + 1], w: rects[4 * index + 2], h: rects[4 * index + 3] };
  }

  source(edge) {
    return this.edges[3 * edge];
  }

  target(edge) {
    return this.edges[3 * edge + 1];
  }

  /** The rectangle around some boxes. */
  bounds(indices) {
    let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
    for (const index of indices) {
      const { x, y, w, h } = this.rect(index);
      [left, top] = [Math.min(left, x), Math.min(top, y)];
      [right, bottom] = [Math.max(right, x + w), Math.max(bottom, y + h)];
    }
    return { x: left, y: top, w: right - left, h: bottom - top };
  }

  boxesIn({ x, y, w, h }) {
    const { rects } = this;
    const found = [];
    for (let index = 0, at = 0; index < this.count; index++, at += 4) {
      const isLevel = rects[at + 1] <= y + h && rects[at + 1] + rects[at + 3] >= y;
      if (isLevel && rects[at] <= x + w && rects[at] + rects[at + 2] >= x) found.push(index);
    }
    return found;
  }

  /** Edges only ever run downwards, so their ends tell whether they pass between two heights. */
  edgesBetween(top, bottom) {
    const { points, starts } = this;
    const found = [];
    for (let edge = 0; edge < this.edgeCount; edge++) {
      if (points[2 * starts[edge] + 1] <= bottom && points[2 * starts[edge + 1] - 1] >= top) found.push(edge);
    }
    return found;
  }

  boxAt(x, y, reach) {
    const within = (r) => this.boxesIn({ x: x - r, y: y - r, w: 2 * r, h: 2 * r })[0];
    return within(0) ?? within(reach) ?? -1;
  }

  edgeAt(x, y, reach) {
    const { points, starts } = this;
    for (const edge of this.edgesBetween(y, y)) {
      for (let at = 2 * starts[edge]; at < 2 * starts[edge + 1] - 2; at += 2) {
        const [x0, y0, x1, y1] = points.subarray(at, at + 4);
        if (y < y0 || y > y1) continue;
        if (x0 === x1 ? Math.abs(x - x0) <= reach : isNearCurve(x, y, reach, x0, y0, x1, y1)) return edge;
      }
    }
    return -1;
  }

  /** The boxes one edge above or below, from left to right. A stub counts as the box at its far end. */
  neighbours(index, isBelow) {
    const found = [];
    for (let edge = 0; edge < this.edgeCount; edge++) {
      const [near, far] = isBelow ? [this.source(edge), this.target(edge)] : [this.target(edge), this.source(edge)];
      if (near === index) found.push(far);
    }
    found.sort((a, b) => this.rect(a).x - this.rect(b).x);
    return found.map((other) => (this.box(other).twin < 0 ? other : this.box(other).twin));
  }
}

function isNearCurve(x, y, reach, x0, y0, x1, y1) {
  const steps = Math.ceil((Math.abs(x1 - x0) + y1 - y0) / 2);
  for (let step = 0; step <= steps; step++) {
    const t = step / steps;
    const across = t * t * (3 - 2 * t);
    const down = 1.5 * t * (1 - t) + t * t * t;
    if (Math.hypot(x0 + (x1 - x0) * across - x, y0 + (y1 - y0) * down - y) <= reach) return true;
  }
  return false;
}
