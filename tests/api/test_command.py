"""The command line, run as a process."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import onnxruntime
import pytest

import inspector
from inspector.cli.lab import prepare
from inspector.cli.parser import parse

INPUTS = inspector.examples.classifier_inputs()
WRONG_RULE = """
@rules.rule("MaxPool", to="caffe")
def max_pool(node, b):
    return b.layer("Pooling", b.inputs(node), pool="MAX", kernel_size=3, stride=2)
"""


def probabilities(path="classifier.onnx"):
    return onnxruntime.InferenceSession(path).run(None, INPUTS)[0]


def test_status_lists_every_blocker(command):
    done = command("status", "blocked.onnx", "--to", "caffe", "--json")
    record = json.loads(done.stdout)
    assert done.returncode == 1
    assert [(b["op"], b["status"]) for b in record["blockers"]] == [
        ("QuickGelu", "no rule"),
        ("NonZero", "unsupported"),
    ]
    assert all(blocker["reason"] and blocker["way_out"] for blocker in record["blockers"])
    assert len(record["ops"]) == 6
    text = command("status", "blocked.onnx", "--to", "caffe").stdout
    assert all(blocker["reason"] in text for blocker in record["blockers"])


def test_there_and_back(command):
    assert command("convert", "classifier.onnx", "--to", "caffe", "-o", "there.prototxt").returncode == 0
    assert command("convert", "there.prototxt", "--to", "onnx", "-o", "back.onnx", "--opset", 13).returncode == 0
    np.testing.assert_allclose(probabilities("back.onnx"), probabilities(), atol=1e-5)


def test_cutting_converts_the_part_that_can_be(command):
    done = command("convert", "blocked.onnx", "--to", "caffe", "-o", "part.prototxt", "--start=gelu", "--end=heat")
    assert done.returncode == 0, done.stderr
    part = inspector.load("part.prototxt")
    assert (part.inputs, part.outputs) == (("gelu",), ("heat",))


def test_run_writes_outputs_and_layers(command):
    np.savez("x.npz", **INPUTS)
    assert command("run", "classifier.prototxt", "--inputs", "x.npz", "-o", "y.npz").returncode == 0
    np.testing.assert_allclose(np.load("y.npz")["probabilities"], probabilities(), atol=1e-5)
    command("run", "classifier.caffemodel", "classifier.prototxt", "--inputs", "x.npz", "-o", "all.npz", "--all-layers")
    assert list(np.load("all.npz"))[:5] == ["1:conv1", "2:conv1", "3:conv1", "4:conv1", "5:conv2"]
    assert command("run", "classifier.onnx", "--inputs", "x.npz", "-o", "x.npz").returncode == 2


def test_compare_names_a_wrong_rule_from_a_file(command):
    Path("wrong.py").write_text(WRONG_RULE)
    done = command("compare", "classifier.onnx", "--to", "caffe", "--rules", "wrong.py", "--json", "--html", "r.html")
    assert done.returncode == 1
    assert [culprit["a"] for culprit in json.loads(done.stdout)["culprits"]] == [["pool"]]
    assert "pool" in Path("r.html").read_text("utf-8")


def test_compare_two_formats(command):
    done = command("compare", "classifier.onnx", "classifier.prototxt", "--json", "--shape", "image=1,1,24,24")
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (0, True)


def test_compare_with_our_own_dump(command):
    np.savez("x.npz", **INPUTS)
    assert command("run", "classifier.prototxt", "--inputs", "x.npz", "--dump", "raw", "-o", "dump").returncode == 0
    assert command("compare", "classifier.prototxt", "dump", "--inputs", "x.npz").returncode == 0


@pytest.mark.parametrize(("suffix", "mark"), [("svg", b"<svg"), ("png", b"PNG"), ("pdf", b"%PDF"), ("html", b"<html")])
def test_draw(command, suffix, mark):
    assert command("draw", "classifier.onnx", "--to", "caffe", "-o", f"graph.{suffix}").returncode == 0
    assert mark in Path(f"graph.{suffix}").read_bytes()[:1000]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("status absent.onnx --to caffe", "absent.onnx: there is no such file"),
        ("status classifier.onnx --to cafe", "Did you mean 'caffe'"),
        ("status classifier.onnx --to onnx", "ONNX model already"),
        ("status classifier.onnx --to caffe --shape 1,1,24,24", "name the input too"),
        ("status classifier.onnx --to caffe --shape image=1,-1,24,24", "'-1'"),
        ("status classifier.onnx --to caffe --shape imag=1,1,24,24", "'image'"),
        ("status classifier.onnx --to caffe --rules classifier.prototxt", "SyntaxError"),
        ("convert classifier.prototxt --no-weights --to onnx -o x.onnx", "weights"),
        ("convert classifier.onnx --to caffe -o absent/x.prototxt", "cannot be written"),
        ("run classifier.onnx --inputs blocked.onnx -o y.npz", "blocked.onnx"),
        ("compare classifier.onnx", "Compare A with one of"),
        ("draw classifier.onnx -o graph.gif", ".svg"),
    ],
)
def test_unusable_input_gets_one_line(command, arguments, said):
    done = command(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr.splitlines()[-1]


def test_json_is_json_even_for_an_error(command):
    assert json.loads(command("compare", "a.onnx", "b.onnx", "--json").stdout)["ok"] is False


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        ("--help", {"numpy"}),
        ("status classifier.onnx --to caffe", {"networkx", "onnxruntime", "matplotlib", "pygraphviz"}),
        ("convert classifier.prototxt --to onnx -o x.onnx --no-verify", {"networkx", "onnxruntime", "matplotlib"}),
    ],
)
def test_a_command_imports_only_what_it_uses(folder, arguments, unused):
    command = [sys.executable, "-X", "importtime", "-m", "inspector", *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not unused & {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_lab_never_copies_over_an_edited_notebook(folder):
    tour = prepare(folder / "mine", parse(["lab"]))
    assert nbformat.read(tour, as_version=4).cells
    tour.write_text("edited")
    assert prepare(folder / "mine", parse(["lab"])).read_text() == "edited"


def test_lab_writes_a_notebook_for_a_model_whatever_its_name(folder):
    name = 'it\'s "a" $(model).onnx'
    Path("classifier.onnx").rename(name)
    notebook = prepare(folder / "mine", parse(["lab", name]))
    namespace = {}
    exec(nbformat.read(notebook, as_version=4).cells[0].source.removesuffix("show(graph)"), namespace)
    assert namespace["graph"].title == name
    assert prepare(folder / "mine", parse(["lab", name])) == notebook
    assert prepare(folder / "mine", parse(["lab", name, "--shape=image=2,1,24,24"])) != notebook
