"""What must hold on every operating system, and with another build of onnxruntime. CI runs these on Windows too."""

import _thread
import os
import platform
import subprocess
import sys
import tempfile
import threading
import venv

import numpy as np
import onnx
import psutil
import pytest

import inspector
from inspector import runtimes
from inspector.base.errors import InputError, RunError
from inspector.runtimes.engines import ort
from tests.onnx_format.models import parse

ENDLESS = """g (float[1] x, int64 turns) => (y) <bool go = {1}> {
    y = Loop(turns, go, x) <body = turn (int64 i, bool on, float[1] a) => (bool more, float[1] b) {
        more = Identity(on)  b = Neg(a)
    }>
}"""
X = np.float32([2])
traps = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 traps on this division")

FAKE_ONNXRUNTIME = """
import pathlib
__version__, package_name = "1.2.3", {build!r}
get_available_providers = lambda: ["CPUExecutionProvider", "CUDAExecutionProvider"][: 1 + ("gpu" in package_name)]
disable_telemetry_events = pathlib.Path(__file__).with_name("silenced").touch
"""


def looping():
    session = runtimes.get("onnxruntime").open(inspector.load(parse(ENDLESS)))
    return lambda turns: dict(session({"x": X, "turns": turns}))["y"]


def worker():
    return psutil.Process(ort.process()._child.process.pid)


def interrupt():
    """As a kernel is interrupted: by a signal, or on Windows by a flag that Python checks between instructions."""
    _thread.interrupt_main() if sys.platform == "win32" else psutil.Process().send_signal(2)


def test_an_interrupt_stops_a_model_that_never_ends():
    run = looping()
    run(1)
    busy = worker()
    threading.Timer(0.5, interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        run(2**62)
    assert not busy.is_running()
    assert run(3) == -X


def test_a_worker_that_dies_is_an_error_and_starts_again():
    run = looping()
    run(1)
    threading.Timer(0.5, worker().kill).start()
    with pytest.raises(RunError, match=r"\(Loop\): it (was killed|exited with status)"):
        run(2**62)
    assert run(3) == -X


def test_writing_to_a_dead_worker_is_an_error_of_ours():
    ort.process().start()
    child = ort.process()._child
    child.process.kill()
    child.process.wait()
    with pytest.raises(RunError):
        child.ask({"forget": [], "call": "run", "arguments": {"inputs": np.zeros(1 << 20)}})


def test_a_busy_worker_ends_with_its_parent(tmp_path):
    onnx.save(parse(ENDLESS), tmp_path / "endless.onnx")
    script = """
import os, threading, numpy, inspector
from inspector.runtimes.engines import ort
run = lambda turns: inspector.run("endless.onnx", dict(x=numpy.float32([1]), turns=numpy.array(turns)))
run(1)
print(ort.process()._child.process.pid, flush=True)
threading.Timer(1, os._exit, [0]).start()
run(2**62)"""
    pid = int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    for _ in range(600):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return
        threading.Event().wait(0.05)
    pytest.fail("The worker is still running.")


@traps
def test_a_crash_is_named():
    graph = inspector.load(parse("g (int32[2] x) => (y) <int32[2] b = {-1, 1}> { [bad] y = Div(x, b) }"))
    with pytest.raises(RunError, match=r"'bad' \(Div\): it aborted \((Floating|Integer)"):
        inspector.run(graph, np.int32([-(2**31), 1]))


@pytest.mark.parametrize("name", ["aux", "CON", "nul.0", "a:b", "a?", "dot."])
def test_any_tensor_can_be_dumped(name, tmp_path):
    model = parse("g (float[3] x) => (y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    graph, x = inspector.load(model), np.float32([1, 2, 3])
    inspector.dump(graph, tmp_path / "dump", x)
    report = inspector.compare(graph, tmp_path / "dump", x)
    assert report.ok and [layer.tensor_a for layer in report.layers] == [name]


@pytest.mark.parametrize(("name", "external"), [("模 型.onnx", False), ("模 型.onnx", True), ("model.onnx", True)])
def test_opencv_opens_files_under_any_name(name, external, tmp_path, monkeypatch):
    (folder := tmp_path / "é 李").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    model = parse("g (float[1, 3] x) => (float[1, 3] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([[1, 2, 3]]), "w"))
    if external:
        onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], "weights")
        (folder / "weights").write_bytes(weight.raw_data)
        weight.ClearField("raw_data")
    (folder / name).write_bytes(model.SerializeToString())
    inspector.compare(folder / name, runtimes=("onnxruntime", "opencv")).assert_ok()


def with_fake_onnxruntime(folder, build, *others):
    """What a new Python says of its runtimes, and its warnings, where this build has the folder."""
    (folder / "onnxruntime").mkdir()
    (folder / "onnxruntime" / "__init__.py").write_text(FAKE_ONNXRUNTIME.format(build=build))
    for name, file in others:
        (folder / f"{name}.dist-info").mkdir()
        (folder / f"{name}.dist-info" / "RECORD").write_text(f"a,,\n{file},,\n")
    script = "import sys; sys.path.insert(0, sys.argv[1]); from inspector import runtimes as r; "
    script += "print([x.name for x in r.every('onnx')])"
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, check=True)
    return done.stdout, done.stderr


GPU = ("onnxruntime_gpu-1.30.0", "onnxruntime/capi/providers_cuda.so")
EXTENSIONS = ("onnxruntime_extensions-0.1", "onnxruntime_extensions/__init__.py")


def test_an_overwritten_gpu_build_is_noticed_with_the_commands_that_mend_it(tmp_path):
    _, warnings = with_fake_onnxruntime(tmp_path, "onnxruntime", EXTENSIONS, GPU)
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in warnings
    assert "pip install onnxruntime-gpu==1.30.0" in warnings


def test_a_working_gpu_build_is_offered_with_its_telemetry_off(tmp_path):
    names, warnings = with_fake_onnxruntime(tmp_path, "onnxruntime-gpu", EXTENSIONS, GPU)
    assert "onnxruntime-cuda" in names and "pip" not in warnings
    assert (tmp_path / "onnxruntime" / "silenced").exists()


def test_a_wrong_python_for_onnxruntime_is_named(monkeypatch):
    monkeypatch.setenv("ONNXRUNTIME_PYTHON", "no-such-python")
    with pytest.raises(InputError, match="ONNXRUNTIME_PYTHON is no-such-python"):
        looping()(1)


@pytest.mark.linux
def test_a_python_without_onnxruntime_is_named(monkeypatch, tmp_path):
    venv.create(tmp_path, symlinks=True)
    monkeypatch.setenv("ONNXRUNTIME_PYTHON", str(tmp_path / "bin" / "python"))
    with pytest.raises(RunError, match=r"ONNXRUNTIME_PYTHON is .*, which cannot import onnxruntime: .*No module.*'\.$"):
        looping()(1)


OLD_FAULTS = {
    "AveragePool <kernel_shape = [3], pads = [0, 2], count_include_pad = 1> (x)": [[[2, 5 / 3, 1]]],
    "ReduceSum <noop_with_empty_axes = 1> (x)": [[[1, 2, 3]]],
}


@pytest.mark.old_onnxruntime
@pytest.mark.parametrize(("call", "want"), OLD_FAULTS.items())
def test_the_last_release_for_intel_macs_is_refused_only_where_it_is_wrong(call, want, monkeypatch):
    monkeypatch.setenv("ONNXRUNTIME_PYTHON", os.environ["OLD_ONNXRUNTIME_PYTHON"])
    classifier = inspector.examples.classifier()
    report = inspector.compare(inspector.convert(classifier, "caffe"))
    assert report.ok and "onnxruntime 1.23.2" in report.runtimes[0]
    graph, x = inspector.load(parse(f"g (float[1, 1, 3] x) => (y) {{ y = {call} }}")), np.float32([[[1, 2, 3]]])
    np.testing.assert_allclose(inspector.run(graph, x)["y"], want, rtol=1e-6)
    with pytest.raises(RunError, match=r"release 1\.23\.2 gets"):
        runtimes.get("onnxruntime").run(graph, {"x": x})
