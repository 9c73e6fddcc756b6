"""Times the jobs on ONNX models that `benchmarks.everything` leaves out, through Python and the command line."""

import tempfile
from pathlib import Path

import numpy as np
from onnxruntime import quantization

import inspector
from benchmarks import harness
from benchmarks.everything import SENTENCE
from inspector import edits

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
    edited = edits.rename_tensor(graph, graph.outputs[0], "renamed")
    calls = [
        lambda: inspector.convert(graph, "onnx", opset=13).save(out),
        lambda: inspector.convert(graph, "onnx-opencv").save(out),
        lambda: inspector.convert(graph, "onnx-float16").save(out),
        lambda: inspector.compare(graph, int8, inputs).ranked,
        lambda: inspector.compare(graph, int8, inputs).mix(snr).save(out),
        lambda: inspector.compare(graph, dump, inputs).assert_ok(),
        lambda: inspector.activations(graph, inputs).first_nan,
        lambda: inspector.save(edits.rename_tensor(graph, graph.outputs[0], "renamed"), out),
        lambda: inspector.diff(graph, edited),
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


def main():
    models = [
        ("classifier, 30 kB", inspector.examples.classifier().files[0], {}),
        ("googlenet, 26 MB", harness.corpus_model("onnx", "googlenet"), {}),
        ("all-MiniLM-L6-v2, 90 MB", harness.hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), SENTENCE),
    ]
    rows = []
    for title, path, shapes in models:
        with tempfile.TemporaryDirectory() as scratch:
            files = *prepared(path, shapes, Path(scratch)), Path(scratch, "out.onnx")
            for interface, times in {"Python": through_python(*files), "command": through_command(*files)}.items():
                rows.append((title, interface, *("–" if time is None else f"{time:.2f}" for time in times)))
    harness.table(("Model", "Through", *JOBS), rows)


if __name__ == "__main__":
    main()
