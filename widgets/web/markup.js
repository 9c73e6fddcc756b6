// The page's half of widgets.markup.Markup.

import { listenForActions, setHtml } from "../../inspector/drawing/web/actions.js";
import { connect } from "./kernel.js";

function render({ model, el }) {
  const fill = () => {
    const entries = new Map(Object.entries(model.get("entries")));
    for (const field of el.querySelectorAll("input, select")) {
      const entry = entries.get(field.getAttribute("aria-label"));
      if (entry === undefined || field === document.activeElement) continue;
      if (field.type === "checkbox") field.checked = entry;
      else field.value = field.defaultValue = entry;
    }
  };
  const update = () => {
    setHtml(el, model.get("html"));
    fill();
  };
  el.classList.add("gi", "gi-markup");
  listenForActions(el, connect(model, el));
  model.on("change:html", update);
  model.on("change:entries", fill);
  update();
}

export default { render };
