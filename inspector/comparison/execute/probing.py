"""Other feeds for a few ops alone, to show a difference in their types or attributes that the samples did not."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from inspector import formats
from inspector.comparison.execute.runner import Group, Value
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.graph import Graph, Node
from inspector.runtimes.domains import is_plain_integer

Feeds = Mapping[str, Value]

TIES = "values that meet exact ties"

_MAGNITUDES = (1, 10, 1e3, 1e6, 0.1, 1e-3, 1e-6)
_HALVES = (1, 0.5, -0.5, 0, -1, 1.5, -1.5, 2.5, -2.5, 2, -2)
_LARGEST_LANDMARK = 1e9
_MOST_LANDMARKS, _MOST_GAPS = 12, 3
_SMALL_CONSTANT = 32
_SMALL_AXIS = 8


def probes(
    graph: Graph, nodes: Group, feeds: Feeds, others: tuple[Graph, Group] | None = None
) -> Iterator[tuple[str, Feeds]]:
    """Labelled feeds for these ops, the most ordinary first. `feeds` are real ones, and `others` the paired ops.

    Indices, sizes and other settings keep their values. The ops may fail on a probe, which then says nothing.
    """
    part, random = graph.part(nodes), np.random.default_rng(0)
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray) and x.size}
    floats = _signals(nodes, arrays)
    integers = {name: x for name, x in arrays.items() if x.dtype.kind in "iu" and is_plain_integer(part, name)}
    ours, theirs = landmarks(graph, nodes), landmarks(*others) if others else []

    def drawn(shapes: Mapping[str, tuple[int, ...]], scale: float, centre: float = 0) -> dict[str, np.ndarray]:
        return {name: centre + scale * random.standard_normal(shape) for name, shape in shapes.items()}

    def typed(changed: Mapping[str, np.ndarray]) -> Feeds:
        with np.errstate(all="ignore"):
            return {**feeds, **{name: _fitted(x, arrays[name].dtype) for name, x in changed.items()}}

    shapes = {name: x.shape for name, x in (floats | integers).items()}
    for magnitude in _MAGNITUDES if shapes else ():
        yield f"values of about {magnitude:g}", typed(drawn(shapes, magnitude))
    for label, resized in _resized(graph, arrays):
        fresh = drawn({name: shape for name, shape in resized.items() if name in floats}, 1)
        yield label, typed({name: np.resize(arrays[name], shape) for name, shape in resized.items()} | fresh)
    if flags := [name for name, x in arrays.items() if x.dtype.kind == "b"]:
        yield "booleans negated", typed({name: ~arrays[name] for name in flags} | drawn(shapes, 1))
        yield "random booleans", typed({name: random.random(arrays[name].shape) < 0.5 for name in flags})
    if not shapes:
        return
    for sign, word in ((1, "positive"), (-1, "negative")):
        yield f"{word} values", typed({name: sign * np.abs(x) for name, x in drawn(shapes, 4).items()})
    yield "values around 100", typed(drawn(shapes, 1, 100))
    yield "whole numbers and halves", typed({name: np.round(x) / 2 for name, x in drawn(shapes, 4).items()})
    if any(node.traits.ranking for node in nodes):
        yield "values that tie", typed({name: np.sign(x) for name, x in drawn(shapes, 1).items()})
    if tied := ties(graph, nodes, arrays):
        yield TIES, {**feeds, **tied}
    for mark in islice(dict.fromkeys((*ours, *theirs)), _MOST_LANDMARKS):
        # Some elements are the landmark itself, which tells < from <=.
        steps = {name: np.round(x) / 2 for name, x in drawn(shapes, 2).items()}
        yield f"values around {mark:g}", typed({name: mark + x * (abs(mark) or 1) for name, x in steps.items()})
    # Two thresholds differ only between them, and a mean or a maximum gets there only if all the values do.
    for x, y in islice(((x, y) for x, y in zip(ours, theirs, strict=False) if x != y), _MOST_GAPS):
        yield f"values between {x:g} and {y:g}", typed(drawn(shapes, abs(x - y) / 16, (x + y) / 2))


def ties(graph: Graph, nodes: Group, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """Feeds on which the ops that round or compare meet exact ties. None if weights or functions are in the way."""
    reached, on_the_way = set[str](), []
    for node in sorted(nodes, key=lambda node: -graph.order[node.name]):
        is_plain = (node.traits.pointwise or node.traits.copies) and not node.traits.approximated
        if node.traits.stepwise or (is_plain and not reached.isdisjoint(node.writes)):
            reached.update(node.reads)
            on_the_way.append(node)
    floats = {name: x for name, x in _signals(nodes, feeds).items() if name in reached}
    marks = list(dict.fromkeys(mark for mark in landmarks(graph, on_the_way) if mark))[:_MOST_LANDMARKS]
    random, tied = np.random.default_rng(0), dict(feeds)
    # A constant may be a threshold, a divisor or a factor.
    units = np.array([1.0, *marks, *(1 / mark for mark in marks if abs(mark) * _LARGEST_LANDMARK > 1)])
    table = np.outer(_HALVES, units).ravel()
    for number, (name, values) in enumerate(floats.items()):
        own = np.resize(table if values.min(initial=0) < 0 else table[table > 0], values.shape)
        if number:  # It equals the first in half of its elements.
            own = np.where(random.random(values.shape) < 0.5, own, random.permuted(own.ravel()).reshape(own.shape))
        tied[name] = _fitted(own, values.dtype)
    return tied if floats else None


def shrunk(graph: Graph, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """The inputs at one small size on every dynamic axis, if they have any."""
    small = dict(inputs)
    for name, values in inputs.items():
        if (shape := graph.tensors[name].shape) and len(shape) == np.ndim(values):
            small[name] = np.resize(values, [axis if isinstance(axis, int) else _SMALL_AXIS for axis in shape])
    return small if any(np.shape(small[name]) != np.shape(values) for name, values in inputs.items()) else None


def landmarks(graph: Graph, nodes: Iterable[Node]) -> list[float]:
    """The numbers in the ops' small constants and attributes, and in their bodies: where their behaviour may change."""
    found: list[float] = []
    for node in nodes:
        tensors = (graph.tensors[name] for name in node.reads)
        constants = [t.read() for t in tensors if t.is_constant and 0 < t.nbytes <= _SMALL_CONSTANT]
        found += [float(x) for values in constants if values.dtype.kind in "iuf" for x in values.flat]
        if node.reads:  # An op that reads nothing may hold a whole weight in an attribute.
            found += [value for value in node.attrs.values() if isinstance(value, float)]
        found += [x for body in formats.bodies(graph, node).values() for x in landmarks(body, body.nodes)]
    return [x for x in found if abs(x) <= _LARGEST_LANDMARK]


def _signals(nodes: Group, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The floats that none of the ops takes for a setting."""
    settings = {name for node in nodes for at, name in enumerate(node.inputs) if _is_setting(node, at)}
    floats = {name: x for name, x in arrays.items() if isinstance(x, np.ndarray) and tolerance_of(x.dtype)}
    return {name: x for name, x in floats.items() if name not in settings}


def _is_setting(node: Node, operand: int) -> bool:
    """Whether a float operand is no signal: an index in Caffe, a region, a Resize's scales or the ends of a Range."""
    role, family = node.traits.roles.get(operand), node.traits.family
    is_signal = role in (None, "positive", "base", "unit", "at_least_one", "compared")
    return not is_signal or family == "Range" or (family in ("Resize", "OneHot") and operand > 0)


def _fitted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values in this type, held within its range."""
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = np.clip(np.round(values), max(np.iinfo(dtype).min, -(2**31)), min(np.iinfo(dtype).max, 2**31))
    elif dtype.kind == "f":
        values = np.clip(values, np.finfo(dtype).min, np.finfo(dtype).max)
    return np.asarray(values, dtype)


def _resized(graph: Graph, arrays: Mapping[str, np.ndarray]) -> Iterator[tuple[str, dict[str, tuple[int, ...]]]]:
    """Shapes with every dynamic axis a little longer, which meets each remainder by a small stride."""
    dynamic = {name: [not isinstance(axis, int) for axis in graph.tensors[name].shape or ()] for name in arrays}
    for step in (1, 2, 3):
        shapes = {
            name: tuple(size + step * grows for size, grows in zip(arrays[name].shape, axes, strict=True))
            for name, axes in dynamic.items()
            if any(axes) and len(axes) == arrays[name].ndim
        }
        if shapes:
            yield f"dynamic axes longer by {step}", shapes
