// The page's half of widgets.canvas.Canvas: it hands the kernel's state to the viewer, and the user's actions back.

import { VIEWER_STATE, Viewer } from "../../inspector/drawing/web/viewer.js";

function download(name, view) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([view])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function render({ model, el }) {
  let hasAsked = false;
  const viewer = new Viewer(el, (action, value) => {
    hasAsked = true;
    model.send({ action, value });
  });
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
  // One widget can be shown in several places; only the one that was used saves the file.
  model.on("msg:custom", (message, buffers) => {
    if (hasAsked && message.download) download(message.download, buffers[0]);
    hasAsked = false;
  });
  apply();
  return () => viewer.stage.dispose();
}

export default { render };
