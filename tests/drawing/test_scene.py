"""What is in a scene: boxes and their words, folded constants, blocks, stubs and colours."""

import math

import networkx
import numpy as np
import pytest
from onnx import helper

import inspector
from inspector.drawing import build_scene, by_error, by_mapping, by_status
from inspector.drawing.boxes import Outline
from inspector.drawing.colouring import CULPRIT, STATUS_MARKS, UNMARKED
from inspector.graph import Node
from inspector.graph.blocks import find_blocks, walk
from inspector.graph.search import search
from tests.drawing import models


def box(scene, name):
    return scene.boxes[scene.box_of[name]]


def test_a_box_has_its_weights_and_attributes_and_an_edge_its_shape():
    scene = build_scene(models.residual())
    conv = box(scene, "/stage/block0/conv")
    assert (conv.title, conv.name, conv.family) == ("Conv", "block0/conv", "convolution")
    assert conv.lines == ("W ⟨3×3×3×3⟩", "pad 1")
    assert {text for *_, text in scene.labels} == {"1×3×8×8"}


def test_constants_fold_into_their_readers_unless_asked():
    graph = models.residual()
    assert box(build_scene(graph), "/stage/block1/two").key == "/stage/block1/scale"
    assert box(build_scene(graph), "/stage/block1/scale").lines == ("B = 2",)
    assert box(build_scene(Outline(graph, fold_constants=False)), "/stage/block1/two").title == "Constant"


@pytest.mark.parametrize("make", [inspector.examples.detector, inspector.examples.classifier, models.residual])
def test_the_edges_are_those_of_the_graph(make):
    graph = make()
    scene = build_scene(Outline(graph, fold_constants=False))
    ends = [(scene.boxes[source], scene.boxes[target]) for source, target, _ in scene.edges]
    assert {(a.key, b.key) for a, b in ends if a.nodes and b.nodes} == set(graph.nx.edges())


def test_drawing_reads_no_weights(tmp_path):
    inspector.examples.write(tmp_path)
    graph = inspector.load(tmp_path / "classifier.prototxt")
    (tmp_path / "classifier.caffemodel").unlink()
    assert any("⟨" in line for drawn in build_scene(graph).boxes for line in drawn.lines)


def test_far_readers_get_stubs_that_lead_to_each_other():
    scene = build_scene(models.masked())
    stubs = {(stub.title, scene.boxes[stub.twin].key) for stub in scene.boxes if stub.kind == "stub"}
    assert stubs == {("↓ to 5 ops", "op50"), ("↑ from mask", "mask")}


def test_a_model_with_no_ops():
    scene = build_scene(models.model_of([], {"x": [1]}, ["x"]))
    assert [drawn.kind for drawn in scene.boxes] == ["input", "output"]


def named(*names):
    return [Node(name, "Relu", (), ()) for name in names]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/x a/y b/x", {"a": 2}),
        ("net/a/x net/a/y net/z", {"net/a": 2}),
        ("a.x a.y b", {"a": 2}),
        ("a/x plain a/y b/x", {"a": 3}),
        ("a/x a/y b/x a/z a/w", {"a": 2, "a #2": 2}),
        ("a/b/x a/b/y a/z c", {"a": 3, "a/b": 2}),
        ("x y z", {}),
    ],
)
def test_blocks_from_names(names, expected):
    assert {block.name: len(block.nodes) for block in walk(find_blocks(named(*names.split())))} == expected


def test_blocks_from_the_exporters_record():
    nodes = [Node(f"n{i}", "Relu", (), (), scope=scope) for i, scope in enumerate([("enc",), ("enc",), ("dec",)])]
    assert [block.name for block in find_blocks(nodes)] == ["enc"]


def test_a_folded_block_marks_repeats_and_shows_its_worst_status():
    graph = models.residual(unknown_in=1)
    scene = build_scene(graph, {f"stage/block{index}" for index in range(3)})
    blocks = {drawn.key: index for index, drawn in enumerate(scene.boxes) if drawn.kind == "block"}
    assert scene.boxes[blocks["stage/block2"]].lines[-1] == "↻ repeat 2 of 2"
    assert networkx.is_directed_acyclic_graph(networkx.DiGraph(edge[:2] for edge in scene.edges))
    marks = scene.marks(by_status(inspector.convert(graph, to="caffe")))
    assert marks[blocks["stage/block1"]].label == "no rule"
    assert not marks[blocks["stage/block0"]].is_alarm


def test_status_never_rests_on_colour_alone():
    assert len({mark.glyph for mark in STATUS_MARKS.values()} - {""}) == len(inspector.Status)


def test_error_colours_single_out_the_culprit():
    graph = inspector.examples.classifier()
    report = inspector.compare(inspector.convert(graph, to="caffe", rules=inspector.examples.wrong_rules()))
    marks = by_error(report).marks
    assert {graph.node(name).op for name, mark in marks.items() if mark is CULPRIT} == {"MaxPool"}


def test_colours_from_a_mapping():
    numbers = by_mapping({"a": 1, "b": np.float32(1e3), "c": 1e6, "d": math.nan, "e": None})
    assert [mark.label for mark in numbers.legend] == ["1", "1e+03", "1e+06", "not finite"]
    assert "e" not in numbers.marks
    assert [mark.label for mark in by_mapping({"a": "cpu", "b": "npu", "c": "npu"}).legend] == ["npu", "cpu"]
    assert by_mapping({"a": "#123456"}).marks["a"].colour == "#123456"
    assert len(by_mapping({"a": 5, "b": 5}).legend) == 1
    scene = build_scene(models.forked())
    assert scene.marks(by_mapping({"top": True}))[scene.box_of["left"]] is UNMARKED


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("name:block1/(conv|add)$", ["/stage/block1/conv", "/stage/block1/add"]),
        ("op:^sigmoid$", ["head"]),
        ("attr:pads=1,1 name:block2", ["/stage/block2/conv"]),
        ("tensor:^w0$", ["/stage/block0/conv"]),
        ("shape:1×3×8 STEM op:relu", ["stem"]),
        ("nothing_like_it", []),
        (" ", []),
    ],
)
def test_search(query, expected):
    assert [node.name for node in search(models.residual(), query)] == expected


def test_search_explains_a_bad_expression():
    with pytest.raises(inspector.InputError, match="not a regular expression"):
        search(models.forked(), "(")


def test_an_op_that_reads_one_tensor_twice_has_one_edge():
    scene = build_scene(models.model_of([helper.make_node("Mul", ["x", "x"], ["y"], "square")], {"x": [2]}, ["y"]))
    assert len(scene.edges) == 2
