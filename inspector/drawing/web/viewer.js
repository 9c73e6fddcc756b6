// The whole viewer: a toolbar, the stage, a side panel and a drawer. A host feeds it: a kernel, or a saved page.

import { listenForActions, setHtml } from "./actions.js";
import { listenToKeys } from "./pointer.js";
import { Stage } from "./stage.js";
import { unpack } from "./unpack.js";

const SEARCH_DELAY = 150;

const VIEWER_HTML = `
  <div class="gi-toolbar">
    <span class="gi-search" hidden>
      <input type="search" aria-label="Search" placeholder="Search ops, attributes, tensors" spellcheck="false"
        title="Text or regular expressions. Narrow with name:, op:, attr:, tensor:, shape: or block:. Enter goes to the next match.">
      <span data-part="found" class="gi-muted"></span>
    </span>
    <span data-part="tools" class="gi-tools"></span>
  </div>
  <div class="gi-main">
    <div class="gi-stage"></div>
    <div data-part="panel" class="gi-panel" aria-label="Details"></div>
  </div>
  <div data-part="drawer" class="gi-drawer"></div>`;

/** The host's state, in the order in which it must be applied. */
export const VIEWER_STATE = [
  ...["height", "searchable", "scene", "colours", "order", "revealed", "lit", "selected", "wanted"],
  ...["tools", "query", "found", "panel", "drawer"],
];

export class Viewer {
  constructor(element, ask) {
    element.classList.add("gi", "gi-viewer");
    element.innerHTML = VIEWER_HTML;
    this.element = element;
    this.stage = new Stage(element.querySelector(".gi-stage"), ask);
    this.search = element.querySelector(".gi-search input");
    listenForActions(element, ask);
    listenToKeys(this.stage, { "/": () => this.search.focus() });
    this.#listenToSearch(ask);
  }

  set(name, value) {
    const { stage, element } = this;
    const boxes = () => unpack(value)?.boxes;
    const setters = {
      height: () => element.style.setProperty("--gi-height", `${value}px`),
      searchable: () => (element.querySelector(".gi-search").hidden = !value),
      query: () => document.activeElement === this.search || (this.search.value = value),
      scene: () => stage.setScene(unpack(value)),
      colours: () => stage.setColours(unpack(value)),
      order: () => stage.update({ order: boxes() }),
      revealed: () => stage.update({ revealed: value }),
      lit: () => stage.update({ lit: boxes() && new Set(boxes()) }),
      // The echo of this stage's own click could undo a later click or key.
      selected: () => unpack(value)?.picker === stage.id || stage.update({ selected: new Set(boxes()) }, false),
      wanted: () => stage.reveal([...(boxes() ?? [])]),
    };
    if (name in setters) setters[name]();
    else this.#setPart(element.querySelector(`[data-part="${name}"]`), value);
  }

  /** A part keeps its scroll position while it is about the same subject. A chosen row is brought into view. */
  #setPart(part, html) {
    const subject = () => part.querySelector("[data-subject]")?.dataset.subject;
    const scroller = () => part.querySelector(".gi-scroll") ?? part;
    const [before, top] = [subject(), scroller().scrollTop];
    setHtml(part, html);
    const pane = scroller();
    pane.scrollTop = subject() === before ? top : 0;
    const row = part.querySelector(".gi-chosen");
    if (row && (row.offsetTop < pane.scrollTop + 30 || row.offsetTop > pane.scrollTop + pane.clientHeight - 30)) {
      pane.scrollTop = row.offsetTop - pane.clientHeight / 2;
    }
  }

  #listenToSearch(ask) {
    let [timer, typed] = [0, ""];
    const send = () => {
      timer = 0;
      ask("search", typed);
    };
    this.search.addEventListener("input", () => {
      typed = this.search.value;
      clearTimeout(timer);
      timer = setTimeout(send, SEARCH_DELAY);
    });
    this.search.parentElement.addEventListener("click", ({ target }) => {
      if (target.dataset.action === "clear") this.search.value = "";
    });
    this.search.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      event.stopPropagation();
      if (timer) {
        clearTimeout(timer);
        send();
      }
      ask("match", event.shiftKey ? -1 : 1);
    });
  }
}
