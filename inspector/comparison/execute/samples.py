"""The inputs on which a comparison runs."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.comparison.align.layouts import SAME
from inspector.comparison.align.ports import input_layout, input_names, sized_like
from inspector.comparison.execute.probing import TIES, ties
from inspector.comparison.execute.steering import steered_inputs
from inspector.graph import Graph
from inspector.runtimes.inputs import Inputs, read_inputs, seeded_inputs
from inspector.runtimes.runtime import Arrays
from inspector.runtimes.seeding import seeded_values
from inspector.runtimes.sizing import complaints, complaints_at, free_sizes, input_shapes

Sizes = dict[str, int]
"""A size for each dynamic axis, by name."""

LOUD = 32
"""Enough to drive activations into their clips, which inputs of the usual size may never reach."""

QUIET = 1000
"""Dividing by this takes a variance below the usual epsilons."""

_LOUDEST = 1e4
_LONG_SIDE, _SHORT_SIDE = 192, 128
_STEPS = ((13, 19), (32, 64), (64, 128))
"""How much to grow the sides. Odd, unequal steps show the most, but some models take only multiples of 32 or 64."""


@dataclass(frozen=True, slots=True)
class Sample:
    label: str
    arrays: Arrays
    is_plain: bool = True
    """Whether the accumulated errors are measured on it."""
    is_edge: bool = False
    """An edge case can find a fault, but its errors do not stand for the model's usual ones."""
    limit: float = math.inf
    """An op that is fed larger values than this is not judged: the sample itself has made them overflow."""
    ignores_nan: bool = False
    """Whether elements say nothing if the reference is NaN there, or computes them from a NaN of its own."""
    ignores_overflow: bool = False
    """Whether elements say nothing if the reference casts them to an integer type that cannot hold them."""
    is_resized: bool = False
    """Whether it has values of the usual size, in other shapes."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [values.shape for values in self.arrays.values()]


def samples_for(
    graph: Graph, inputs: Inputs | None, seed: int, other: Graph | None = None, names: Mapping[str, str] | None = None
) -> list[Sample]:
    """The user's samples, or else seeded, steered, zero, large and small ones; and others at other sizes.

    `other` is a second model that must take them too, and `names` gives the input of `graph` for each of its own.
    """
    models = _Models(graph)
    if other is not None:
        names = input_names(graph, other, {}) if names is None else names
        models = _Models(sized_like(graph, other, names), other, names)
    # Between two files of one format, whatever the runtime makes of an undefined value is a real difference.
    is_lenient = other is None or other.format != graph.format
    plain = _seeded(models, seed) if inputs is None else plain_samples(graph, inputs, seed)
    edges = [*_edges(models, seed), *_branch_edges(graph, plain, seed)] if inputs is None else []
    # Between two models, ties are fed only where their ops differ.
    if edges and other is None and (tied := ties(graph, graph.nodes, edges[1].arrays)):
        edges.insert(3, replace(edges[1], label=TIES, arrays=tied))
    edges = [replace(sample, ignores_nan=is_lenient) for sample in edges]
    resized = _resized(models if is_lenient else _Models(models.graph), plain[0], seed)
    if other is not None and inputs is None:
        resized += _squeezed(models.graph, other, seed)
    resized = [replace(sample, is_edge=other is not None) for sample in resized]
    # Real Caffe loads a layer again whenever the size changes.
    is_same_size = all(sample.shapes == plain[-1].shapes for sample in edges)
    samples = plain + (edges + resized if is_same_size else resized + edges)
    given = 0 if inputs is None else len(plain)
    return samples[:given] + [replace(sample, ignores_overflow=is_lenient) for sample in samples[given:]]


def plain_samples(graph: Graph, inputs: Inputs | None, seed: int) -> list[Sample]:
    """The user's samples, or else one seeded one."""
    if inputs is None:
        return [Sample("seeded inputs", seeded_inputs(graph, seed, _usual(_Models(graph))))]
    given = read_inputs(graph, inputs)
    labels = ["the given inputs"] if len(given) == 1 else [f"sample {index}" for index in range(len(given))]
    return [Sample(label, arrays) for label, arrays in zip(labels, given, strict=True)]


def only_sample(graph: Graph, inputs: Inputs | None) -> Sample:
    """The sample of a dump."""
    samples = plain_samples(graph, inputs, seed=0)
    if len(samples) > 1:
        raise InputError(f"A dump holds one sample, and the inputs hold {len(samples):,}.")
    return samples[0]


@dataclass(frozen=True)
class _Models:
    """The model that samples are made for, and any other that must take them."""

    graph: Graph
    other: Graph | None = None
    names: Mapping[str, str] = field(default_factory=dict)

    def complaints(self, sizes: Sizes) -> set[tuple[str, str]]:
        """The ops of either model that have a problem at these sizes."""
        found = {("a", name) for name in complaints(self.graph, sizes)}
        if self.other is None:
            return found
        try:
            ours, shapes = input_shapes(self.graph, sizes), {}
            for theirs, name in self.names.items():
                layout = input_layout(self.other, theirs, ours[name])
                shapes[theirs] = layout.to_b(np.broadcast_to(False, ours[name])).shape
        except InputError:
            return found | {("b", "")}
        return found | {("b", name) for name in complaints_at(self.other, shapes)}


def _seeded(models: _Models, seed: int) -> list[Sample]:
    """One usual sample, and one for each branch that it does not take."""
    graph, sizes = models.graph, _usual(models)
    first = seeded_inputs(graph, seed, sizes)
    steered = steered_inputs(graph, first, seed, sizes)
    if (
        models.other is not None
        and not steered
        and all(input_layout(models.other, theirs, first[ours].shape) == SAME for theirs, ours in models.names.items())
    ):
        start = {theirs: first[ours] for theirs, ours in models.names.items()}
        for label, arrays in steered_inputs(models.other, start, seed, {}):
            steered.append((label, first | {ours: arrays[theirs] for theirs, ours in models.names.items()}))
    return [Sample("seeded inputs", first), *(Sample(label, arrays) for label, arrays in steered)]


def _edges(models: _Models, seed: int) -> list[Sample]:
    """They say as much on a small picture as on a large one, where the model takes both."""
    sizes = _shrunk(models, _usual(models))
    zero, loud, quiet = (seeded_inputs(models.graph, seed + 1, sizes, gain=gain) for gain in (0, LOUD, 1 / QUIET))
    return [
        Sample("all-zero inputs", zero, is_plain=False, is_edge=True),
        Sample(f"inputs {LOUD} times as large", loud, is_plain=False, is_edge=True, limit=_LOUDEST),
        Sample(f"inputs {QUIET:,} times as small", quiet, is_plain=False, is_edge=True),
    ]


def _branch_edges(graph: Graph, plain: list[Sample], seed: int) -> Iterator[Sample]:
    """Large and small values in each branch. An input that chooses the branch keeps its mean, or else its values."""
    first = plain[0].arrays
    steering = {name for sample in plain for name, x in sample.arrays.items() if x is not first[name]}
    for gain, how, limit in ((LOUD, "large", _LOUDEST), (1 / QUIET, "small", math.inf)) if steering else ():
        for sample in plain:
            shapes = {name: values.shape for name, values in sample.arrays.items()}
            arrays = seeded_values(graph, shapes, [name for name in shapes if name not in steering], seed + 1, gain)
            arrays = {name: arrays[name] if name in arrays else _spread(x, gain) for name, x in sample.arrays.items()}
            yield Sample(f"{sample.label}, with {how} values", arrays, is_plain=False, is_edge=True, limit=limit)


def _spread(values: np.ndarray, gain: float) -> np.ndarray:
    """Whole numbers stay as they are, since they may be indices or a mask."""
    if values.dtype.kind != "f" or np.array_equal(values, np.trunc(values)):
        return values
    return np.asarray(values.mean() + (values - values.mean()) * gain, values.dtype)


def _resized(models: _Models, first: Sample, seed: int) -> list[Sample]:
    """Seeded inputs that give each dynamic axis another size than `first` does, as far as the models take any."""
    graph = models.graph
    sizes = free_sizes(graph)
    for name in graph.inputs:
        declared, shape = graph.tensors[name].shape or (), first.arrays[name].shape
        sizes.update((axis, size) for axis, size in zip(declared, shape, strict=False) if isinstance(axis, str))
    return [_at_sizes(graph, other, seed) for other in _other_sizes(models, sizes)]


def _squeezed(graph: Graph, other: Graph, seed: int) -> list[Sample]:
    """Dynamic axes of size 1, if a Squeeze that names no axes would drop them."""
    squeezes = (node for model in (graph, other) for node in model.nodes if node.op == "Squeeze")
    if not any(not any(node.inputs[1:]) and "axes" not in node.attrs for node in squeezes):
        return []
    sizes = _usual(models := _Models(graph))
    ones = _first_taken(models, sizes, [dict.fromkeys(sizes, 1), *(sizes | {axis: 1} for axis in sizes)])
    return [_at_sizes(graph, ones, seed)] if ones else []


def _at_sizes(graph: Graph, sizes: Sizes, seed: int) -> Sample:
    arrays = seeded_inputs(graph, seed + 2, sizes)
    shapes = ", ".join(shape_text(values.shape) for values in arrays.values())
    return Sample(f"seeded inputs of {shapes}", arrays, is_plain=False, is_resized=True)


def _other_sizes(models: _Models, sizes: Sizes) -> list[Sizes]:
    """Larger sizes, since a slice whose end was fixed at the first size still works on a smaller picture.

    Another batch shows as much on a small picture, so to save time it gets a small sample of its own.
    """
    same_batch = {axis: sizes[axis] for axis in _batch_axes(models.graph)}
    other_batch = {axis: 3 if size == 2 else 2 for axis, size in same_batch.items()}
    grown = list(_grown(sizes))
    if same_batch and (small := _shrunk(models, sizes)) != sizes:
        several = _first_taken(models, sizes, [small | other_batch])
        larger = _first_taken(models, sizes, (other | same_batch for other in grown))
        if several and larger:
            return [several, larger]
    larger = _first_taken(models, sizes, (other | batch for batch in (other_batch, same_batch) for other in grown))
    return [larger] if larger else []


def _grown(sizes: Sizes) -> Iterator[Sizes]:
    """Larger sizes to try: for all axes, for the long ones, for none, and for one at a time."""
    short = {axis: size + 1 for axis, size in sizes.items() if size < 8}
    long = [
        {axis: size + steps[index % 2] for index, (axis, size) in enumerate(sizes.items()) if axis not in short}
        for steps in _STEPS
    ]
    yield from (sizes | short | axes for axes in long)
    yield from (sizes | axes for axes in long)
    yield sizes
    yield from (sizes | {axis: size + 1} for axis, size in sizes.items())


def _shrunk(models: _Models, sizes: Sizes) -> Sizes:
    long = [axis for axis, size in sizes.items() if size >= _LONG_SIDE]
    halves = {axis: sizes[axis] // 64 * 32 for axis in long}
    return _first_taken(models, sizes, [sizes | dict.fromkeys(long, _SHORT_SIDE), sizes | halves]) or sizes


def _usual(models: _Models) -> Sizes:
    """The model's own sizes with a batch of one, which is cheaper. A resized sample has a larger batch."""
    graph = models.graph
    sizes = free_sizes(graph)
    return _first_taken(models, sizes, [sizes | dict.fromkeys(_batch_axes(graph), 1)]) or sizes


def _batch_axes(graph: Graph) -> set[str]:
    shapes = [graph.tensors[name].shape or () for name in graph.inputs]
    return {shape[0] for shape in shapes if len(shape) > 3 and isinstance(shape[0], str)}


def _first_taken(models: _Models, sizes: Sizes, tries: Iterable[Sizes]) -> Sizes | None:
    """The first of `tries` that differs from `sizes`, and at which no further op has a problem."""
    others = [other for other in tries if other != sizes]
    known = models.complaints(sizes) if others else set()
    return next((other for other in others if models.complaints(other) <= known), None)
