// The page's half of widgets.activity.Activity. It also says when the kernel that made the view is gone.

import { listenForActions, setHtml } from "../../inspector/drawing/web/actions.js";
import { connect } from "./kernel.js";

const GONE_HTML = `<div class="gi-note gi-gone" role="alert">The kernel was restarted or stopped, so this view no
  longer answers. Run the cell again.</div>`.replace(/\s+/g, " ");

function render({ model, el }) {
  let wasGone = false;
  // ipywidgets gives this class to the element of every widget whose kernel is gone.
  const isGone = () => el.classList.contains("jupyter-widgets-disconnected");
  const update = () => setHtml(el, isGone() ? GONE_HTML : model.get("html"));
  const watcher = new MutationObserver(() => {
    if (wasGone === (wasGone = isGone())) return;
    for (const part of el.parentElement?.children ?? []) part.inert = wasGone && part !== el;
    update();
  });
  el.classList.add("gi", "gi-markup", "gi-activity");
  watcher.observe(el, { attributeFilter: ["class"] });
  listenForActions(el, connect(model));
  model.on("change:html", update);
  update();
  return () => watcher.disconnect();
}

export default { render };
