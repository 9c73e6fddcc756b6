// The page's half of widgets.markup.Markup.

import { listenForActions, setHtml } from "../../inspector/drawing/web/actions.js";
import { connect } from "./kernel.js";

function render({ model, el }) {
  const update = () => setHtml(el, model.get("html"));
  el.classList.add("gi", "gi-markup");
  listenForActions(el, connect(model));
  model.on("change:html", update);
  update();
}

export default { render };
