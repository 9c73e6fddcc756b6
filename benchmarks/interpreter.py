"""The NumPy interpreter beside real Caffe, and how long Caffe models take to open.

    python -m benchmarks.interpreter [MODEL ...]

It needs CAFFE_PYTHON. Both sides time a forward pass of a loaded net, after one to warm up, each with its own BLAS.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import CORPUS, corpus_model, table, timed
from inspector.formats import caffe
from inspector.runtimes.interpreter import Interpreter

REPEAT = 5

CAFFE_FORWARD = """
import statistics, sys, time, caffe, numpy as np
prototxt, weights, inputs, repeat = sys.argv[1:]
net = caffe.Net(prototxt, caffe.TEST, weights=weights)
for name, values in np.load(inputs).items():
    net.blobs[name].data[...] = values
times = []
for _ in range(1 + int(repeat)):
    start = time.perf_counter()
    net.forward()
    times.append(time.perf_counter() - start)
print(statistics.median(times[1:]))
"""


def forward_times(name):
    """Seconds for one forward pass: ours, and Caffe's."""
    prototxt = corpus_model("caffe", name)
    weights, arrays = prototxt.with_suffix(".caffemodel"), prototxt.with_name("inputs.npz")
    inputs = dict(np.load(arrays))
    graph = caffe.read(prototxt, weights, shapes={name: values.shape for name, values in inputs.items()})
    with tempfile.TemporaryDirectory() as folder:
        # Written out again, the net has the inputs' shapes and no data layers, which would need a database.
        bare = Path(folder, "net.prototxt")
        caffe.write(graph, bare, bare=True)
        command = [os.environ["CAFFE_PYTHON"], "-c", CAFFE_FORWARD, bare, weights, arrays, str(REPEAT)]
        theirs = float(subprocess.check_output(command, env=os.environ | {"GLOG_minloglevel": "2"}))
    session = Interpreter().open(graph)
    dict(session(inputs))
    return timed(lambda: dict(session(inputs)), repeat=REPEAT), theirs


def chain(layers):
    """A prototxt of residual blocks, no two of whose convolutions have the same settings."""
    lines = ['input: "b0" input_shape { dim: [1, 8, 16, 16] }']
    for index in range(layers // 4):
        old, new = f'bottom: "b{index}"', f'bottom: "c{index}"'
        fields = f"num_output: 8 kernel_size: 3 pad: 1 bias_filler {{ value: {index} }}"
        lines += [
            f'layer {{ name: "c{index}" type: "Convolution" {old} top: "c{index}" convolution_param {{ {fields} }} }}',
            f'layer {{ name: "n{index}" type: "BatchNorm" {new} top: "c{index}" }}',
            f'layer {{ name: "r{index}" type: "ReLU" {new} top: "c{index}" }}',
            f'layer {{ name: "b{index + 1}" type: "Eltwise" {old} {new} top: "b{index + 1}" }}',
        ]
    return "\n".join(lines)


def opening_times():
    for name in ("lenet", "resnet50", "densenet121", "fcn8s"):
        prototxt = corpus_model("caffe", name)
        yield name, f"{timed(partial(caffe.read, prototxt, prototxt.with_suffix('.caffemodel'))):.3f}"
    for layers in (2_000, 20_000):
        yield f"{layers:,} generated layers", f"{timed(partial(caffe.parse, chain(layers))):.3f}"


def main(names):
    manifest = json.loads((CORPUS / "caffe" / "manifest.json").read_text("utf-8"))
    times = {name: forward_times(name) for name in names or [m["name"] for m in manifest if m["oracle"] == "caffe 1.0"]}
    rows = [(name, f"{1000 * a:.2f}", f"{1000 * b:.2f}", f"{a / b:.2f}") for name, (a, b) in times.items()]
    mean = statistics.geometric_mean(ours / theirs for ours, theirs in times.values())
    rows.append((f"geometric mean of {len(times)}", "", "", f"{mean:.2f}"))
    table(["Forward pass", "Interpreter, ms", "Caffe, ms", "Ratio"], rows)
    table(["Opening", "Seconds"], opening_times())


if __name__ == "__main__":
    main(sys.argv[1:])
