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
    const words = query.split(/\s+/).filter(Boolean);
    let found = "";
    try {
      this.matches = words.length ? words.reduce(matching, this.ops) : [];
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

function matching(ops, word) {
  const prefix = word.split(":")[0];
  const isNarrowed = word.includes(":") && ops.some((op) => Object.hasOwn(op.texts, prefix));
  const expression = new RegExp((isNarrowed ? word.slice(prefix.length + 1) : word).replaceAll("×", "x"), "i");
  const texts = (op) => (isNarrowed ? op.texts[prefix] : Object.values(op.texts).flat());
  return ops.filter((op) => texts(op).some((text) => expression.test(text)));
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
