"""Installs an outside judge that the tests use, and prints its Python: `python3 -m benchmarks.judges opencv4`."""

import sys

from benchmarks.harness import peer

REQUIREMENTS = {
    "mnn": ["MNN==3.6.1"],
    "old-onnxruntime": ["onnxruntime==1.23.2"],  # The last for Intel Macs.
    "opencv4": ["opencv-python-headless<5"],
    # PPQ's generated protobuf code needs protobuf 3, and it uses parts of onnx that later releases dropped.
    "ppq": ["ppq==0.6.6", "torch==2.13.0", "onnx==1.14.1", "protobuf==3.20.3", "numpy<2", "setuptools"],
}

if __name__ == "__main__":
    print(peer(sys.argv[1], *REQUIREMENTS[sys.argv[1]]))
