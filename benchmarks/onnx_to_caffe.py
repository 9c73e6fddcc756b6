"""Converting ONNX to Caffe as whole processes, without verification: beside PPQ, in memory, and as models grow."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks import harness, judges

PPQ_EXPORT = """
import sys
from ppq import TargetPlatform
from ppq.api import load_onnx_graph
from ppq.parser import CaffeExporter

graph = load_onnx_graph(sys.argv[1])
CaffeExporter().export(sys.argv[2], graph, input_shapes=[[1, 3, 224, 224]])
"""


def convert(model, folder, repeat=3):
    command = [*harness.INSPECTOR, "convert", model, "--to", "caffe", "-o", folder / "ours.prototxt", "--no-verify"]
    return harness.process(command, repeat=repeat)


def resnet50(folder):
    """The corpus model with a GlobalAveragePool, as older exports have. PPQ fails on its ReduceMean."""
    model = onnx.load(harness.corpus_model("onnx", "resnet50"))
    for node in model.graph.node:
        if node.op_type == "ReduceMean":
            node.CopyFrom(helper.make_node("GlobalAveragePool", node.input[:1], node.output, node.name))
    onnx.save(model, path := folder / "resnet50.onnx")
    return path


def chain(nodes):
    """A model of this many ops: residual blocks of a convolution, a gate and a few rearrangements."""
    weight = numpy_helper.from_array(np.ones((4, 4, 3, 3), np.float32), "weight")
    made, x = [], "x"
    for block in range(nodes // 5):
        conv, gate, gated, turned, y = (f"{name}{block}" for name in ("conv", "gate", "gated", "turned", "y"))
        made += [
            helper.make_node("Conv", [x, "weight"], [conv], conv, pads=[1] * 4),
            helper.make_node("Sigmoid", [conv], [gate], gate),
            helper.make_node("Mul", [conv, gate], [gated], gated),
            helper.make_node("Transpose", [gated], [turned], turned, perm=[0, 1, 3, 2]),
            helper.make_node("Add", [x, turned], [y], y),
        ]
        x = y
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4, 8, 8])] for name in ("x", x)]
    graph = helper.make_graph(made, "chain", *ports, [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def status(nodes, folder):
    onnx.save(chain(nodes), path := folder / f"chain{nodes}.onnx")
    return harness.process([*harness.INSPECTOR, "status", path, "--to", "caffe"])


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        resnet, vgg = resnet50(folder), harness.corpus_model("onnx", "vgg11")
        ppq = harness.peer("ppq", *judges.REQUIREMENTS["ppq"])
        ours, theirs = convert(resnet, folder), harness.process([ppq, "-c", PPQ_EXPORT, resnet, folder / "ppq"])
        large, size = convert(vgg, folder, repeat=1), vgg.stat().st_size / 1e6
        short, long = status(2_000, folder), status(20_000, folder)
    harness.table(
        ["Work", "Measured", "Beside", "Ratio", "Target"],
        [
            [
                "Convert ResNet-50",
                ours,
                f"PPQ: {theirs}",
                f"{theirs.seconds / ours.seconds:.1f} times as fast",
                "5 or more",
            ],
            [
                "Convert vgg11",
                large,
                f"its file: {size:,.0f} MB",
                f"{large.megabytes / size:.2f} times the size",
                "below 2.5",
            ],
            [
                "Status, 20,000 ops",
                long,
                f"2,000 ops: {short}",
                f"{long.seconds / short.seconds:.1f} times as long",
                "12 or less",
            ],
        ],
    )


if __name__ == "__main__":
    main()
