"""The inputs on which a comparison runs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.graph import Graph
from inspector.runtimes.inputs import Inputs, read_inputs, seeded_inputs
from inspector.runtimes.runtime import Arrays
from inspector.runtimes.sizing import complaints, free_sizes

Sizes = dict[str, int]
"""A size for each free axis, by name."""

LOUD = 32
"""Enough to drive activations into their clips, which inputs of the usual size may never reach."""

_LOUDEST = 1e4
_LONG_SIDE, _SHORT_SIDE = 192, 128
_STEPS = ((13, 19), (32, 64), (64, 128))
"""Odd, unequal steps come first, as they show rounding that was settled for one size. Some nets need multiples."""


@dataclass(frozen=True, slots=True)
class Sample:
    label: str
    arrays: Arrays
    is_plain: bool = True
    """Whether both models run on it from end to end. On the others, side b runs only a segment at a time."""
    is_edge: bool = False
    """An edge case can find a fault, but its errors do not stand for the model's usual ones."""
    limit: float = math.inf
    """An op that is fed larger values than this is not judged: the sample itself has made them overflow."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [values.shape for values in self.arrays.values()]


def plain_samples(graph: Graph, inputs: Inputs | None, seed: int) -> list[Sample]:
    """The user's samples, or else one seeded one."""
    if inputs is None:
        return [Sample("seeded inputs", seeded_inputs(graph, seed, _usual(graph)))]
    given = read_inputs(graph, inputs)
    labels = ["the given inputs"] if len(given) == 1 else [f"sample {index}" for index in range(len(given))]
    return [Sample(label, arrays) for label, arrays in zip(labels, given, strict=True)]


def only_sample(graph: Graph, inputs: Inputs | None) -> Sample:
    """The sample of a dump."""
    samples = plain_samples(graph, inputs, seed=0)
    if len(samples) > 1:
        raise InputError(f"A dump holds one sample, and the inputs hold {len(samples):,}.")
    return samples[0]


def edge_samples(graph: Graph, seed: int) -> list[Sample]:
    """They say as much on a small picture as on a large one, where the model takes both."""
    sizes = _shrunk(graph, _usual(graph))
    zero, loud = (seeded_inputs(graph, seed + 1, sizes, gain=gain) for gain in (0, LOUD))
    return [
        Sample("all-zero inputs", zero, is_plain=False, is_edge=True),
        Sample(f"inputs {LOUD} times as large", loud, is_plain=False, is_edge=True, limit=_LOUDEST),
    ]


def resized_samples(graph: Graph, first: Sample, seed: int) -> list[Sample]:
    """Seeded inputs that give each free axis another size than `first` does, as far as the model takes any."""
    sizes = free_sizes(graph)
    for name in graph.inputs:
        declared, shape = graph.tensors[name].shape or (), first.arrays[name].shape
        sizes.update((axis, size) for axis, size in zip(declared, shape, strict=False) if isinstance(axis, str))
    samples = []
    for other in _other_sizes(graph, sizes):
        arrays = seeded_inputs(graph, seed + 2, other)
        shapes = ", ".join(shape_text(values.shape) for values in arrays.values())
        samples.append(Sample(f"seeded inputs of {shapes}", arrays, is_plain=False))
    return samples


def _other_sizes(graph: Graph, sizes: Sizes) -> list[Sizes]:
    """A larger picture shows an end that was fixed at the first size, which a smaller one would fit within.

    Another batch shows as much on a small picture, so it gets a sample of its own where the model takes one.
    """
    same_batch = {axis: sizes[axis] for axis in _batch_axes(graph)}
    other_batch = {axis: 3 if size == 2 else 2 for axis, size in same_batch.items()}
    grown = list(_grown(sizes))
    if same_batch and (small := _shrunk(graph, sizes)) != sizes:
        several = _first_taken(graph, sizes, [small | other_batch])
        larger = _first_taken(graph, sizes, (other | same_batch for other in grown))
        if several and larger:
            return [several, larger]
    larger = _first_taken(graph, sizes, (other | batch for batch in (other_batch, same_batch) for other in grown))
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


def _shrunk(graph: Graph, sizes: Sizes) -> Sizes:
    long = [axis for axis, size in sizes.items() if size >= _LONG_SIDE]
    halves = {axis: sizes[axis] // 64 * 32 for axis in long}
    return _first_taken(graph, sizes, [sizes | dict.fromkeys(long, _SHORT_SIDE), sizes | halves]) or sizes


def _usual(graph: Graph) -> Sizes:
    """One picture, and two in another sample, show all that the file's batch of fifty would."""
    sizes = free_sizes(graph)
    return _first_taken(graph, sizes, [sizes | dict.fromkeys(_batch_axes(graph), 1)]) or sizes


def _batch_axes(graph: Graph) -> set[str]:
    shapes = [graph.tensors[name].shape or () for name in graph.inputs]
    return {shape[0] for shape in shapes if len(shape) > 3 and isinstance(shape[0], str)}


def _first_taken(graph: Graph, sizes: Sizes, tries: Iterable[Sizes]) -> Sizes | None:
    """The first of `tries` that differs from `sizes`, and at which no further op has a problem."""
    others = [other for other in tries if other != sizes]
    known = complaints(graph, sizes) if others else set()
    return next((other for other in others if complaints(graph, other) <= known), None)
