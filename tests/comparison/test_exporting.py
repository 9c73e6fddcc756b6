"""The command in an exported culprit's README shows the difference, whatever kind of culprit it is."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import inspector
from inspector import examples
from inspector.cli import main
from tests.comparison.models import WEIGHTS, model, node, normal, residual_net

X = normal(1, 3, 12, 12)


def chain(*ops, shape=X.shape, **attrs):
    names = ["x", *(op.lower() for op in ops[:-1]), "y"]
    return model([node(op, a, b, **attrs) for op, a, b in zip(ops, names, names[1:], strict=False)], {"x": shape})


def scaled(factor):
    return model([node("Mul", "x k", "y")], {"x": X.shape}, weights={"k": np.float32([factor])})


def gathering(index):
    return model([node("Gather", "x i", "y", axis=1)], {"x": ("n", "c")}, weights={"i": np.array([index])})


def miswired():
    conversion = inspector.convert(residual_net(), "caffe")
    nodes = tuple(replace(op, inputs=("conv3", "conv2")) if op.name == "sum" else op for op in conversion.result.nodes)
    return conversion.with_result(replace(conversion.result, nodes=nodes))


REPORTS = {
    "wiring": lambda: inspector.compare(miswired()),
    "weights": lambda: inspector.compare(residual_net(), residual_net({"b2": WEIGHTS["b2"] + 1}), X),
    "conversion": lambda: inspector.compare(
        inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules())
    ),
    "dump": lambda: inspector.compare(chain("Neg", "Relu"), {"neg": -X, "y": -X}, X),
    "dump, channels last": lambda: inspector.compare(chain("Relu"), {"y": X.transpose(0, 2, 3, 1)}, X),
    "dump, cut short": lambda: inspector.compare(chain("Relu"), {"y": X.ravel()[:-1]}, X),
    "missing op": lambda: inspector.compare(chain("Neg", "Relu", "Sin"), chain("Neg", "Sin"), X),
    "extra op": lambda: inspector.compare(chain("Neg", "Sin"), chain("Neg", "Relu", "Sin"), X),
    "NaN": lambda: inspector.compare(chain("Abs"), chain("Sqrt"), X),
    "shape": lambda: inspector.compare(chain("Flatten", axis=1), chain("Flatten", axis=2), X),
    "axes": lambda: inspector.compare(*(chain("Transpose", perm=p) for p in ([0, 1, 2, 3], [0, 1, 3, 2])), X),
    "B stops": lambda: inspector.compare(gathering(0), gathering(9), normal(2, 3)),
    "A stops": lambda: inspector.compare(gathering(9), gathering(0), normal(2, 3)),
    "tolerance": lambda: inspector.compare(scaled(2), scaled(2.000002), X, tolerance=1e-8),
    "runtimes": lambda: inspector.compare(chain("Tanh"), None, X, runtimes=("reference", "onnxruntime"), tolerance=0),
}


@pytest.mark.parametrize("kind", REPORTS)
def test_the_command_shows_the_difference(kind, tmp_path, monkeypatch, capsys):
    REPORTS[kind]().export_culprit(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (line,) = (line for line in Path("README.txt").read_text().splitlines() if line.startswith("graph-inspector"))
    assert main(shlex.split(line)[1:]) == 1
    assert "Culprit" in capsys.readouterr().out


def test_the_export_of_a_dump_holds_the_tensor_of_the_device(tmp_path):
    REPORTS["dump"]().export_culprit(tmp_path)
    for name, key, values in (("a_inputs", "neg", -X), ("a_expected", "y", np.maximum(-X, 0)), ("b_actual", "y", -X)):
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npz")[key], values)


def test_the_command_names_the_runtime_that_was_used(tmp_path):
    inspector.compare(chain("Relu"), chain("Neg"), X, runtimes=(None, "reference")).export_culprit(tmp_path)
    assert "--runtimes reference reference" in (tmp_path / "README.txt").read_text()
