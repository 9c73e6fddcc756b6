"""What verifying costs: a verified conversion, over an unverified one plus one `run` of each side, as processes."""

import os
import tempfile
from pathlib import Path

from benchmarks import harness

MODELS = [("onnx", "resnet50"), ("caffe", "resnet50"), ("onnx", "swin_t"), ("caffe", "openpose_lightweight")]


def row(kind, name, folder):
    source = harness.corpus_model(kind, name)
    to, out = ("caffe", folder / "out.prototxt") if kind == "onnx" else ("onnx", folder / "out.onnx")
    convert = [*harness.INSPECTOR, "convert", source, "--to", to, "-o", out]
    parts = harness.process([*convert, "--no-verify"]).seconds
    for model in (source, out):
        parts += harness.process([*harness.INSPECTOR, "run", model, "-o", folder / "y.npz"]).seconds
    verified = harness.process(convert).seconds
    return f"{name} to {to}", f"{verified:.2f} s", f"{parts:.2f} s", f"{verified / parts:.1f}"


def main():
    os.environ.pop("CAFFE_PYTHON", None)  # Few users have it.
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(kind, name, Path(folder)) for kind, name in MODELS]
    harness.table(["conversion", "verified", "unverified, and two runs", "ratio"], rows)


if __name__ == "__main__":
    main()
