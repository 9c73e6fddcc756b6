"""No box overlaps another and no edge crosses a box, judged from the geometry alone."""

import random
import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.drawing import build_scene
from inspector.drawing.boxes import Outline
from inspector.drawing.layout import ARROW, Edge, far_edges, lay_out, placing, rank
from inspector.graph.blocks import walk
from tests.conftest import SHARED
from tests.drawing import models

CORPUS = [
    path
    for path in sorted([*SHARED.glob("corpus/onnx/*/*.onnx"), *SHARED.glob("corpus/caffe/*/model.prototxt")])
    if "solver" not in path.parent.name
]


def check(layout, edges):
    left, top = layout.rects[:, 0], layout.rects[:, 1]
    right, bottom = left + layout.rects[:, 2], top + layout.rects[:, 3]
    assert left.min() >= 0 and right.max() <= layout.width + 0.01 and bottom.max() <= layout.height
    for box in range(len(left)):
        touched = (left < right[box]) & (right > left[box]) & (top < bottom[box]) & (bottom > top[box])
        assert np.flatnonzero(touched).tolist() == [box]
    t = np.linspace(0, 1, 25)[:, None]
    for index, (source, target, _) in enumerate(edges):
        route = layout.points[layout.starts[index] : layout.starts[index + 1]]
        assert left[source] < route[0, 0] < right[source] and route[0, 1] == bottom[source]
        assert left[target] < route[-1, 0] < right[target] and route[-1, 1] == top[target] - ARROW
        for (x0, y0), (x1, y1) in pairwise(route):
            assert y1 >= y0
            level = (top < y1) & (bottom > y0)
            xs = x0 + (x1 - x0) * (3 * t**2 - 2 * t**3)
            ys = y0 + (y1 - y0) * (1.5 * t * (1 - t) + t**3)
            is_level = True if x0 == x1 else (ys > top[level]) & (ys < bottom[level])
            assert not ((xs > left[level] - 2) & (xs < right[level] + 2) & is_level).any()


def random_links(rng, count, reach):
    sources = [
        (box, {rng.randrange(max(box - reach, 0), box) for _ in range(rng.randrange(4))}) for box in range(1, count)
    ]
    return [Edge(source, box, source) for box, chosen in sources for source in sorted(chosen)]


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 150), st.sampled_from([2, 5, 30, 150]))
def test_random_graphs(seed, count, reach):
    rng = random.Random(seed)
    edges = random_links(rng, count, reach)
    sizes = [(rng.choice([48, 96, 240]), rng.choice([24, 45, 73])) for _ in range(count)]
    check(lay_out(sizes, rank(count, edges), edges), edges)


@pytest.fixture
def segments(monkeypatch):
    """The number of nodes in each graph that Graphviz is given."""
    sizes, dot = [], placing._dot

    def counted(segment, keep_top_order):
        sizes.append(sum(map(len, segment)))
        return dot(segment, keep_top_order)

    monkeypatch.setattr(placing, "_dot", counted)
    return sizes


def test_graphviz_sees_only_bounded_segments(segments):
    edges = [Edge(box - step, box, box - step) for box in range(4, 1500) for step in (3, 4)]
    check(lay_out([(96, 24)] * 1500, rank(1500, edges), edges), edges)
    assert 0 < max(segments) <= placing.SEGMENT_SIZE


def test_a_row_too_wide_for_graphviz(segments):
    edges = [*(Edge(0, box, 0) for box in range(1, 2001)), *(Edge(box, 2001, box) for box in range(1, 2001))]
    check(lay_out([(96, 24)] * 2002, rank(2002, edges), edges), edges)
    assert not segments


def test_repeated_blocks_are_laid_out_once_and_stand_in_line(segments):
    scene = build_scene(models.residual(60))
    assert len(segments) <= 4
    rects = scene.layout.rects[[index for index, box in enumerate(scene.boxes) if box.title == "Add"]]
    assert len(set(rects[:, 0] + rects[:, 2] / 2)) == 1


def test_graphviz_is_given_no_name(monkeypatch):
    import pygraphviz

    given, parse = [], pygraphviz.AGraph.from_string
    monkeypatch.setattr(pygraphviz.AGraph, "from_string", lambda graph, text: given.append(text) or parse(graph, text))
    build_scene(models.hostile())
    build_scene(models.forked())
    assert given and not [text for text in given if re.search("img|frac|left|Tanh", text)]


def test_lanes_stay_proportional_to_the_graph():
    chain = [Edge(box - 1, box, box - 1) for box in range(1, 4000)]
    edges = sorted(
        [*chain, *(Edge(box - 150, box, box - 150) for box in range(150, 4000))], key=lambda edge: edge.target
    )
    rows = rank(4000, edges)
    drawn = set(edges) - far_edges(rows, edges)
    assert drawn >= set(chain)
    assert sum(rows[target] - rows[source] for source, target, _ in drawn) < 8 * 4000


@pytest.mark.corpus
@pytest.mark.parametrize("path", CORPUS, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_corpus(path):
    graph = models.corpus_graph(path)
    outline = Outline(graph)
    outermost = {block.name for block in walk(outline.blocks) if block.depth == 1}
    for scene in (build_scene(outline), build_scene(outline, outermost), build_scene(Outline(graph, False))):
        assert scene.box_of.keys() == graph.by_name.keys()
        check(scene.layout, scene.edges)
