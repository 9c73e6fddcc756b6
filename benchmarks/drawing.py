"""From `show(path)` in a fresh kernel to a drawn graph, beside Netron in the same Chromium; then its answers."""

import socket
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import inspector
from benchmarks import harness
from tests.browser.harness import Drawing, Jupyter, chromium

REPEAT = 3
IMPORT = "from widgets import show"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def transformer(path, ops):
    """An encoder of about this many ops, named as PyTorch names them, with a mask that every layer reads."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def constant(name, values):
        weights.append(numpy_helper.from_array(values, name))
        return name

    def op(scope, kind, *inputs, **attributes):
        name = f"{scope}/{kind}"
        nodes.append(helper.make_node(kind, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def weight(name, *shape):
        return constant(name, rng.normal(0, 0.1, shape).astype(np.float32))

    def linear(scope, x, inputs, outputs):
        product = op(scope, "MatMul", x, weight(f"{scope}.weight", inputs, outputs))
        return op(scope, "Add", product, weight(f"{scope}.bias", outputs))

    def norm(scope, x):
        return op(scope, "LayerNormalization", x, weight(f"{scope}.weight", 16), weight(f"{scope}.bias", 16))

    def heads(scope, x, perm):
        return op(scope, "Transpose", op(scope, "Reshape", linear(scope, x, 16, 16), split), perm=perm)

    split, join = constant("split", np.array([1, 8, 2, 8])), constant("join", np.array([1, 8, 16]))
    root, x, layer = constant("root", np.array(8**0.5, np.float32)), "x", 0
    while len(nodes) < ops:
        attention, mlp = f"/layers.{layer}/attention", f"/layers.{layer}/mlp"
        y = norm(f"{attention}/norm", x)
        scores = op(
            f"{attention}/scores",
            "MatMul",
            heads(f"{attention}/query", y, [0, 2, 1, 3]),
            heads(f"{attention}/key", y, [0, 2, 3, 1]),
        )
        scores = op(f"{attention}/scores", "Add", op(f"{attention}/scores", "Div", scores, root), "mask")
        y = op(attention, "MatMul", op(attention, "Softmax", scores), heads(f"{attention}/value", y, [0, 2, 1, 3]))
        y = op(attention, "Reshape", op(attention, "Transpose", y, perm=[0, 2, 1, 3]), join)
        x = op(attention, "Add", x, linear(f"{attention}/out", y, 16, 16))
        y = op(mlp, "Relu", linear(f"{mlp}/up", norm(f"{mlp}/norm", x), 16, 32))
        x = op(mlp, "Add", x, linear(f"{mlp}/down", y, 32, 16))
        layer += 1
    shapes = {"x": [1, 8, 16], "mask": [1, 1, 8, 8], x: [1, 8, 16]}
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    graph = helper.make_graph(nodes, "transformer", ports[:2], ports[2:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


_NOTE_DRAWING = """() => {
    window.drawnAt = 0;
    const observer = new MutationObserver((changes) => {
        if (changes.some(({target}) => target.hasAttribute("data-drawn"))) window.drawnAt ||= performance.now();
    });
    observer.observe(document.body, {subtree: true, attributeFilter: ["data-drawn"]});
}"""


def until_drawn(notebook, source):
    """Seconds by the page's clock from the command that runs a cell, and its output."""
    notebook.page.wait_for_timeout(500)
    notebook.page.evaluate("window.drawnAt = 0")
    cell = notebook.run(source)
    notebook.page.wait_for_function("window.drawnAt")
    return notebook.page.evaluate("window.drawnAt - window.cellStarted") / 1000, cell


def fresh_notebook(jupyter, browser):
    """A new page with an empty cache, and a new kernel that has come to rest."""
    notebook = jupyter.open(browser)
    notebook.value("0")
    notebook.page.wait_for_timeout(2000)
    notebook.page.evaluate(_NOTE_DRAWING)
    return notebook


def ours(jupyter, browser, path):
    """Seconds for a kernel's first view with the import in its cell; for that after the import; and for its second."""
    show = f"view = show({str(path)!r})"
    notebook = fresh_notebook(jupyter, browser)
    with_import, _ = until_drawn(notebook, f"{IMPORT}\n{show}")
    notebook.close()
    notebook = fresh_notebook(jupyter, browser)
    notebook.run(IMPORT)
    first, _ = until_drawn(notebook, show)
    notebook.value("view.close()")
    notebook.clear()
    second, _ = until_drawn(notebook, show)
    notebook.close()
    return with_import, first, second


_START_NETRON = """
import sys, time
start = time.perf_counter()
import netron
netron.start(sys.argv[1], ("127.0.0.1", int(sys.argv[2])), False)
print("started", time.perf_counter() - start)
input()
"""


@contextmanager
def netron_server(path):
    """Its address, and the seconds that importing and starting it took."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [harness.peer("netron", "netron"), "-u", "-c", _START_NETRON, path, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            line = next(line for line in server.stdout if line.startswith(b"started"))
            yield f"http://127.0.0.1:{port}", float(line.split()[1])
        finally:
            server.terminate()


_NOTE_NETRON = """
    document.cookie = "consent=1";  // or else it asks about cookies; no request of this browser can leave the machine
    const timer = setInterval(() => {
        if (document.body?.classList.contains("default") && document.querySelector("#canvas .graph-node")) {
            clearInterval(timer);
            console.info("drawn", performance.now());
        }
    }, 10);
"""


def netron(browser, path):
    """Seconds for Netron's first view in a new page with an empty cache: with its server's start, and without."""
    page = browser.new_context(viewport={"width": 1400, "height": 1000}).new_page()
    page.add_init_script(_NOTE_NETRON)
    with netron_server(path) as (url, starting):
        with page.expect_console_message(lambda message: message.text.startswith("drawn"), timeout=120_000) as drawn:
            page.goto(url)
        seconds = float(drawn.value.text.split()[1]) / 1000
    page.context.close()
    return starting + seconds, seconds


def medians(measure):
    return [statistics.median(column) for column in zip(*(measure() for _ in range(REPEAT)), strict=True)]


def first_views(jupyter, browser, models):
    for name, path in models.items():
        theirs = medians(partial(netron, browser, path))
        *first, second = medians(partial(ours, jupyter, browser, path))
        after_import, with_import = (
            (f"{a:.2f} s", f"{b:.2f} s", f"{b / a:.1f}×") for a, b in zip(first[::-1], theirs[::-1], strict=True)
        )
        yield name, f"{len(inspector.load(path).nodes):,}", *after_import, *with_import, f"{second:.2f} s"


_PAN = """async (canvas, zoom) => {
    const {stage} = canvas, frames = 120;
    stage.camera.zoom = zoom || stage.camera.zoomFor(stage.camera.whole);
    stage.camera.moveTo(stage.scene.width / 2, stage.scene.height / 2);
    await new Promise(requestAnimationFrame);
    const start = performance.now();
    for (let frame = 0; frame < frames; frame++) {
        stage.camera.panBy(0, frame < frames / 2 ? 3 : -3);
        stage.moved();
        await new Promise(requestAnimationFrame);
    }
    return frames * 1000 / (performance.now() - start);
}"""

_NOTE_ANSWER = """(element) => {
    window.answered = 0;
    let pressed = 0;
    addEventListener("pointerup", () => pressed = performance.now(), {once: true, capture: true});
    const observer = new MutationObserver(() => {
        observer.disconnect();
        requestAnimationFrame(() => window.answered = performance.now() - pressed);
    });
    observer.observe(element, {childList: true});
}"""


def answer(page, element, clicks):
    """The median milliseconds from a real click to the frame in which `element` has its new contents."""
    times = []
    for click in clicks:
        page.wait_for_timeout(300)
        element.evaluate(_NOTE_ANSWER)
        click()
        times.append(page.wait_for_function("window.answered").json_value())
    return f"{statistics.median(times):.0f} ms"


def responsiveness(notebook, cell):
    drawing, page = Drawing(cell), notebook.page
    rows = [
        (f"Pan, {label}", f"{drawing.canvas.evaluate(_PAN, zoom):.0f} frames a second")
        for label, zoom in (("full size", 1), ("zoomed out to a quarter", 0.25), ("whole graph", 0))
    ]
    clicks = [lambda layer=layer: drawing.click(f"/layers.{layer}/mlp/Relu") for layer in range(100, 600, 100)]
    rows.append(("Click an op, to its side panel", answer(page, cell.locator(".gi-panel"), clicks)))
    cell.get_by_label("Convert to").select_option(label="caffe")
    cell.get_by_role("tab", name="Steps").click()
    Drawing(cell, 1)
    step = cell.get_by_role("button", name="Next", exact=True)
    card = cell.locator(".gi-markup:has(.gi-step)")
    return [*rows, ("Next step, to its card", answer(page, card, [step.click] * 5))]


def exports(path):
    graph = inspector.load(path)
    for suffix in (".html", ".svg", ".png", ".pdf"):
        seconds = harness.timed(partial(inspector.draw, graph, path.with_suffix(suffix)), repeat=1)
        yield f"Save as {suffix}", f"{seconds:.1f} s"


def main():
    with tempfile.TemporaryDirectory() as folder, Jupyter(folder) as jupyter, chromium() as browser:
        models = {
            "resnet50": harness.corpus_model("onnx", "resnet50"),
            "swin_t": harness.corpus_model("onnx", "swin_t"),
            "generated transformer": transformer(Path(folder, "1800.onnx"), 1800),
            "piper en_US-ljspeech-medium": harness.hub_model(*PIPER),
        }
        first = ("First show()", "Netron's page", "Faster by", "With the import", "With Netron's start", "Faster by")
        harness.table(("Model", "Ops", *first, "Second show()"), first_views(jupyter, browser, models))
        path = transformer(Path(folder, "20000.onnx"), 20_000)
        notebook = fresh_notebook(jupyter, browser)
        notebook.run(IMPORT)
        seconds, cell = until_drawn(notebook, f"view = show({str(path)!r})")
        rows = [("First show()", f"{seconds:.2f} s"), *responsiveness(notebook, cell), *exports(path)]
        harness.table(("At 20,000 ops", "Result"), rows)


if __name__ == "__main__":
    main()
