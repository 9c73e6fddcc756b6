"""What the second look excuses, and what it must not."""

import numpy as np
import pytest

import inspector
from inspector import runtimes
from inspector.comparison import Verdict, measure
from inspector.comparison.execute.runner import Runner
from inspector.comparison.execute.samples import Sample
from inspector.comparison.numerics.detections import check_rows
from inspector.comparison.numerics.metrics import local_scale
from inspector.comparison.numerics.tolerances import Judge
from tests.comparison.models import model, node, normal

EDGE = Sample("edge", {}, ignores_nan=True, ignores_overflow=True)


def judged(nodes, feeds, change, weights=None, sample=None):
    """The check of `change(y)`, where `y` is what onnxruntime gives for the ops."""
    graph = model(nodes, {name: (x.shape, x.dtype) for name, x in feeds.items()}, weights=weights)
    runner = Runner(graph, runtimes.default(graph))
    want = runner.run(graph.nodes, feeds)["y"]
    return Judge(runner, graph.nodes, feeds).check("y", want, change(want.copy()), sample)


COPY = [node("Identity", "x", "y")]
PLACES = np.arange(6 * 8 * 50).reshape(6, 8, 50)
SMALL = {
    "first axis": PLACES // 400 == 2,
    "middle axis": PLACES // 50 % 8 == 5,
    "last axis": PLACES % 50 == 49,
    "flat concatenation": PLACES.reshape(1, -1) >= 2300,
    "flattened rows": PLACES.reshape(-1) % 6 == 4,
    "one detection": np.arange(6).reshape(1, 6) == 4,
    "one channel of one item": np.arange(4 * 4 * 256).reshape(4, 4, 16, 16) // 256 == 6,
}


@pytest.mark.parametrize("small", SMALL.values(), ids=SMALL)
def test_small_values_are_checked_in_any_layout(small):
    x = (np.random.default_rng(0).uniform(0.3, 1, small.shape) * np.where(small, 1, 640)).astype(np.float32)
    assert judged(COPY, {"x": x}, lambda y: y.astype(np.float16)).ok
    outcome = judged(COPY, {"x": x}, lambda y: np.where(small, 0, y).astype(np.float16))
    assert outcome.verdict is Verdict.DIFFERS
    assert outcome.metrics.max_rel > outcome.tolerance


@pytest.mark.parametrize("mask", [-1e4, -1e9, 1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("scores", [-np.abs(normal(2, 96, 96)), np.zeros((2, 96, 96))], ids=["negative", "zero"])
def test_a_causal_mask_sets_no_scale(mask, scores):
    x = np.where(np.tri(96, dtype=bool), scores, mask).astype(np.float32)
    assert judged(COPY, {"x": x}, lambda y: np.nextafter(y, 0)).ok
    assert not judged(COPY, {"x": x}, lambda y: y + np.float32(1e-3)).ok


def test_an_even_tensor_has_one_scale():
    assert local_scale(x := normal(1, 32, 20, 20)) == np.abs(x).max()


@pytest.mark.parametrize("x", [np.zeros((1, 2, 8, 8), np.float32), 1 + normal(1, 2, 8, 8, scale=1e-4)])
def test_a_channel_that_is_small_by_cancellation_passes(x):
    level = float(np.round(x.mean()))
    weights = {"k": [[[1.7]], [[0.3]]], "up": [[[30.1]], [[30.1]]], "down": [[[0.5]], [[30.1 + 0.3 * level]]]}
    nodes = [node("Mul", "x k", "m"), node("Add", "m up", "a"), node("Sub", "a down", "y")]
    assert judged(nodes, {"x": x}, lambda y: y + np.spacing(np.float32(30)), weights).ok
    assert not judged(nodes, {"x": x}, lambda y: y + np.float32(1e-2), weights).ok


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_one_sided_nan_or_infinity_has_no_finite_error(special):
    metrics = measure(np.array([1.0, 2.0]), np.array([1.0, special]))
    assert (metrics.max_rel, metrics.cosine, metrics.scale) == (np.inf, 0, 2)


def test_a_nudge_that_gives_nan_excuses_nothing():
    x = np.array([1, 0.5], np.float32)
    for wrong in (np.nan, 1.5):
        assert not judged([node("Acos", "x", "y")], {"x": x}, lambda y, v=wrong: np.float32([v, y[1]])).ok


def test_the_references_own_nan_says_nothing_only_where_the_sample_allows():
    for nodes, x in ((COPY, [np.nan, 1]), ([node("Div", "x x", "y")], [0, 1])):
        feeds = {"x": np.float32(x)}
        assert judged(nodes, feeds, np.nan_to_num).verdict is Verdict.NAN
        outcome = judged(nodes, feeds, np.nan_to_num, sample=EDGE)
        assert outcome.ok and (outcome.undefined, outcome.flipped) == (1, 0)
        assert not judged(nodes, feeds, lambda y: y * np.nan, sample=EDGE).ok


def test_all_nan_is_not_compared():
    outcome = judged([node("Sqrt", "x", "y")], {"x": -np.ones(4, np.float32)}, lambda y: y)
    assert outcome.verdict is Verdict.NOT_COMPARED


def test_a_cast_out_of_range_says_nothing_only_where_the_sample_allows():
    cast, feeds = [node("Cast", "x", "y", to=2)], {"x": np.float32([-3.3, 7.3, 300.3])}
    assert not judged(cast, feeds, lambda y: np.uint8([0, 7, 255])).ok
    assert judged(cast, feeds, lambda y: np.uint8([0, 7, 255]), sample=EDGE).undefined == 2
    assert not judged(cast, feeds, lambda y: np.uint8([0, 8, 255]), sample=EDGE).ok


def test_flips_are_counted_apart_from_ill_conditioning():
    flipped = judged([node("Round", "x", "y")], {"x": np.float32([0.5, 2.5, 1.2])}, lambda y: np.float32([1, 3, 1]))
    steep = judged([node("Tan", "x", "y")], {"x": np.float32([1.5707, 1.0])}, lambda y: y * np.float32([1.001, 1]))
    assert flipped.ok and flipped.flipped == 2
    assert steep.ok and steep.flipped == 0 and "magnify" in steep.note


def test_float64_that_is_run_in_float32_is_not_excused():
    p = 1e6 + normal(8).astype(np.float64) / 3
    feeds = {"p": p, "q": p - 0.04}
    assert not judged([node("Sub", "p q", "y")], feeds, lambda y: np.float32(feeds["p"]) - np.float32(feeds["q"])).ok


@pytest.mark.parametrize("classes", [2_000, 18_710])
def test_a_long_sum_may_be_added_one_term_at_a_time(classes):
    x = normal(3, classes, scale=0.1)
    x[:, 0] = 17
    powers = np.exp(x - 17)
    naive = powers / np.cumsum(powers, axis=1)[:, -1:]
    softmax = [node("Softmax", "x", "y")]
    assert judged(softmax, {"x": x}, lambda y: naive).ok
    assert not judged(softmax, {"x": x}, lambda y: y * np.float32(1.005)).ok
    assert not judged(softmax, {"x": normal(3, classes)}, lambda y: y * np.float32(1.0001)).ok


def test_a_long_softmax_converts_to_caffe():
    nodes = [node("Add", "x blank", "z"), node("Softmax", "z", "y")]
    graph = model(nodes, {"x": (4, 18_710)}, weights={"blank": 17.0 * (np.arange(18_710) == 0)})
    inspector.compare(inspector.convert(graph, to="caffe")).assert_ok()


def boxes(*scores_and_lefts):
    return np.array([[0, 1, score, left, 0.1, left + 0.1, 0.3] for score, left in scores_and_lefts])


def test_only_a_swap_between_tied_detections_is_excused():
    want = boxes((0.9, 0.1), (0.5, 0.3), (0.5, 0.5))
    swapped = check_rows(want, boxes((0.9, 0.1), (0.5, 0.3), (0.5, 0.7)), 1e-4)
    assert swapped.ok and swapped.flipped == 2
    wrong = {
        "invented": np.vstack([want, boxes((1, 0.6), (1, 0.8))]),
        "invented with a known score": np.vstack([want, boxes((0.5, 0.8))]),
        "doubled": np.vstack([want, want]),
        "doubled in place of its tie": want[[0, 1, 1]],
        "lost": want[:1],
        "NaN": np.vstack([want, np.full(7, np.nan)]),
    }
    assert [name for name, got in wrong.items() if check_rows(want, got, 1e-4, nearby=[want]).ok] == []
