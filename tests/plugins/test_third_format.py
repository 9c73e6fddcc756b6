"""A format, a runtime and a target that the source knows nothing of."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import inspector
from inspector import runtimes
from inspector.conversion.target import TARGETS
from inspector.drawing.costs import Costs
from inspector.graph import FORMATS
from tests.manual import ROOT
from tests.plugins import toy
from widgets import show

RANDOM = np.random.default_rng(0)
W1, W2 = (RANDOM.standard_normal(shape, np.float32) for shape in [(8, 16), (16, 8)])
X = RANDOM.standard_normal((2, 8), np.float32)


def write(path, by=0.5, w2=W2):
    ops = [
        ("first", "dense", ["x", "w1"], "a", {}),
        ("clamp", "rectify", ["a"], "b", {}),
        ("damp", "gain", ["b"], "c", {"by": by}),
        ("second", "dense", ["c", "w2"], "d", {}),
        ("skip", "plus", ["d", "x"], "y", {}),
    ]
    path.write_text(json.dumps({"inputs": {"x": [2, 8]}, "ops": ops, "outputs": ["y"]}))
    with path.with_suffix(".toyweights").open("wb") as stream:
        np.savez(stream, w1=W1, w2=w2)


def write_onnx(path, body="a = MatMul(x, w1) b = Relu(a) d = MatMul(b, w2) y = Add(d, x)"):
    header = '<ir_version: 8, opset_import: ["" : 17]> g (float[2,8] x) => (float[2,8] y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    model.graph.initializer.extend([onnx.numpy_helper.from_array(W1, "w1"), onnx.numpy_helper.from_array(W2, "w2")])
    onnx.save(model, path)


def culprits(report):
    return [(culprit["a"], culprit["b"]) for culprit in report["culprits"]]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "good.toy")
    write(tmp_path / "faulty.toy", by=0.55)
    write_onnx(tmp_path / "model.onnx")


@pytest.fixture
def added():
    """As a notebook cell adds them."""
    inspector.add_format(toy.Toy())
    inspector.add_runtime(toy.ToyRuntime())
    inspector.add_target(toy.target())
    yield
    FORMATS.remove("toy")
    runtimes.RUNTIMES.remove("toy-vm")
    TARGETS.remove("toy-chip")


@pytest.fixture
def command(tmp_path):
    """The command, with a package installed that offers the three through entry points."""
    record = tmp_path / "site" / "toy-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[graph_inspector.formats]\ntoy = tests.plugins.toy:Toy\n"
        "[graph_inspector.runtimes]\ntoy-vm = tests.plugins.toy:ToyRuntime\nbroken = tests.plugins.absent:Runtime\n"
        "[graph_inspector.targets]\ntoy-chip = tests.plugins.toy:target\n"
    )
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(record.parent), str(ROOT)])}

    def run(line, status=0):
        arguments = [sys.executable, "-m", "inspector", *line.split()]
        done = subprocess.run(arguments, capture_output=True, text=True, env=env)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    return run


def test_it_loads_runs_and_saves(added, tmp_path):
    graph = inspector.load("good.toyweights", shapes={"x": "N,8"})
    assert repr(graph) == "<Toy graph 'good.toy': 5 ops, x (N×8) → y (N×8)>"
    assert Costs(graph)["first"].multiply_adds == 8 * 16
    inspector.save(graph, "copy.toy")
    np.testing.assert_allclose(inspector.run("copy.toy", X)["y"], np.maximum(X @ W1, 0) / 2 @ W2 + X, rtol=1e-6)
    with pytest.raises(inspector.InputError, match=r"in Toy format. End the name with \.toy"):
        inspector.save(graph, "copy.onnx")
    with pytest.raises(inspector.InputError, match="has no input named 'z'"):
        inspector.load("good.toy", shapes={"z": "1,8"})


def test_any_error_of_its_reader_names_the_file(added, tmp_path):
    (tmp_path / "good.toy").write_text("{}")
    with pytest.raises(inspector.InputError, match=r"good\.toy: cannot be read as a model in Toy format: KeyError"):
        inspector.load("good.toy")


def test_traits_follow_a_change_of_op(added):
    node = inspector.load("good.toy").node("first")
    assert node.traits.heavy and replace(node, op="rectify").traits.family == "Relu"


def test_it_draws(added, tmp_path):
    inspector.draw("good.toy", "drawing.svg")
    assert "rectify" in (tmp_path / "drawing.svg").read_text("utf-8")
    inspector.draw("good.toy", "drawing.html")
    assert "good.toy" in (tmp_path / "drawing.html").read_text("utf-8")


def test_it_compares_with_itself_and_with_a_faulty_twin(added, tmp_path):
    assert inspector.compare("good.toy", "good.toy").ok
    report = inspector.compare("good.toy", "faulty.toy")
    assert culprits(report.to_dict()) == [(["damp"], ["damp"])] and "0.55" in report.summary()
    assert "1 changed, 4 ops the same" in str(inspector.diff("good.toy", "faulty.toy"))
    assert "damp" in report.to_html()
    files = report.export_culprit("case")
    a, b = (path for path in files if path.suffix == ".toy")
    assert not inspector.compare(a, b).ok


def test_it_compares_with_another_format(added, tmp_path):
    write(tmp_path / "plain.toy", by=1.0)
    assert inspector.compare("model.onnx", "plain.toy").ok
    write(tmp_path / "plain.toy", by=1.0, w2=W2[::-1])
    ((_, blamed),) = culprits(inspector.compare("model.onnx", "plain.toy").to_dict())
    assert "second" in blamed


def test_it_compares_with_a_dump(added):
    inspector.dump("good.toy", "good", X)
    inspector.dump("faulty.toy", "faulty", X)
    assert inspector.compare("good.toy", "good", X).ok
    assert [a for a, _ in culprits(inspector.compare("good.toy", "faulty", X).to_dict())] == [["damp"]]


def test_a_faulty_runtime_is_found_out(added):
    class Leaky(toy.ToyRuntime):
        name = "leaky"
        forward = toy.FORWARD | {"rectify": lambda x: np.maximum(x, x / 100)}

    report = inspector.compare("good.toy", runtimes=("toy-vm", Leaky()))
    assert culprits(report.to_dict()) == [(["clamp"], ["clamp"])]


def test_a_format_with_no_runtime_says_so(added, monkeypatch):
    monkeypatch.setattr(toy.ToyRuntime, "formats", ())
    with pytest.raises(inspector.RunError, match="no runtime runs Toy models"):
        inspector.run("good.toy")


def test_a_target_of_the_new_format_converts_and_verifies(added, tmp_path):
    inspector.convert("model.onnx", "toy-chip").save("converted.toy")
    np.testing.assert_allclose(inspector.run("converted.toy", X)["y"], np.maximum(X @ W1, 0) @ W2 + X, rtol=1e-6)
    write_onnx(tmp_path / "model.onnx", "y = Tanh(x)")
    assert [step.status for step in inspector.convert("model.onnx", "toy-chip").blockers] == [inspector.Status.NO_RULE]


def test_rules_convert_it_to_onnx(added):
    rules, same_ops = inspector.Registry(), {"dense": "MatMul", "rectify": "Relu", "plus": "Add"}
    rules.rule(*same_ops, source="toy", to="onnx")(lambda node, b: b.op(same_ops[node.op], b.inputs(node)))
    blocked = inspector.convert("good.toy", "onnx", rules=rules)
    assert '@rules.rule("gain", to="onnx", source="toy")' in inspector.rule_template(blocked, "damp")
    rules.rule("gain", source="toy", to="onnx")(lambda node, b: b.op("Mul", [*b.inputs(node), node.attrs["by"]]))
    inspector.convert("good.toy", "onnx", rules=rules).save("good.onnx")
    want = np.maximum(X @ W1, 0) / 2 @ W2 + X
    np.testing.assert_allclose(inspector.run("good.onnx", X)["y"], want, atol=1e-5)


def test_a_dynamic_axis_is_compared_at_several_sizes(added):
    a, b = (inspector.load(path, shapes={"x": "N,8"}) for path in ("good.toy", "faulty.toy"))
    assert inspector.compare(a, a).ok
    assert culprits(inspector.compare(a, b).to_dict()) == [(["damp"], ["damp"])]


def test_the_views_show_it(added):
    assert show("good.toy").graph.format == "toy"
    assert show(inspector.compare("good.toy", "faulty.toy")).session.tab == "Compare"
    assert show("model.onnx", to="toy-chip", tab="Steps").conversion.ok


def test_the_command_finds_it_through_entry_points(command, tmp_path):
    command("draw good.toy -o good.svg")
    np.savez("x.npz", x=X)
    command("run good.toy --inputs x.npz -o y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"], np.maximum(X @ W1, 0) / 2 @ W2 + X, rtol=1e-6)
    assert culprits(json.loads(command("compare good.toy faulty.toy --json", 1).stdout)) == [(["damp"], ["damp"])]
    assert "converted.toyweights" in command("convert model.onnx --to toy-chip -o converted.toy").stdout
    assert "'broken' cannot be loaded" in command("run good.toy --runtime broken -o z.npz", 2).stderr


def test_a_class_is_not_taken_for_an_instance():
    with pytest.raises(inspector.InputError, match="is an instance of a subclass of Runtime"):
        inspector.add_runtime(toy.ToyRuntime)
