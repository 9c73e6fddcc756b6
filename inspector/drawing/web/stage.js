// The canvas with its minimap and legend: what is shown, and when it is painted again.

import { Camera } from "./camera.js";
import { Minimap, sizedContext } from "./minimap.js";
import { paintScene } from "./paint.js";
import { listenToPointer } from "./pointer.js";
import { paintRails } from "./rails.js";
import { Scene } from "./scene.js";

const THEME_COLOURS = ["back", "panel", "box", "line", "edge", "text", "muted", "accent", "bad"];

const STAGE_HTML = `
  <div class="gi-field">
    <canvas class="gi-canvas" tabindex="0" role="application"
      aria-label="The graph. Arrow keys move along the edges, and plus and minus zoom."></canvas>
    <div class="gi-legend" hidden></div>
    <div class="gi-hint"></div>
    <div class="gi-zoom">
      <button data-zoom="in" title="Zoom in (+)" aria-label="Zoom in">+</button>
      <button data-zoom="out" title="Zoom out (-)" aria-label="Zoom out">−</button>
      <button data-zoom="fit" title="Fit the whole graph (F)" aria-label="Fit">
        <svg viewBox="0 0 16 16"><path d="M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4"/></svg></button>
      <button data-zoom="selection" title="Zoom to the selection (S)" aria-label="Zoom to the selection">
        <svg viewBox="0 0 16 16"><circle cx="8" cy="8" r="4"/><path d="M8 1v4M8 11v4M1 8h4M11 8h4"/></svg></button>
      <button data-zoom="screen" title="Full screen" aria-label="Full screen">
        <svg viewBox="0 0 16 16"><path d="M9 2h5v5M14 2 9.5 6.5M7 14H2V9M2 14l4.5-4.5"/></svg></button>
    </div>
  </div>
  <canvas class="gi-minimap" aria-label="Minimap"></canvas>`;

export class Stage {
  id = Math.random();
  camera = new Camera();
  scene = null;
  hasPageToItself = false;
  look = { selected: new Set(), lit: null, order: null, revealed: 0, hovered: -1, edge: -1, rail: null, theme: null };
  #frame = 0;
  #isUntouched = true;
  #wanted = null; // The boxes that were revealed last. They stay in view through a resize, until the user moves.
  #isWantedNew = false;

  /** `ask(action, value)` tells the host what the user did. */
  constructor(element, ask) {
    element.innerHTML = STAGE_HTML;
    this.element = element;
    this.ask = ask;
    this.canvas = element.querySelector(".gi-canvas");
    this.canvas.stage = this;
    this.minimap = new Minimap(element.querySelector(".gi-minimap"), (x, y) => {
      this.camera.moveTo(x, y);
      this.moved();
    });
    listenToPointer(this);
    this.#listenToButtons();
    this.resizes = new ResizeObserver(() => this.#resized());
    this.resizes.observe(this.canvas);
    this.themes = new MutationObserver(() => this.#restyle());
    this.themes.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-jp-theme-light", "class"] });
    this.themes.observe(document.documentElement, { attributeFilter: ["theme"] }); // Colab's
    this.#watchScreen();
  }

  dispose() {
    this.resizes.disconnect();
    this.themes.disconnect();
    this.screen.abort();
    cancelAnimationFrame(this.#frame);
  }

  /** A scene of the same model may name an `anchor`: a box before and a box after, which take the same place.
   * One that `stays` leaves the camera where it is. */
  setScene(fields) {
    const [before, { camera }] = [this.scene, this];
    const scene = (this.scene = camera.scene = new Scene(fields));
    Object.assign(this.look, { hovered: -1, edge: -1, rail: null });
    this.canvas.removeAttribute("data-drawn");
    this.#wanted = null;
    if (before && scene.anchor) {
      const [was, is] = [before.rect(scene.anchor[0]), scene.rect(scene.anchor[1])];
      const [px, py] = camera.toScreen(was.x + was.w / 2, was.y);
      const isInView = px >= 0 && px <= camera.width && py >= 0 && py <= camera.height - 30;
      camera.pin(is.x + is.w / 2, is.y, ...(isInView ? [px, py] : [camera.width / 2, camera.height / 3]));
      this.#isUntouched = false;
    } else if (before && scene.stays) {
      camera.moveTo(camera.x, camera.y);
    } else {
      this.#isUntouched = true;
    }
    this.update({});
  }

  setColours({ title, legend, palette, indices }) {
    const element = this.element.querySelector(".gi-legend");
    element.hidden = !legend.length;
    element.replaceChildren(textElement("b", title), ...legend.map(legendEntry));
    this.update({ markOf: (index) => palette[indices[index]] });
  }

  /** Change how boxes look. Only the selection and the pointer leave the minimap's picture as it is. */
  update(changes, isMapAffected = true) {
    Object.assign(this.look, changes);
    if (isMapAffected) this.minimap.forget();
    this.#frame ||= requestAnimationFrame(() => this.paint());
  }

  moved() {
    [this.#isUntouched, this.#wanted] = [false, null];
    this.update({}, false);
  }

  /** Bring boxes into view: now, or once the canvas has a size. */
  reveal(indices) {
    if (indices.length) [this.#wanted, this.#isWantedNew] = [indices, true];
    this.update({}, false);
  }

  /** Whether the camera is still where a new scene puts it. */
  get isUntouched() {
    return this.#isUntouched;
  }

  get current() {
    return [...this.look.selected].at(-1) ?? -1;
  }

  zoomToSelection() {
    const boxes = this.look.selected.size ? this.look.selected : this.look.lit;
    if (boxes?.size) this.camera.fit(this.scene.bounds(boxes));
  }

  hover({ box, edge, rail }) {
    this.canvas.style.cursor = box >= 0 || edge >= 0 || rail !== null ? "pointer" : "";
    this.canvas.title = rail !== null ? `Fold ${rail}` : (this.scene.keys[box] ?? "");
    if (box !== this.look.hovered || rail !== this.look.rail) this.update({ hovered: box, rail }, false);
  }

  hint(text) {
    this.element.querySelector(".gi-hint").textContent = text;
  }

  /** The selection shows at once; the host then confirms it. */
  pick({ box, edge, rail }, isAdded = false) {
    if (rail !== null) return this.ask("fold", rail);
    const twin = box < 0 ? -1 : this.scene.box(box).twin;
    if (twin >= 0) this.reveal([(box = twin)]);
    const selected = new Set(isAdded ? this.look.selected : []);
    if (box >= 0 && !selected.delete(box)) selected.add(box);
    this.update({ selected, edge }, false);
    this.ask("pick", { serial: this.scene.serial, boxes: [...selected], edge, picker: this.id });
  }

  open(box) {
    this.ask("open", { serial: this.scene.serial, box });
  }

  paint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const { camera, canvas, scene, look } = this;
    if (!canvas.clientWidth || !canvas.clientHeight || !scene) return;
    const isResized = camera.width !== canvas.clientWidth || camera.height !== canvas.clientHeight;
    [camera.width, camera.height] = [canvas.clientWidth, canvas.clientHeight];
    if (this.#isUntouched && (isResized || !canvas.hasAttribute("data-drawn"))) camera.start();
    if (this.#wanted && (this.#isWantedNew || isResized)) {
      camera.reveal(this.#wanted);
      this.#isWantedNew = this.#isUntouched = false;
    }
    look.theme ??= readTheme(this.element);
    const context = sizedContext(canvas, camera.width, camera.height);
    paintScene(context, scene, camera, look);
    paintRails(context, scene, camera, look);
    this.minimap.paint(scene, camera, look);
    canvas.setAttribute("data-drawn", scene.count);
    canvas.dispatchEvent(new Event("gi-painted"));
  }

  #resized() {
    this.minimap.forget();
    this.paint();
  }

  /** A theme's stylesheet arrives a moment after the page says that the theme has changed. */
  #restyle() {
    this.update({ theme: null });
    setTimeout(() => this.update({ theme: null }), 400);
  }

  /** Paint again when the window moves to a screen of another pixel ratio, or the system turns dark. */
  #watchScreen() {
    this.screen?.abort();
    this.screen = new AbortController();
    const changed = () => {
      this.#watchScreen();
      this.#restyle();
    };
    for (const query of [`(resolution: ${devicePixelRatio}dppx)`, "(prefers-color-scheme: dark)"]) {
      matchMedia(query).addEventListener("change", changed, { signal: this.screen.signal });
    }
  }

  #listenToButtons() {
    const zooms = {
      in: () => this.camera.zoomBy(1.4),
      out: () => this.camera.zoomBy(1 / 1.4),
      fit: () => this.camera.fit(),
      selection: () => this.zoomToSelection(),
      screen: () => (document.fullscreenElement ? document.exitFullscreen() : fillScreen(this.element)),
    };
    this.element.querySelector("[data-zoom=screen]").hidden = !document.fullscreenEnabled; // a host's frame may forbid it
    for (const button of this.element.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", () => {
        zooms[button.dataset.zoom]();
        this.moved();
      });
    }
  }
}

/** The whole view goes full screen, so that its messages can be seen. The viewer, or a linked pair, covers the rest. */
async function fillScreen(element) {
  const part = element.closest(".gi-linked") ?? element.closest(".gi-viewer");
  for (const earlier of document.querySelectorAll(".gi-full")) earlier.classList.remove("gi-full");
  part.classList.add("gi-full");
  await (part.closest(".gi-view") ?? part).requestFullscreen();
}

function readTheme(element) {
  const style = getComputedStyle(element);
  const colours = THEME_COLOURS.map((name) => [name, style.getPropertyValue(`--gi-${name}`).trim()]);
  return { font: style.fontFamily, ...Object.fromEntries(colours) };
}

function textElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function legendEntry({ colour, ink, glyph, label }) {
  const [entry, swatch] = [textElement("span", label), textElement("i", glyph)];
  Object.assign(swatch.style, { background: colour, color: ink });
  entry.prepend(swatch);
  return entry;
}
