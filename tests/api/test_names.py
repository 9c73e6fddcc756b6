"""Names that would mean something to a browser, a terminal, a file system or a parser, through each command."""

import csv
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import inspector

NAMES = [
    "<img src=x onerror=a()>",
    "</script><!--",
    "$\\frac{$",
    "\"'\\",
    "../../up",
    "=1+1",
    "a\n# graph-inspector: dialect ppl",
    "\x1b[31m",
    '}]; a -> b [label="',
    "é😀",
    "x" * 400,
]
X = {"x": np.float32([[[[1, -2]]]])}


@pytest.fixture
def inner(folder):
    """A folder two levels down. In its models, each name is an op and an output; a.onnx and b.onnx differ in all."""
    place = folder / "one" / "two"
    place.mkdir(parents=True)
    for file, factor in {"a.onnx": 2, "b.onnx": 3}.items():
        nodes = [helper.make_node("Conv", [x, "w"], [y], y) for x, y in zip(["x", *NAMES], NAMES, strict=False)]
        x, *outputs = (helper.make_tensor_value_info(name, 1, [1, 1, 1, 2]) for name in ["x", *NAMES])
        weight = onnx.numpy_helper.from_array(np.full((1, 1, 1, 1), factor, np.float32), "w")
        graph = helper.make_graph(nodes, NAMES[0], [x], outputs, [weight])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), place / file)
    os.chdir(place)
    return place


def test_names_come_back_from_caffe(inner, command):
    assert command("convert a.onnx --to caffe -o there.prototxt").returncode == 0
    assert command("convert there.prototxt --to onnx -o back.onnx").returncode == 0
    got = onnxruntime.InferenceSession("back.onnx").run(NAMES, X)
    assert [values.ravel().tolist() for values in got] == [[2**n, -2 * 2**n] for n in range(1, len(NAMES) + 1)]


@pytest.mark.parametrize("line", ["status a.onnx --to caffe", "diff a.onnx b.onnx", "compare a.onnx b.onnx"])
def test_names_cannot_steer_a_terminal_or_stop_an_ascii_one(inner, command, line):
    shown = command(line, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert NAMES[0] in shown
    assert "\x1b" not in shown


def test_names_stay_text_in_reports_and_drawings(inner):
    report = inspector.compare("a.onnx", "b.onnx")
    assert [culprit.a for culprit in report.culprits] == [(name,) for name in NAMES]
    report.save("report.html")
    report.save("report.csv")
    inspector.draw(report, "graph.html")
    inspector.draw(report, "graph.svg")
    for page in ("report.html", "graph.html"):
        assert not any(name in Path(page).read_text("utf-8") for name in NAMES[:2])
    assert NAMES[2] in "".join(ElementTree.parse("graph.svg").getroot().itertext())
    with Path("report.csv").open(newline="", encoding="utf-8") as stream:
        assert {cell for row in csv.reader(stream) for cell in row if "1+1" in cell} == {"'=1+1"}


def test_names_stay_inside_a_dump(folder, inner):
    before = set(folder.rglob("*"))
    inspector.dump("a.onnx", "dump", X)
    assert {path.parent for path in set(folder.rglob("*")) - before} == {inner, inner / "dump"}
    assert len(inspector.compare("a.onnx", "dump").layers) == len(NAMES)
