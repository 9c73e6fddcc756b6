"""Times each job through Python, the command line and the view, on a small, a usual and a ten times larger model."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import inspector
from benchmarks import harness
from tests.browser.harness import Drawing, Jupyter, chromium

JOBS = ("load", "draw", "status", "convert", "run", "compare", "export")
SENTENCE = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 128))


def residual_net(path, blocks, channels, size):
    """Blocks of Conv, Add and Relu with seeded weights, which are streamed to an external data file."""
    rng, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    shape, data = (channels, channels, 3, 3), path.with_suffix(".data")
    with data.open("wb") as stream:
        for block in range(blocks):
            values = (rng.random(shape, np.float32) - 0.5) * np.float32((channels * blocks) ** -0.5)
            weight = onnx.TensorProto(name=f"w{block}", data_type=1, dims=shape, data_location="EXTERNAL")
            for key, value in {"location": data.name, "offset": stream.tell(), "length": values.nbytes}.items():
                weight.external_data.add(key=key, value=str(value))
            values.tofile(stream)
            weights.append(weight)
            nodes.append(helper.make_node("Conv", [x, weight.name], [f"c{block}"], f"conv{block}", pads=[1] * 4))
            nodes.append(helper.make_node("Add", [x, f"c{block}"], [f"a{block}"], f"add{block}"))
            nodes.append(helper.make_node("Relu", [f"a{block}"], [x := f"r{block}"], f"relu{block}"))
    ports = [helper.make_tensor_value_info(name, 1, (1, channels, size, size)) for name in ("x", x)]
    graph = helper.make_graph(nodes, "residual", ports[:1], ports[1:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def through_python(path, shapes, to, out, repeat):
    graph = inspector.load(path, shapes=shapes)
    conversion = inspector.convert(graph, to)
    report = inspector.compare(conversion)
    calls = [
        lambda: inspector.load(path, shapes=shapes),
        lambda: inspector.draw(graph, out.with_suffix(".html")),
        lambda: inspector.convert(graph, to),
        lambda: conversion.save(out),
        lambda: inspector.run(graph),
        lambda: inspector.compare(conversion),
        lambda: report.save(out.with_suffix(".html")),
    ]
    return [harness.timed(call, repeat=repeat) for call in calls]


def through_command(path, shapes, to, out, repeat):
    """Whole processes. No command only loads, and exporting includes the comparison."""
    model = [path, *(f"--shape={name}={','.join(map(str, shape))}" for name, shape in shapes.items())]
    commands = [
        ["draw", *model, "-o", out.with_suffix(".html")],
        ["status", *model, "--to", to],
        ["convert", *model, "--to", to, "-o", out],
        ["run", *model, "-o", out.with_suffix(".npz")],
        ["compare", *model, "--to", to],
        ["compare", *model, "--to", to, "--html", out.with_suffix(".html")],
    ]
    return [None, *(harness.process([*harness.INSPECTOR, *command], repeat=repeat).seconds for command in commands)]


def through_view(notebook, path, shapes, to, out):
    """From running a cell until the page shows its result. Drawing includes loading."""
    cell = None

    def draw():
        nonlocal cell
        cell = notebook.run(f"view = show(inspector.load({str(path)!r}, shapes={shapes!r}))")
        Drawing(cell)

    def status():
        cell.get_by_label("Convert to").select_option(label=to)
        cell.get_by_role("tab", name="Compare").and_(cell.locator(":enabled")).wait_for()

    def compare():
        cell.get_by_role("tab", name="Compare").click()
        cell.get_by_text("no difference").first.wait_for(timeout=600_000)

    def export():
        notebook.run(f"view.report.save({str(out.with_suffix('.html'))!r})")

    times = {job.__name__: harness.timed(job, repeat=1) for job in (draw, status, compare, export)}
    notebook.value("view.close()")
    notebook.clear()
    return [times.get(job) for job in JOBS]


def main():
    with tempfile.TemporaryDirectory() as scratch, Jupyter(scratch) as jupyter, chromium() as browser:
        folder = Path(scratch)
        models = [
            ("classifier, 30 kB", inspector.examples.classifier().files[0], {}, 3),
            ("resnet50, 102 MB", harness.corpus_model("onnx", "resnet50"), {}, 1),
            ("Caffe resnet50, 103 MB", harness.corpus_model("caffe", "resnet50"), {}, 1),
            ("all-MiniLM-L6-v2, 90 MB", harness.hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), SENTENCE, 1),
            ("1,290 generated ops, 1 GB", residual_net(folder / "large.onnx", 430, 256, 14), {}, 1),
        ]
        notebook = jupyter.open(browser)
        Drawing(notebook.run("import inspector\nfrom widgets import show\nshow(inspector.examples.classifier())"))
        rows = []
        for title, path, shapes, repeat in models:
            to, out = ("caffe", folder / "out.prototxt") if path.suffix == ".onnx" else ("onnx", folder / "out.onnx")
            for interface, times in {
                "Python": through_python(path, shapes, to, out, repeat),
                "command": through_command(path, shapes, to, out, repeat),
                "view": through_view(notebook, path, shapes, to, out),
            }.items():
                rows.append((title, interface, *("–" if time is None else f"{time:.2f}" for time in times)))
                print(*rows[-1], file=sys.stderr)
        harness.table(("Model", "Through", *JOBS), rows)

        huge = residual_net(folder / "huge.onnx", 80, 1024, 7)
        opening = [sys.executable, "-c", "import inspector, sys; inspector.load(sys.argv[1])", huge]
        rows = [
            ("`--help`", harness.process([*harness.INSPECTOR, "--help"])),
            ("Open a 3 GB model with external data", harness.process(opening)),
        ]
        harness.table(("Whole process", "Time and memory"), rows)


if __name__ == "__main__":
    main()
