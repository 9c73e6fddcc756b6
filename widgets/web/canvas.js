// The page's half of widgets.canvas.Canvas: it hands the kernel's state to the viewer, and the user's actions back.

import { VIEWER_STATE, Viewer } from "../../inspector/drawing/web/viewer.js";
import { connect } from "./kernel.js";

function render({ model, el }) {
  const viewer = new Viewer(el, connect(model));
  // A scene comes with the colours and the selection that belong to it, so all changes of a message apply together.
  const changed = new Set(VIEWER_STATE);
  const apply = () => {
    for (const name of VIEWER_STATE) if (changed.delete(name)) viewer.set(name, model.get(`_${name}`));
  };
  for (const name of VIEWER_STATE) {
    model.on(`change:_${name}`, () => {
      changed.add(name);
      queueMicrotask(apply);
    });
  }
  apply();
  return () => viewer.stage.dispose();
}

export default { render };
