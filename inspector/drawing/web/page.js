// The viewer's host on a saved page. With no kernel to ask, it answers from what inspector/drawing/page.py put there.

import { Viewer } from "./viewer.js";

function fromBase64(text) {
  const characters = atob(text);
  return new Uint8Array(characters.length).map((_, index) => characters.charCodeAt(index));
}

class PageHost {
  matches = [];
  position = -1;

  constructor(element, contents) {
    Object.assign(this, contents);
    this.byName = new Map(this.ops.map((op) => [op.name, op]));
    const actions = { pick: this.pick, select: this.select, search: this.search, match: this.match };
    const viewer = (this.viewer = new Viewer(element, (action, value) => actions[action]?.call(this, value)));
    viewer.stage.hasPageToItself = this.height === null;
    if (this.height !== null) viewer.set("height", this.height);
    viewer.set("searchable", true);
    viewer.set("scene", fromBase64(this.scene));
    viewer.set("colours", fromBase64(this.colours));
    viewer.set("panel", this.model);
  }

  pick({ boxes }) {
    const box = boxes.at(-1);
    const op = this.byName.get(this.viewer.stage.scene.keys[box]);
    this.viewer.set("panel", this.others[box] ?? (op ? op.panel + this.docs[op.doc] : this.model));
  }

  select(name) {
    const { box, panel, doc } = this.byName.get(name);
    this.viewer.set("panel", panel + this.docs[doc]);
    this.viewer.stage.update({ selected: new Set([box]) }, false);
    this.viewer.stage.reveal([box]);
  }

  /** Queries mean what they do in inspector/graph/search.py. */
  search(query) {
    const words = query.replace(/,\s+/g, ",").split(/\s+/).filter(Boolean);
    let found = "";
    try {
      const all = this.ops.flatMap((op) => op.texts.map((texts) => [op, texts]));
      this.matches = words.length ? [...new Set(words.reduce(matching, all).map(([op]) => op))] : [];
      if (words.length) found = `${this.matches.length} found`;
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      [this.matches, found] = [[], "Not a regular expression"];
    }
    this.position = -1;
    this.viewer.set("found", found);
    this.viewer.stage.update({ lit: this.matches.length ? new Set(this.matches.map((op) => op.box)) : null });
  }

  match(step) {
    const { length } = this.matches;
    if (!length) return;
    this.position = (Math.max(this.position + step, -1) + length) % length;
    this.viewer.set("found", `${this.position + 1} of ${length}`);
    this.select(this.matches[this.position].name);
  }
}

/** `found` pairs ops with their own texts, or with those of an op in one of their bodies. */
function matching(found, word) {
  const prefix = word.split(":")[0].toLowerCase();
  const isNarrowed = word.includes(":") && found.some(([op]) => Object.hasOwn(op.texts[0], prefix));
  const source = (isNarrowed ? word.slice(prefix.length + 1) : word).replaceAll("×", "x");
  const having = (test) =>
    found.filter(([, texts]) => (isNarrowed ? (texts[prefix] ?? []) : Object.values(texts).flat()).some(test));
  const holds = (text) => text.toLowerCase().includes(source.toLowerCase());
  try {
    const expression = new RegExp(source, "i");
    return having((text) => holds(text) || expression.test(text));
  } catch (error) {
    if (!having(holds).length) throw error;
    return having(holds);
  }
}

const darkness = matchMedia("(prefers-color-scheme: dark)");
darkness.onchange = () => document.body.classList.toggle("gi-dark", darkness.matches);
darkness.onchange();

/** The text that page.py packed into an attribute, which is removed. */
function unzipped(element, attribute) {
  const packed = new Blob([fromBase64(element.getAttribute(attribute))]);
  element.removeAttribute(attribute);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const host = document.querySelector("[data-graph]");
new PageHost(host, JSON.parse(await unzipped(host, "data-graph")));
for (const element of document.querySelectorAll("[data-html]")) {
  element.innerHTML = await unzipped(element, "data-html");
}
