"""onnxruntime has a process of its own: nothing that happens there reaches ours, and nothing there outlives its use."""

import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import inspector
from inspector import runtimes
from inspector.base.collector import collector_paused
from inspector.base.errors import RunError
from inspector.formats.onnx import read
from inspector.runtimes.engines import ort
from tests.onnx_format.models import normal, parse
from tests.runtimes.test_hosts import ENDLESS, traps

pytestmark = pytest.mark.linux

DIVISION = "g (int32[2] x) => (y) <int32[2] b = {-1, 1}> { a = Identity(x)  [bad] z = Div(a, b)  y = Neg(z) }"
LOWEST = {"x": np.int32([-(2**31), 1])}


def child():
    ort.process().start()
    return ort.process()._child.process.pid


def resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@traps
def test_an_abort_is_an_error_that_names_the_op():
    session, got = runtimes.get("onnxruntime").open(read(parse(DIVISION)), ["a", "y"]), {}
    with pytest.raises(RunError, match=r"cannot run 'bad' \(Div\): it aborted \(Floating point exception\)"):
        got.update(session(LOWEST))
    np.testing.assert_equal(got, {"a": LOWEST["x"]})
    np.testing.assert_array_equal(dict(session({"x": np.int32([6, 7])}))["y"], [6, -7])


@traps
def test_an_abort_is_never_a_pass():
    graph = inspector.load(parse(DIVISION))
    report = inspector.compare(graph, graph, inputs=LOWEST)
    assert not report.ok
    assert "aborted" in str(report.to_dict())


def test_sessions_come_back_with_their_weights_after_a_kill():
    weights, x = {"w": normal(64, 64)}, normal(1, 64, seed=1)
    session = runtimes.get("onnxruntime").open(
        read(parse("g (float[1,64] x) => (y) { y = MatMul(x, w) }", weights=weights))
    )
    for _ in range(2):
        np.testing.assert_allclose(dict(session({"x": x}))["y"], x @ weights["w"], atol=1e-4)
        os.kill(child(), signal.SIGKILL)
        ort.process()._child.process.wait()


def test_a_kill_during_a_run_is_an_error():
    session = runtimes.get("onnxruntime").open(read(parse(ENDLESS)))
    dict(session({"x": normal(1), "turns": 1}))
    threading.Timer(0.5, os.kill, [child(), signal.SIGKILL]).start()
    with pytest.raises(RunError, match=r"\(Loop\): it was killed"):
        dict(session({"x": normal(1), "turns": 2**62}))


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "signal.alarm(2); inspector.run(graph, endless)"])
def test_the_process_ends_with_ours(ending, tmp_path):
    onnx.save(parse(ENDLESS), tmp_path / "endless.onnx")
    script = f"""
import os, signal, numpy, inspector
from inspector.runtimes.engines import ort
graph, endless = inspector.load("endless.onnx"), dict(x=numpy.float32([1]), turns=numpy.array(2**62))
inspector.run(graph, endless | dict(turns=numpy.array(1)))
print(ort.process()._child.process.pid, flush=True)
{ending}"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == (-signal.SIGALRM if "alarm" in ending else 0), done.stderr
    wait_until(lambda: not Path(f"/proc/{int(done.stdout)}/exe").exists())


def test_dropping_a_session_frees_its_weights_at_once():
    weights = {"w": np.ones((4096, 4096), np.float32)}
    graph = read(parse("g (float[1,4096] x) => (y) { y = MatMul(x, w) }", weights=weights))
    session, pid = runtimes.get("onnxruntime").open(graph), child()
    dict(session({"x": normal(1, 4096)}))
    held = resident(pid)
    del session
    wait_until(lambda: resident(pid) < held - 0.9 * weights["w"].nbytes)


def test_neither_side_keeps_the_tensors_of_a_run():
    session, pid = runtimes.get("onnxruntime").open(read(parse("g (float[N] x) => (y) { y = Neg(x) }"))), child()
    dict(session({"x": normal(1)}))
    size, before = 1 << 26, resident(pid)
    with collector_paused():  # Memory that waits for the collector piles up: it counts objects, and not bytes.
        for _ in range(8):
            x = np.ones(size // 4, np.float32)
            given, got = weakref.ref(x), weakref.ref(dict(session({"x": x}))["y"])
            del x
            assert given() is None and got() is None
            assert resident(pid) < before + 3 * size


def test_telemetry_is_off(tmp_path):
    """With it on, onnxruntime keeps an identifier and its queue of events in the home folder."""
    script = "import inspector; inspector.run(inspector.examples.classifier())"
    subprocess.run([sys.executable, "-c", script], env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())


def test_files_beside_a_model_are_not_imported(tmp_path):
    for name in ("json", "pkgutil", "onnxruntime"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    script = "import os, sys, inspector.runtimes as r; ort = r.get('onnxruntime'); "
    script += "os.chdir(sys.argv[1]); print(ort.describe())"
    assert onnxruntime.__version__ in subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("g (string[2,2] x) => (y) { y = Transpose(x) }", np.array([["a\n", "é"], ["", '"items"']], object)),
        ("g (float[2,3] x) => (y) { y = SplitToSequence(x) }", normal(2, 3)),
        ("g (seq(float[N]) x) => (y) { y = ConcatFromSequence <axis = 0> (x) }", [normal(2), normal(0), normal(3)]),
        ("g (float[2,2] x) => (y) { y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (x) }", normal(2, 2)),
        ("g (bool x) => (y) { y = Not(x) }", np.array(True)),
        ("g (float16[3,2] x) => (y) { y = Identity(x) }", normal(2, 3).astype(np.float16).T),
    ],
    ids=["strings", "sequence out", "sequence in", "maps", "scalar", "strided"],
)
def test_every_kind_of_value_crosses_whole(text, x):
    model = parse(text)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    got = runtimes.get("onnxruntime").run(read(model), {"x": x})["y"]
    assert type(got) is type(want)
    np.testing.assert_equal(got, want)
