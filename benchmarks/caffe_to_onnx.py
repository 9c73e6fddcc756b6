"""Caffe to ONNX beside caffe2onnx, as whole processes and without verification.

Run it as `python -m benchmarks.caffe_to_onnx`.
"""

import tempfile
from pathlib import Path

from benchmarks import harness

MODELS = {"resnet50": 3, "fcn8s": 1}
"""Each model, and how many times the peer is timed on it."""


def main():
    peer = harness.peer("caffe2onnx", "caffe2onnx==2.0.1", "onnx==1.6.0", "protobuf==3.20.3", python="3.7")
    rows = []
    for name, repeat in MODELS.items():
        prototxt = harness.corpus_model("caffe", name)
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "model.onnx"
            ours = harness.process(
                [*harness.INSPECTOR, "convert", prototxt, "--to", "onnx", "-o", output, "--no-verify"]
            )
            output.unlink()
            theirs = harness.process(
                [peer, "-m", "caffe2onnx.convert", "--prototxt", prototxt, "--onnx", output], repeat=repeat, cwd=folder
            )
            # caffe2onnx exits with 0 when it fails to write.
            if not output.exists():
                raise RuntimeError(f"caffe2onnx wrote nothing for {name}.")
        speed, memory = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
        rows.append((name, ours, theirs, f"{speed:.1f}×", f"{memory:.0%}"))
    harness.table(["Caffe to ONNX", "graph-inspector", "caffe2onnx 2.0.1", "Speed", "Memory"], rows)


if __name__ == "__main__":
    main()
