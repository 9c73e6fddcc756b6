"""The inputs on which a comparison runs."""

import math
from dataclasses import dataclass

from inspector.base.text import shape_text
from inspector.graph import Graph
from inspector.runtimes.inputs import Inputs, read_inputs, seeded_inputs
from inspector.runtimes.runtime import Arrays
from inspector.runtimes.seeding import complaints, free_sizes

LOUD = 32
"""Enough to drive activations into their clips, which inputs of the usual size may never reach."""

_LOUDEST = 1e4


@dataclass(frozen=True, slots=True)
class Sample:
    label: str
    arrays: Arrays
    is_edge: bool = False
    """An edge case can find a fault, but its errors do not stand for the model's usual ones."""
    limit: float = math.inf
    """An op that is fed larger values than this is not judged: the sample itself has made them overflow."""


def plain_samples(graph: Graph, inputs: Inputs | None, seed: int) -> list[Sample]:
    """The user's samples, or else one seeded one."""
    if inputs is None:
        return [Sample("seeded inputs", seeded_inputs(graph, seed, _small_batch(graph)))]
    given = read_inputs(graph, inputs)
    labels = ["the given inputs"] if len(given) == 1 else [f"sample {index}" for index in range(len(given))]
    return [Sample(label, arrays) for label, arrays in zip(labels, given, strict=True)]


def edge_samples(graph: Graph, seed: int) -> list[Sample]:
    """They say as much on a small picture as on a large one, where the model takes both."""
    usual = _small_batch(graph)
    small = {axis: size // 64 * 32 if size >= 256 else size for axis, size in usual.items()}
    small |= dict.fromkeys(_batch_axes(graph), 1)
    sizes = small if small == usual or complaints(graph, small) <= complaints(graph, usual) else usual
    zero, loud = (seeded_inputs(graph, seed + 1, sizes, gain=gain) for gain in (0, LOUD))
    return [
        Sample("all-zero inputs", zero, is_edge=True),
        Sample(f"inputs {LOUD} times as large", loud, is_edge=True, limit=_LOUDEST),
    ]


def _batch_axes(graph: Graph) -> set[str]:
    shapes = [graph.tensors[name].shape or () for name in graph.inputs]
    return {shape[0] for shape in shapes if len(shape) > 3 and isinstance(shape[0], str)}


def _small_batch(graph: Graph) -> dict[str, int]:
    """One picture, and two in the second size, show all that the file's batch of fifty would."""
    sizes = free_sizes(graph)
    small = sizes | dict.fromkeys(_batch_axes(graph), 1)
    return small if small == sizes or complaints(graph, small) <= complaints(graph, sizes) else sizes


def resized_sample(graph: Graph, samples: list[Sample], seed: int) -> Sample | None:
    """Seeded inputs in which every free axis has another size than in the first sample, if the model takes any."""
    sizes = free_sizes(graph)
    for name in graph.inputs:
        declared, shape = graph.tensors[name].shape or (), samples[0].arrays[name].shape
        sizes.update((axis, size) for axis, size in zip(declared, shape, strict=False) if isinstance(axis, str))
    known, batch = complaints(graph, sizes), {axis: 2 + (sizes[axis] == 2) for axis in _batch_axes(graph)}
    # Odd, unequal steps come first, as they show rounding that was settled for one size. Some nets need multiples.
    tries = [
        {axis: size + (steps[index % 2] if size >= 8 else 1) for index, (axis, size) in enumerate(sizes.items())}
        for steps in ((13, 19), (32, 64), (64, 128))
    ]
    tries += [sizes | {axis: grown[axis] for axis in sizes if sizes[axis] >= 8} for grown in tries]
    tries += [sizes | {axis: size + 1} for axis, size in sizes.items()]
    for grown in (attempt | batch for attempt in (*tries[:6], sizes, *tries[6:])):
        if grown != sizes and complaints(graph, grown) <= known:
            arrays = seeded_inputs(graph, seed + 2, grown)
            return Sample(f"seeded inputs of {', '.join(shape_text(x.shape) for x in arrays.values())}", arrays)
    return None
