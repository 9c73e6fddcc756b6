"""Comparing two ResNet-50s beside Polygraphy, a model with 10 GB of activations, and verifying large nets.

All are whole processes.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import harness, planting
from inspector import formats

BLOCKS, SHAPE = 50, (1, 16, 1024, 1024)
"""Three ops in each block and 67 MB from each op make 10 GB."""

LOADER = """
import numpy
def load_data():
    yield dict(numpy.load({!r}))
"""


def resnets(folder):
    """The corpus model, a copy with one wrong pad, that copy fused and renamed, and the op at fault."""
    original = harness.corpus_model("onnx", "resnet50")
    graph = formats.load(original)
    sites = [node for node in graph.nodes if node.op == "Conv" and planting.shifted_padding(graph, node)]
    faulty = planting.shifted_padding(graph, site := sites[len(sites) // 2])
    formats.write(faulty, folder / "faulty.onnx")
    return original, folder / "faulty.onnx", planting.disguise(faulty, folder).path, site.name


def ours(a, b, culprit, *flags, repeat=3):
    command = [*harness.INSPECTOR, "compare", a, b, *flags, "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    assert [found["a"] for found in report["culprits"]] == [[culprit]], report["culprits"]
    return harness.process(command, statuses=(1,), repeat=repeat)


def polygraphy(a, b, inputs, folder):
    """Its two commands one after the other: their times add up, and the larger peak counts."""
    python = harness.peer("polygraphy", "polygraphy", "onnx", "onnxruntime", "colored")
    (folder / "loader.py").write_text(LOADER.format(str(inputs)))
    run = [python, python.with_name("polygraphy"), "run"]
    flags = ["--onnxrt", "--onnx-outputs", "mark", "all", "--data-loader-script", folder / "loader.py"]
    first = harness.process([*run, a, *flags, "--save-outputs", folder / "a.json"])
    second = harness.process([*run, b, *flags, "--load-outputs", folder / "a.json"], statuses=(1,))
    return harness.Measure(first.seconds + second.seconds, max(first.megabytes, second.megabytes))


def deep_model(path, wrong_block=None):
    """A residual chain of 1×1 convolutions on a very large picture."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for block in range(BLOCKS):
        kernel = random.normal(0, 0.05, (SHAPE[1], SHAPE[1], 1, 1)).astype(np.float32)
        weights.append(numpy_helper.from_array(kernel.swapaxes(0, 1) if block == wrong_block else kernel, f"w{block}"))
        nodes += [
            helper.make_node("Conv", [f"x{block}", f"w{block}"], [f"c{block}"], f"conv{block}"),
            helper.make_node("Relu", [f"c{block}"], [f"r{block}"], f"relu{block}"),
            helper.make_node("Add", [f"x{block}", f"r{block}"], [f"x{block + 1}"], f"add{block}"),
        ]
    ports = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE)] for name in ("x0", f"x{BLOCKS}"))
    graph = helper.make_graph(nodes, "deep", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def verifying(name, folder, *flags):
    convert = [*harness.INSPECTOR, "convert", harness.corpus_model("caffe", name), "--to", "onnx", *flags]
    return f"Convert and verify {name}", harness.process([*convert, "-o", folder / "out.onnx"], repeat=1), "", ""


def main():
    os.environ.pop("CAFFE_PYTHON", None)  # Few users have it.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        original, faulty, disguised, site = resnets(folder)
        inputs = original.with_name("inputs.npz")
        theirs, plain = polygraphy(original, faulty, inputs, folder), ours(original, faulty, site, "--inputs", inputs)
        speed, memory = theirs.seconds / plain.seconds, plain.megabytes / theirs.megabytes
        deep = deep_model(folder / "deep.onnx"), deep_model(folder / "wrong.onnx", BLOCKS // 2)
        rows = [
            ("Two ResNet-50s, one wrong pad", plain, theirs, f"{speed:.1f} times as fast, {memory:.0%} of the memory"),
            ("The same, fused and renamed", ours(original, disguised, site, "--inputs", inputs), "", ""),
            ("10 GB of activations, one fault", ours(*deep, f"conv{BLOCKS // 2}", repeat=1), "", ""),
            verifying("pspnet_se_resnet50", folder),
            verifying("fcn8s", folder, "--shape=data=1,3,H,W"),
        ]
    harness.table(["work", "graph-inspector", "Polygraphy, two runs", "ratio"], rows)


if __name__ == "__main__":
    main()
