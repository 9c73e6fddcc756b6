"""Running the command and the outside runtimes as their users do, and judging outputs. None of it imports inspector."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime

from benchmarks.harness import INSPECTOR

COMMAND = shlex.split(os.environ.get("INSPECTOR_COMMAND", "")) or INSPECTOR
TOLERANCE = 1e-4
"""Relative to a tensor's largest magnitude."""

# A judge's script gets the model's path and the inputs' path. It saves the tensors named in want.npz as got.npz.
CAFFE = """
import os, sys, numpy as np
os.environ["GLOG_minloglevel"] = "2"
import caffe
net = caffe.Net(sys.argv[1], caffe.TEST, weights="out.caffemodel")
for name, value in np.load(sys.argv[2]).items():
    if name in net.inputs:
        net.blobs[name].data[...] = value
net.forward()
np.savez("got.npz", **{name: net.blobs[name].data for name in np.load("want.npz") if name in net.blobs})
"""

OPENCV = """
import sys, cv2, numpy as np
net = cv2.dnn.readNetFromONNX(sys.argv[1])
for name, value in np.load(sys.argv[2]).items():
    net.setInput(value, name)
names = list(np.load("want.npz"))
np.savez("got.npz", **dict(zip(names, net.forward(names))))
"""

# The toolkit gives outputs by position, and a Caffe net's have no order, so each takes the nearest of its size.
RKNN = """
import sys, numpy as np
from rknn.api import RKNN
inputs, want = np.load(sys.argv[2]), np.load("want.npz")
toolkit = RKNN()
toolkit.config(target_platform="rk3588")
onnx = sys.argv[1].endswith(".onnx")
assert not (toolkit.load_onnx(sys.argv[1]) if onnx else toolkit.load_caffe(sys.argv[1], blobs="out.caffemodel"))
assert not toolkit.build(do_quantization=False) and not toolkit.init_runtime()
got = toolkit.inference(inputs=list(inputs.values()), data_format=["nchw"] * len(inputs))
nearest = lambda w: min((g for g in got if g.size == w.size), key=lambda g: np.abs(g.ravel() - w.ravel()).max())
np.savez("got.npz", **{name: nearest(w) for name, w in want.items()})
"""

# Importing MNN.tools, as the `mnnconvert` command does, installs a logging client with pip, and each conversion is then
# reported over the network. There is no setting for that, so the package is barred and its native converter is called.
MNN = """
import sys; sys.modules["MNN.tools"] = None
import _tools, MNN, numpy as np
files = ["--prototxt", sys.argv[1], "--modelFile", "out.caffemodel", "--MNNModel", "out.mnn"]
_tools.mnnconvert(["mnnconvert", "-f", "CAFFE", *files])
net, got = MNN.Interpreter("out.mnn"), {}
session = net.createSession({"numThread": 1})
host = lambda x: MNN.Tensor(x.shape, MNN.Halide_Type_Float, x, MNN.Tensor_DimensionType_Caffe)
for name, tensor in net.getSessionInputAll(session).items():
    tensor.copyFrom(host(np.ascontiguousarray(np.load(sys.argv[2])[name], np.float32)))
assert net.runSession(session) == 0
for name, tensor in net.getSessionOutputAll(session).items():
    copy = host(np.zeros(tensor.getShape() or 1, np.float32))
    tensor.copyToHostTensor(copy)
    got[name.removesuffix("_raster_0")] = np.array(copy.getNumpyData())
np.savez("got.npz", **got)
"""

JUDGES = {
    "caffe": ("CAFFE_PYTHON", CAFFE),
    "opencv": (None, OPENCV),
    "opencv4": ("OPENCV4_PYTHON", OPENCV),
    "mnn": ("MNN_PYTHON", MNN),
    "rknn": ("RKNN_PYTHON", RKNN),
}
"""The variable that names each judge's Python, or None for this Python, and its script."""


class Miss(Exception):
    """Ends the check of a model that is not ok."""


class Refused(Miss):
    """The command exited cleanly with a reason."""


class Wrong(Miss):
    """The command's answer or its file is wrong."""


class Crashed(Miss):
    """The command ended with a traceback or a signal, or hung."""


def _process(command, work):
    try:
        return subprocess.run([*map(str, command)], cwd=work, capture_output=True, errors="replace", timeout=900)
    except subprocess.TimeoutExpired:
        raise Crashed("no answer in 15 minutes") from None


def _command(work, *arguments):
    done = _process([*COMMAND, *arguments], work)
    said = (done.stdout + done.stderr).strip()
    if done.returncode not in (0, 1, 2) or "Traceback (most recent call last)" in said or "No module named" in said:
        raise Crashed(said)
    return done, said


def inspector(work, *arguments):
    done, said = _command(work, *arguments)
    if done.returncode:
        raise Refused(said)


def compare(work, *arguments):
    """The report of `compare`, from its JSON."""
    report = json.loads(_command(work, "compare", *arguments, "--json")[0].stdout)
    if "error" in report:
        raise Refused(report["error"])
    return report


def shape_flags(inputs):
    """Conversion is told the shapes only, so that it cannot depend on the values that it is judged on."""
    return [f"--shape={name}={','.join(map(str, x.shape))}" for name, x in np.load(inputs).items() if x.ndim]


def run_onnx(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    arrays = np.load(inputs)
    values = session.run(None, {port.name: arrays[port.name] for port in session.get_inputs()})
    return {port.name: value for port, value in zip(session.get_outputs(), values, strict=True)}


def run_written_onnx(path, inputs):
    """The file must also pass ONNX's checker, and use standard ops only."""
    try:
        onnx.checker.check_model(path, full_check=True)
        if domains := {node.domain for node in onnx.load(path, load_external_data=False).graph.node} - {"", "ai.onnx"}:
            raise ValueError(f"it uses ops from {sorted(domains)}")
        return run_onnx(path, inputs)
    except Exception as error:
        raise Wrong(f"the file does not run: {error}") from error


def run_in(judge, work, model, inputs, want):
    """The tensors that `want` names, as the judge computes them."""
    variable, script = JUDGES[judge]
    np.savez(work / "want.npz", **want)
    done = _process([os.environ[variable] if variable else sys.executable, "-c", script, model, inputs], work)
    if done.returncode:
        raise Wrong(f"{judge} rejects the file: {done.stderr.split('***')[0] or f'status {done.returncode}'}")
    return dict(np.load(work / "got.npz"))


def fetch(got, name, shape=None):
    if name not in got:
        raise Wrong(f"no tensor named {name!r}")
    if shape is not None and got[name].shape != tuple(shape):
        raise Wrong(f"{name!r} has the shape {got[name].shape}, not {tuple(shape)}")
    return got[name].astype(np.float64)


def check_error(name, error, scale, tolerance=TOLERANCE):
    if not error <= tolerance * scale:
        raise Wrong(f"{name!r} is off by {error:.3g}; its largest magnitude is {scale:.3g}")


def check_outputs(got, want, tolerance, *, flat=False):
    """With `flat` only the sizes must agree, for runtimes that add or drop axes of size 1."""
    for name, value in want.items():
        values = fetch(got, name, None if flat and fetch(got, name).size == value.size else value.shape)
        check_error(name, np.abs(values.ravel() - value.ravel()).max(), np.abs(value).max(), tolerance)
