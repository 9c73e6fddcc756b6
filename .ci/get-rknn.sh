#!/usr/bin/env bash
# Installs Rockchip's rknn-toolkit2 2.5.0, with its simulator (needs Python 3.11, Linux x86-64)
# and prints the Python that can import it:
#
#     export RKNN_PYTHON=$(.ci/get-rknn.sh [PREFIX])
set -euo pipefail
prefix=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/rknn-toolkit2}

if [ ! -e "$prefix/installed" ]; then
  "${PYTHON:-python3}" -m venv "$prefix" >&2
  # These versions stand in for the toolkit's own requirements.
  "$prefix/bin/pip" install --quiet protobuf==4.25.4 psutil ruamel.yaml "scipy<1.14" tqdm \
    "opencv-python-headless<4.12" fast-histogram numpy==1.26.4 onnx==1.18.0 "onnxruntime<1.24" \
    torch==2.13.0 "setuptools<80" >&2
  "$prefix/bin/pip" install --quiet --no-deps rknn-toolkit2==2.5.0 >&2
  touch "$prefix/installed"
fi

"$prefix/bin/python" -c "from rknn.api import RKNN" >&2
echo "$prefix/bin/python"
