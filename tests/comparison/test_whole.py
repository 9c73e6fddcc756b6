"""The verdict is about the whole file, as plain OpenCV and plain onnxruntime run it."""

import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import onnx
import pytest
from onnx import helper

import inspector
from inspector import runtimes
from inspector.base.errors import RunError
from inspector.base.progress import track
from inspector.comparison import Verdict, comparator, whole
from inspector.runtimes.builtin import OnnxRuntime
from inspector.workers.background import background
from tests.comparison.models import blamed, kinds, model, node, normal, proto, residual_net

ON_OPENCV = {"runtimes": ("onnxruntime", "opencv")}
X = {"x": (1, 4, 6, 6)}
NUMBERS = {"root": 2**0.5, "one": 1.0, "half": 0.5, "w": normal(4, 4, 1, 1), "v": normal(4, 4, 1, 1, seed=1)}


def gate(source, name):
    """OpenCV takes this for a HardSwish of the gate."""
    return [
        node("Conv", f"{source} w", f"{name}_conv"),
        node("HardSigmoid", f"{name}_conv", f"{name}_gate", alpha=1 / 6, beta=0.5),
        node("Mul", f"{name}_gate {source}", name),
    ]


def gelu(source, name):
    """OpenCV crashes while it reads this."""
    return [
        node("Div", f"{source} root", f"{name}_div"),
        node("Erf", f"{name}_div", f"{name}_erf"),
        node("Add", f"{name}_erf one", f"{name}_add"),
        node("Mul", f"half {name}_add", f"{name}_half"),
        node("Mul", f"{source} {name}_half", name),
    ]


def is_right_in_plain_opencv(path, x, want):
    np.savez(data := path.with_suffix(".npz"), x=x, want=want)
    script = (
        "import sys, cv2, numpy as np; net = cv2.dnn.readNetFromONNX(sys.argv[1]); d = np.load(sys.argv[2]);"
        "net.setInput(d['x']); np.testing.assert_allclose(net.forward(), d['want'], atol=1e-4)"
    )
    return not subprocess.run([sys.executable, "-c", script, path, data], capture_output=True).returncode


def saved(path, nodes, inputs=X, **options):
    onnx.save(proto(nodes, inputs, weights=NUMBERS, **{"opset": 17} | options), path)
    return path


@pytest.mark.parametrize("background_bytes", [0, whole._BACKGROUND_BYTES])
def test_a_crash_does_not_hide_the_wrong_values_around_it(tmp_path, monkeypatch, background_bytes):
    monkeypatch.setattr(whole, "_BACKGROUND_BYTES", background_bytes)
    nodes = [*gate("x", "a"), node("Conv", "a v", "b"), *gelu("b", "c"), *gate("c", "d"), node("Tanh", "d", "y")]
    path, x = saved(tmp_path / "m.onnx", nodes), normal(1, 4, 6, 6)
    assert not is_right_in_plain_opencv(path, x, inspector.run(path, x)["y"])
    report = inspector.compare(path, inputs=x, **ON_OPENCV)
    assert blamed(report) == [{"a_gate", "a"}, {"c_div", "c_erf", "c_add", "c_half", "c"}, {"d_gate", "d"}]
    assert [culprit.layer.verdict for culprit in report.culprits] == [Verdict.DIFFERS, Verdict.STOPPED, Verdict.DIFFERS]
    assert all("only together" in culprit.explanation for culprit in report.culprits)


def test_wrong_values_from_the_background_are_judged(tmp_path, monkeypatch):
    monkeypatch.setattr(whole, "_BACKGROUND_BYTES", 0)
    path = saved(tmp_path / "m.onnx", [*gate("x", "a"), node("Tanh", "a", "y")])
    assert blamed(inspector.compare(path, **ON_OPENCV)) == [{"a_gate", "a"}]
    inspector.compare(path, path).assert_ok()


@pytest.mark.parametrize("changed", [{}, {"w2": normal(6, 6, 3, 3, seed=9)}])
@pytest.mark.parametrize("to", ["onnx", "caffe"])
def test_whole_runs_in_the_background_change_no_report(monkeypatch, to, changed):
    a, b = residual_net(), inspector.convert(residual_net(changed), to).result
    alone = inspector.compare(a, b)
    assert alone.ok == (not changed)
    monkeypatch.setattr(whole, "_BACKGROUND_BYTES", 0)
    shared = inspector.compare(a, b)
    assert (shared.layers, shared.summary()) == (alone.layers, alone.summary())


def test_samples_one_at_a_time_change_no_report(monkeypatch):
    a, b = (model([node("Clip", "x low k", "y")], {"x": (2, 16)}, weights={"low": 0.0, "k": k}) for k in (6.0, 7.0))
    together = inspector.compare(a, b)
    monkeypatch.setattr(comparator, "_AT_ONCE_BYTES", 0)
    assert not together.ok and inspector.compare(a, b).layers == together.layers


def test_an_interrupt_ends_a_loop_of_our_own_in_the_background():
    started = threading.Event()

    def run():
        for _ in track(range(100_000), "Running"):
            started.set()
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), background() as submit:
        future = submit(run)
        assert started.wait(60)
        raise KeyboardInterrupt
    with pytest.raises(CancelledError):
        future.result()


def test_an_interrupt_ends_a_run_in_the_background():
    endless = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]> g (float[1] x, bool go) => (float[1] y) {
        y = Loop ("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity (c) w = Neg (v)
        }> }"""
    )
    graph, started = inspector.load(endless), threading.Event()

    def run():
        loaded = runtimes.get("onnxruntime").open_whole(graph)
        started.set()
        loaded({"x": np.ones(1, np.float32), "go": np.array(True)})

    with pytest.raises(KeyboardInterrupt), background() as submit:
        future = submit(run)
        assert started.wait(60)
        raise KeyboardInterrupt
    assert isinstance(future.exception(), RunError)


def test_the_exported_ops_fail_in_plain_opencv(tmp_path):
    path = saved(tmp_path / "m.onnx", [node("Tanh", "x", "t"), *gate("t", "a"), node("Relu", "a", "y")])
    report = inspector.compare(path, **ON_OPENCV)
    want, got = report.tensors(report.culprits[0])
    assert not np.allclose(want, got)
    report.export_culprit(bug := tmp_path / "bug")
    assert [op.op_type for op in onnx.load(bug / "b.onnx").graph.node] == ["HardSigmoid", "Mul"]
    command = next(line for line in (bug / "README.txt").read_text().splitlines() if line.startswith("graph-inspector"))
    done = subprocess.run([sys.executable, "-m", "inspector", *command.split()[1:]], cwd=bug, capture_output=True)
    assert (done.returncode, b"only together" in done.stdout) == (1, True)


def test_a_barrier_makes_the_file_right(tmp_path):
    nodes = gate("x", "y")
    nodes[2:] = [node("Identity", "y_gate", "kept"), node("Mul", "kept x", "y")]
    path, x = saved(tmp_path / "m.onnx", nodes), normal(1, 4, 6, 6)
    assert is_right_in_plain_opencv(path, x, inspector.run(path, x)["y"])
    assert inspector.compare(path, inputs=x, **ON_OPENCV).verdict.endswith("no difference")


def test_ops_on_constants_are_kept_where_they_matter():
    nodes = [
        node("DequantizeLinear", "x step zero", "data"),
        node("DequantizeLinear", "w step zero", "weights"),
        node("DequantizeLinear", "b fine none", "bias"),
        node("Gemm", "data weights bias", "gemm"),
        node("QuantizeLinear", "gemm step zero", "y"),
    ]
    weights = {"step": 0.05, "fine": 0.0025, "zero": np.int8(0), "none": np.int32(0)}
    weights |= {"w": np.int8(normal(8, 4) * 9), "b": np.int32(normal(1, 4) * 99)}
    report = inspector.compare(model(nodes, {"x": ((1, 8), np.int8)}, weights=weights, opset=17), **ON_OPENCV)
    assert blamed(report) == [{"data", "weights", "bias", "gemm", "y"}]


class Fusing(OnnxRuntime):
    """As a whole, it spoils the results of any model that has all these ops. Alone, it rejects the `lonely` op."""

    def __init__(self, *together, lonely=""):
        super().__init__()
        self.name, self.together, self.lonely, self.needs_context = "fusing", set(together), lonely, bool(lonely)

    def load(self, graph):
        if [op.name for op in graph.nodes] == [self.lonely]:
            raise RunError("it is alone")
        return super().load(graph)

    def open_whole(self, graph):
        whole, is_hit = super().open_whole(graph), self.together and self.together <= graph.by_name.keys()
        return lambda inputs: {name: x * (1 + 0.01 * bool(is_hit)) for name, x in whole(inputs).items()}


def test_ops_that_are_far_apart_may_fail_together():
    nodes = [node("Sin", f"t{at - 1}" if at else "x", f"t{at}") for at in range(90)]
    report = inspector.compare(model(nodes, X), inputs=normal(1, 4, 6, 6), runtimes=(None, Fusing("t3", "t80")))
    assert blamed(report) == [{"t3", "t80"}]


def test_an_op_that_fails_only_when_it_is_cut_out_is_no_culprit():
    report = inspector.compare(residual_net(), runtimes=(None, Fusing(lonely="conv2")))
    assert report.ok
    assert "it is alone" in report.layer("conv2").note
    report = inspector.compare(residual_net(), runtimes=(None, Fusing("pool", "flat", lonely="conv1")))
    assert blamed(report) == [{"pool", "flat"}]


def test_a_fault_of_the_runtime_is_found_beside_one_of_the_model():
    spoilt = residual_net(relu1=[node("Tanh", "norm", "relu1")])
    report = inspector.compare(residual_net(), spoilt, runtimes=(None, Fusing("pool", "flat")))
    assert blamed(report, "b") == [{"relu1"}, {"pool", "flat"}]


def test_the_reference_is_run_whole_too():
    report = inspector.compare(residual_net(), residual_net(), runtimes=(Fusing("sum", "relu2"), None))
    assert blamed(report) == [{"sum", "relu2"}]
    assert "ops of A" in report.culprits[0].explanation


def test_a_file_that_the_runtime_rejects_is_not_ok(tmp_path):
    good = proto([node("Relu", "x", "r"), node("Neg", "r", "y")], X)
    onnx.save(good, tmp_path / "good.onnx")
    good.graph.node[1].name = good.graph.node[0].name
    onnx.save(good, tmp_path / "twice.onnx")
    report = inspector.compare(tmp_path / "good.onnx", tmp_path / "twice.onnx")
    assert not report.culprits
    assert "the file itself" in report.problems[0]


def test_a_file_that_is_too_new_fails_only_on_a_runtime_that_was_asked_for(tmp_path):
    new = proto([node("Relu", "x", "y")], X)
    new.ir_version = 99
    onnx.save(new, path := tmp_path / "new.onnx")
    assert "IR version" in inspector.compare(path, runtimes=("reference", "onnxruntime")).problems[0]
    report = inspector.compare(path, path)
    assert report.ok
    assert "too old" in report.notes[0]


def test_written_onnx_is_run_at_the_default_optimisation(monkeypatch):
    loaded, open_whole = [], OnnxRuntime.open_whole
    monkeypatch.setattr(OnnxRuntime, "open_whole", lambda self, graph: loaded.append(graph) or open_whole(self, graph))
    conversion = inspector.convert(inspector.examples.classifier("caffe"), to="onnx")
    assert inspector.compare(conversion, runtimes=(None, runtimes.get("reference"))).ok
    assert loaded == [conversion.result]


def thirds(last):
    """Both give 1 but for rounding: the first exactly, and the second a little less."""
    weights = {"k": 41.0, "inverse": 1 / 41, "one": 1.0}
    first = model([node("Div", "x k", "m"), *last], {"x": (8,)}, weights=weights)
    return first, model([node("Mul", "x inverse", "m"), *last], {"x": (8,)}, weights=weights)


def test_flips_at_the_outputs_are_counted_in_the_first_line():
    x = np.float32([41, 41, 41, 50, 60, 70, 0, 1])
    assert x[0] * np.float32(1 / 41) < 1
    report = inspector.compare(*thirds([node("GreaterOrEqual", "m one", "y")]), inputs=x)
    first = report.summary().splitlines()[0]
    assert (report.ok, report.flipped, "3 output elements" in first, "no difference" in first) == (True, 3, True, False)


def test_nan_on_one_side_is_not_excused_by_rounding():
    report = inspector.compare(*thirds([node("Sub", "m one", "s"), node("Sqrt", "s", "y")]), inputs=np.full(8, 41.0))
    assert blamed(report) == [{"m", "s", "y"}]
    assert (report.culprits[0].layer.verdict, kinds(report.culprits[0])) == (Verdict.NAN, {"together", "NaN"})


def test_comparing_nothing_is_no_pass():
    empty = model([], X, ["x"])
    assert "Nothing was compared" in inspector.compare(empty, empty).problems[0]


def branching(op, threshold):
    def body(op):
        return helper.make_graph([node(op, "x", op)], op, [], [helper.make_tensor_value_info(op, 1, (4,))])

    nodes = [node("Sin", "x", "s"), node("ReduceMax", "s", "m", keepdims=0), node("Less", "m limit", "is")]
    nodes.append(node("If", "is", "y", then_branch=body("Relu"), else_branch=body(op)))
    return model(nodes, {"x": (4,)}, weights={"limit": threshold})


def test_a_branch_that_never_ran_is_not_compared():
    report = inspector.compare(branching("Neg", 2.0), branching("Abs", 2.0))
    assert [layer.name for layer in report.not_compared] == ["y"]
    assert "else_branch" in report.not_compared[0].note
    assert inspector.compare(branching("Neg", 2.0), branching("Neg", 2.0)).ok
    assert blamed(inspector.compare(branching("Neg", 0.01), branching("Abs", 0.01))) == [{"y"}]


@pytest.mark.parametrize("bound", [6.0, 3000.0])
def test_an_input_is_found_that_shows_a_different_op(bound):
    clipped = model(
        [node("Neg", "x", "n"), node("Clip", "n zero bound", "y")], X, weights={"zero": 0.0, "bound": bound}
    )
    report = inspector.compare(model([node("Neg", "x", "n"), node("Relu", "n", "y")], X), clipped)
    assert blamed(report) == [{"y"}]
    want, got = report.tensors("y")
    assert want.max() > got.max() == bound


def test_a_difference_that_no_input_shows_is_listed():
    clipped = model([node("Tanh", "x", "t"), node("Clip", "t zero six", "y")], X, weights={"zero": 0.0, "six": 6.0})
    report = inspector.compare(model([node("Tanh", "x", "t"), node("Relu", "t", "y")], X), clipped)
    assert report.ok
    assert "no difference" not in report.verdict
    assert "Clip" in report.differences[0]


def test_one_changed_row_of_a_large_table_is_found():
    table = normal(5000, 4)
    changed = table.copy()
    changed[1234] += 1
    ids = {"ids": ((1, 3), np.int64)}
    a, b = (model([node("Gather", "table ids", "y")], ids, weights={"table": rows}) for rows in (table, changed))
    assert blamed(inspector.compare(a, b)) == [{"y"}]
