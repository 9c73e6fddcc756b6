"""Simplifying ONNX models beside onnxslim, as whole processes without verification: ops, time and memory.

`python -m benchmarks.onnx_to_onnx [--once] [NAME ...]`
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import onnx

from benchmarks import harness
from inspector.formats.onnx.model import all_protos

SENTENCE = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), "1,128")
TARGETS = ("1.05 or less", "3 or more", "0.5 or less")


def models():
    """Each one's name, a function that gives its path, and the shapes to fix."""
    for entry in json.loads((harness.CORPUS / "onnx" / "manifest.json").read_text("utf-8")):
        yield entry["name"], lambda name=entry["name"]: harness.corpus_model("onnx", name), {}
    for name, shapes in (("minilm", {}), ("minilm_fixed", SENTENCE)):
        yield name, lambda: harness.hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), shapes


def ops(path):
    """Those in bodies count too."""
    return sum(1 for _ in all_protos(onnx.load(path, load_external_data=False).graph.node))


def main(*arguments):
    repeat, names = 1 if "--once" in arguments else 3, set(arguments) - {"--once"}
    slim = [harness.peer("onnxslim", "onnxslim", "onnxruntime"), "-m", "onnxslim"]
    rows, ratios = [], []
    for name, model, shapes in models():
        if names and name not in names:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            path, our_file, their_file = model(), Path(scratch, "ours.onnx"), Path(scratch, "theirs.onnx")
            flags = [f"--shape={port}={shape}" for port, shape in shapes.items()]
            command = [*harness.INSPECTOR, "convert", path, "--to", "onnx", "-o", our_file, "--no-verify", *flags]
            ours = harness.process(command, repeat=repeat)
            flags = ["--input-shapes", *(f"{port}:{shape}" for port, shape in shapes.items())] if shapes else []
            theirs = harness.process([*slim, path, their_file, *flags], repeat=repeat)
            counts = ops(path), ops(our_file), ops(their_file)
        rows.append([name, *counts, ours, theirs])
        ratios.append((counts[1] / counts[2], theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes))
    harness.table(["Model", "Ops", "Ours", "onnxslim's", "Our process", "onnxslim's"], rows)
    titles = ("Ops, ours over onnxslim's", "Speed, ours over onnxslim's", "Memory, ours over onnxslim's")
    means = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    harness.table(["Geometric mean", "Measured", "Target"], zip(titles, means, TARGETS, strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
