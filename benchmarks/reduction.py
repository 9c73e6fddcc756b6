"""Finding the ops of mobilenet_v3_small that OpenCV gets wrong, beside Polygraphy's `debug reduce`.

Both are whole processes. Polygraphy needs a check script, and finds one place; we find them all.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import onnx

from benchmarks import harness

CHECK = """
import sys, cv2, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
random = numpy.random.default_rng(0)
inputs = {port.name: random.standard_normal(port.shape, numpy.float32) for port in session.get_inputs()}
net = cv2.dnn.readNetFromONNX(sys.argv[1])
for name, values in inputs.items():
    net.setInput(values, name)
pairs = zip(session.run(None, inputs), net.forward([port.name for port in session.get_outputs()]))
sys.exit(any(abs(want - got).max() > 1e-3 * abs(want).max() for want, got in pairs))
"""
PEER = ("polygraphy", "onnx", "onnx_graphsurgeon", "onnxruntime", "opencv-python-headless>=5", "colored")


def main():
    model, python = harness.corpus_model("onnx", "mobilenet_v3_small"), harness.peer("polygraphy-reduce", *PEER)
    command = [*harness.INSPECTOR, "compare", model, "--runtimes", "onnxruntime", "opencv", "--json"]
    culprits = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["culprits"]
    ours = harness.process(command, statuses=(1,))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "check.py").write_text(CHECK)
        reduce = [python, python.with_name("polygraphy"), "debug", "reduce", model, "-o", "reduced.onnx"]
        check = ["--check", python, "check.py", "polygraphy_debug.onnx"]
        theirs = harness.process([*reduce, "--mode", "bisect", *check], cwd=folder)
        left = len(onnx.load(Path(folder, "reduced.onnx")).graph.node)
    rows = [
        ("graph-inspector", ours, len(culprits), max(len(culprit["b"]) for culprit in culprits)),
        ("Polygraphy", theirs, 1, left),
    ]
    harness.table(["tool", "time and memory", "places found", "ops in the largest"], rows)
    print(f"{theirs.seconds / ours.seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
