// A canvas widget on the page: it hands the kernel's state to the viewer, and the user's actions back.

import { VIEWER_STATE, Viewer } from "../../inspector/drawing/web/viewer.js";
import { connect } from "./kernel.js";

const SETTLING_MS = 800;

export function renderCanvas({ model, el }) {
  const ask = connect(model, el);
  const viewer = new Viewer(el, ask);
  const picture = keepPicture(model, el, viewer.stage, ask);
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
  const dispose = () => {
    picture.stop();
    viewer.stage.dispose();
  };
  return { stage: viewer.stage, dispose };
}

/** Hide the view's saved picture while this is on the page, and tell the kernel when the drawing has come to rest. */
function keepPicture(model, el, stage, ask) {
  const style = el.appendChild(document.createElement("style"));
  let [timer, told, changes] = [0, "", 0];
  const tell = () => {
    const { x, y, w } = stage.camera.view;
    const place = stage.isUntouched ? null : [Math.round(x + w / 2), Math.round(y)];
    if (told !== (told = `${changes} ${place}`)) ask("settled", place);
  };
  const wait = () => {
    clearTimeout(timer);
    if (model.get("_picture")) timer = setTimeout(tell, SETTLING_MS);
  };
  const hide = () => (style.textContent = model.get("_picture") && `.${model.get("_picture")} { display: none !important; }`);
  model.on("change:_picture", hide);
  model.on("msg:custom", ({ picture }) => picture && storePicture(model, picture));
  model.on("change:_colours", () => wait(changes++));
  model.on("change:_scene", () => wait(changes++));
  stage.canvas.addEventListener("gi-painted", wait);
  hide();
  return { stop: () => clearTimeout(timer) };
}

/** Write the picture into its output. Only JupyterLab and Notebook 7 let a widget reach the notebook. */
function storePicture(model, data) {
  for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const html = String(outputs.get(index).data["text/html"]);
      if (html.startsWith(`<img class="gi-picture ${model.get("_picture")}"`) && html !== data["text/html"]) {
        outputs.set(index, { output_type: "display_data", data, metadata: {} });
      }
    }
  }
}
