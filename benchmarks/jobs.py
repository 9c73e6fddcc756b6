"""Times the jobs on ONNX models that `benchmarks.everything` leaves out, through Python, the command and the view."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from onnxruntime import quantization

import inspector
from benchmarks import harness
from benchmarks.everything import SENTENCE
from inspector import edits
from tests.browser.harness import Drawing, Jupyter, chromium

JOBS = ("opset 13", "onnx-opencv", "onnx-float16", "rank int8", "mix", "dump", "first NaN", "edit", "diff")


def prepared(source, shapes, folder):
    """The model with fixed shapes, its inputs, its int8 form, a dump, and a ratio that the int8 form just misses."""
    model, inputs, int8, dump = (folder / name for name in ("model.onnx", "x.npz", "int8.onnx", "dump"))
    inspector.convert(inspector.load(source, shapes=shapes), "onnx", simplify=False).save(model, verify=False)
    np.savez(inputs, **inspector.seeded_inputs(inspector.load(model)))
    quantization.quantize_dynamic(model, int8, weight_type=quantization.QuantType.QUInt8)
    inspector.dump(model, dump, inputs)
    return model, inputs, int8, dump, round(inspector.compare(model, int8, inputs).precision.snr_db + 3, 1)


def through_python(model, inputs, int8, dump, snr, out):
    graph = inspector.load(model)
    calls = [
        lambda: inspector.convert(graph, "onnx", opset=13).save(out),
        lambda: inspector.convert(graph, "onnx-opencv").save(out),
        lambda: inspector.convert(graph, "onnx-float16").save(out),
        lambda: inspector.compare(graph, int8, inputs).ranked,
        lambda: inspector.compare(graph, int8, inputs).mix(snr).save(out),
        lambda: inspector.compare(graph, dump, inputs).assert_ok(),
        lambda: inspector.activations(graph, inputs).first_nan,
        lambda: inspector.save(edits.rename_tensor(graph, graph.outputs[0], "renamed"), out),
        lambda: inspector.diff(graph, int8),
    ]
    return [harness.timed(call, repeat=1) for call in calls]


def through_command(model, inputs, int8, dump, snr, out):
    """No command edits."""
    commands = [
        ["convert", model, "--to", "onnx", "--opset", 13, "-o", out],
        ["convert", model, "--to", "onnx-opencv", "-o", out],
        ["convert", model, "--to", "onnx-float16", "-o", out],
        ["compare", model, int8, "--inputs", inputs],
        ["mix", model, int8, "--inputs", inputs, "--min-snr", snr, "-o", out],
        ["compare", model, dump, "--inputs", inputs],
        ["run", model, "--inputs", inputs, "--check"],
        None,
        ["diff", model, int8],
    ]
    return [
        words and harness.process([*harness.INSPECTOR, *words], repeat=1, statuses=(0, 1)).seconds for words in commands
    ]


def through_view(notebook, model, inputs, int8, dump, snr, out):
    """From running the cell, or from the first click, until the page shows the result."""
    notebook.run(f"graph, x, int8 = inspector.load({str(model)!r}), {str(inputs)!r}, inspector.load({str(int8)!r})")
    cell = None

    def show(arguments, awaited="canvas[data-drawn]"):
        nonlocal cell
        cell = notebook.run(f"view = show({arguments})")
        cell.locator(awaited).first.wait_for()

    def enter(label, text):
        cell.get_by_label(label, exact=True).fill(str(text))
        cell.get_by_label(label, exact=True).press("Enter")

    def press(button, awaited=None):
        cell.get_by_role("button", name=button, exact=True).click()
        if awaited:
            cell.get_by_text(awaited).first.wait_for(timeout=600_000)

    def save():
        out.unlink(missing_ok=True)
        press("Save…")
        cell.get_by_label("Save as").fill(str(out))
        press("Save", "Saved as")

    def converted(options):
        show(f"inspector.convert(graph, {options})")
        save()

    def mix():
        enter("Ratio to reach", snr)
        cell.locator(".gi-mix").get_by_text("back in float32").wait_for(timeout=600_000)
        press("Save this model", "Saved as")

    def first_nan():
        show("graph, inputs=x")
        press("First NaN", "None of the")

    def edit():
        press("Edit")
        enter(f"Name of {inspector.load(model).outputs[0]}", "renamed")
        save()

    calls = [
        lambda: converted("'onnx', opset=13"),
        lambda: converted("'onnx-opencv'"),
        lambda: converted("'onnx-float16'"),
        lambda: show("inspector.compare(graph, int8, x)", ".gi-mixing"),
        mix,
        lambda: show(f"inspector.compare(graph, {str(dump)!r}, x)", "text=no difference"),
        first_nan,
        edit,
        lambda: show("inspector.diff(graph, int8)"),
    ]
    times = [harness.timed(call, repeat=1) for call in calls]
    notebook.clear()
    return times


def main():
    models = [
        ("classifier, 30 kB", inspector.examples.classifier().files[0], {}),
        ("googlenet, 26 MB", harness.corpus_model("onnx", "googlenet"), {}),
        ("all-MiniLM-L6-v2, 90 MB", harness.hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), SENTENCE),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as scratch, Jupyter(scratch) as jupyter, chromium() as browser:
        notebook = jupyter.open(browser)
        Drawing(notebook.run("import inspector\nfrom widgets import show\nshow(inspector.examples.classifier())"))
        interfaces = {"Python": through_python, "command": through_command, "view": partial(through_view, notebook)}
        for title, path, shapes in models:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            files = *prepared(path, shapes, folder), folder / "out.onnx"
            for name, through in interfaces.items():
                rows.append((title, name, *("–" if time is None else f"{time:.2f}" for time in through(*files))))
    harness.table(("Model", "Through", *JOBS), rows)


if __name__ == "__main__":
    main()
