"""How long a click takes to show an activation of ResNet-50, and how much memory the view needs.

python -m benchmarks.activations [--browser]
"""

import argparse
import random
import statistics
import sys
import tempfile
import time

from benchmarks.harness import corpus_model, process, table

_TIMED_CLICK = """async (canvas, name) => {
    const panel = canvas.closest(".gi-viewer").querySelector(".gi-panel");
    window.answered = new Promise((resolve) => {
        canvas.addEventListener("pointerup", async () => {
            const start = performance.now(), frame = () => new Promise(requestAnimationFrame);
            while (panel.querySelector("[data-subject]")?.dataset.subject !== `op ${name}`) await frame();
            await Promise.all([...panel.querySelectorAll(".gi-activation img")].map((image) => image.decode()));
            await frame();
            resolve(panel.querySelector(".gi-activation") && performance.now() - start);
        }, {once: true, capture: true});
    });
}"""


def shuffled(names):
    """In no order, so that no click finds what the last one left."""
    return random.Random(0).sample(names, len(names))


def in_kernel(model):
    """The seconds of the first run, and those from the page's message to the panel's HTML for every op."""
    import inspector
    from widgets import ModelView

    view = ModelView(inspector.load(model))
    view.show_activations()
    start = time.perf_counter()
    ops, first, clicks = [node.name for node in view.activations.ops], time.perf_counter() - start, []
    canvas = view.graph_view
    for name in shuffled(ops):
        pick = {"serial": canvas._serial, "boxes": [canvas.scene.box_of[name]], "edge": -1, "picker": 0}
        start = time.perf_counter()
        canvas.actions["pick"](pick)
        clicks.append(time.perf_counter() - start)
        assert "gi-activation" in canvas._panel
    return first, clicks, sum(4 * summary.statistics.size for summary in view.activations.summaries.values())


def in_browser(model):
    """The seconds from the release of the button to the painted pictures, for every op."""
    from tests.browser.harness import Drawing, Jupyter, chromium

    with tempfile.TemporaryDirectory() as folder, Jupyter(folder) as jupyter, chromium() as browser:
        notebook = jupyter.open(browser)
        cell = notebook.run(f"from widgets import show\nview = show({str(model)!r})\nview.show_activations()")
        drawing, clicks = Drawing(cell), []
        for name in shuffled(notebook.value("[node.name for node in view.activations.ops]")):
            drawing.canvas.evaluate(_TIMED_CLICK, name)
            drawing.click(name)
            clicks.append(notebook.page.evaluate("window.answered") / 1000)
        notebook.close()
    return clicks


def spread(clicks):
    return f"{1000 * statistics.median(clicks):.0f} ms, {1000 * max(clicks):.0f} ms"


def peak(model):
    """Of a process that runs the model and reads every tensor back, with its runtime's process."""
    script = "import sys, inspector; s = inspector.activations(sys.argv[1]); [s.tensor(n).sum() for n in s.summaries]"
    return f"{process([sys.executable, '-c', script, model], repeat=1).megabytes:,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--browser", action="store_true", help="also time real clicks in JupyterLab")
    args, rows = parser.parse_args(), []
    for kind in ("onnx", "caffe"):
        model = corpus_model(kind, "resnet50")
        first, clicks, nbytes = in_kernel(model)
        real = spread(in_browser(model)) if args.browser else "not run"
        rows.append([kind, f"{first:.1f} s", spread(clicks), real, f"{nbytes / 1e6:,.0f} MB", peak(model)])
    clicks = [f"Click in {place} (median, slowest)" for place in ("the kernel", "JupyterLab")]
    table(["ResNet-50", "First run", *clicks, "All activations", "Peak memory"], rows)
