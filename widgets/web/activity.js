// The page's half of widgets.activity.Activity. It also says when the kernel that made the view is gone.

import { listenForActions, setHtml } from "../../inspector/drawing/web/actions.js";
import { connect } from "./kernel.js";

const GONE_HTML = `<div class="gi-note gi-gone" role="alert">The kernel was restarted or stopped, so this view no
  longer answers. Run the cell again.</div>`.replace(/\s+/g, " ");

function render({ model, el }) {
  let isGone = false;
  const update = () => setHtml(el, isGone ? GONE_HTML : model.get("html"));
  const setGone = (value) => {
    isGone = value;
    for (const part of el.parentElement?.children ?? []) part.inert = isGone && part !== el;
    update();
  };
  const unheard = ({ target }) => el.parentElement?.contains(target) && setGone(true);
  el.classList.add("gi", "gi-markup", "gi-activity");
  listenForActions(el, connect(model, el));
  // At a restart, ipywidgets marks the box around this. Any other loss shows when a message is sent.
  const isMarked = () => el.closest(".jupyter-widgets-disconnected") !== null;
  model.on("comm_live_update", () => setTimeout(() => setGone(isMarked())));
  document.addEventListener("gi-gone", unheard);
  model.on("change:html", update);
  update();
  return () => document.removeEventListener("gi-gone", unheard);
}

export default { render };
