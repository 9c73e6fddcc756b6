// The page's half of widgets.canvas.Canvas.

import { renderCanvas } from "./viewing.js";

export default { render: (context) => renderCanvas(context).dispose };
