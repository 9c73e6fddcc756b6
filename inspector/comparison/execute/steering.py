"""Seeded inputs that take the branches which the usual ones do not.

Candidates come from the inputs and constants that a condition depends on. Running the model as far as its control flow
tells which of them reach a new body.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, combinations, islice

import numpy as np

from inspector import formats, runtimes
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.branches import BodyPath, all_bodies, bodies_run
from inspector.comparison.execute.probing import landmarks
from inspector.comparison.execute.runner import Failure, Runner
from inspector.graph import Graph, Node
from inspector.runtimes.inputs import seeded_inputs
from inspector.runtimes.runtime import Arrays
from inspector.runtimes.sizing import complaints, free_sizes, named_axes

_MOST_SAMPLES, _MOST_CANDIDATES = 6, 40
_LARGEST_SIZE = 1024
_CLEAR = 8
"""An offset that puts all of a normal sample on one side of a threshold."""


def steered_inputs(graph: Graph, first: Arrays, seed: int, sizes: Mapping[str, int]) -> list[tuple[str, Arrays]]:
    """Labelled inputs, each of which runs a body that `first` and those before it do not.

    `sizes` are those of the dynamic axes in `first`. Without them, only values are changed.
    """
    bodies = {node: paths for node in graph.nodes if _is_steerable(graph, node) and (paths := all_bodies(graph, node))}
    if not bodies:
        return []
    runner = Runner(graph, runtimes.default(graph))
    missing = set(chain(*bodies.values())) - _reached(runner, bodies, first)
    found: list[tuple[str, Arrays]] = []
    starts = [first]
    for start in starts:  # It grows: a nested branch may need a second change on top of the first.
        for arrays in islice(_candidates(graph, start, seed, sizes), _MOST_CANDIDATES // len(starts)):
            if not missing or len(found) == _MOST_SAMPLES:
                break
            waiting = {node: paths for node, paths in bodies.items() if not missing.isdisjoint(paths)}
            if (new := _reached(runner, waiting, arrays) & missing) and _runs_whole(runner, arrays):
                missing -= new
                name, body = min(new, key=lambda path: (len(path), path))[-1]
                found.append((f"seeded inputs that take the {body} of {name!r}", arrays))
                starts.append(arrays)
    runner.release()
    return found


def _is_steerable(graph: Graph, node: Node) -> bool:
    """Whether the op is an If, or holds one."""
    bodies = formats.bodies(graph, node).values()
    return node.op == "If" or any(_is_steerable(body, inner) for body in bodies for inner in body.nodes)


def _reached(runner: Runner, bodies: Mapping[Node, list[BodyPath]], arrays: Arrays) -> set[BodyPath]:
    cache = ActivationCache(runner, arrays)
    cache.leap_to(tuple(bodies))
    return {path for node in bodies for path in bodies_run(runner, node, cache.feeds((node,)))}


def _runs_whole(runner: Runner, arrays: Arrays) -> bool:
    return not any(isinstance(value, Failure) for value in runner.run(runner.graph.nodes, arrays).values())


def _candidates(graph: Graph, start: Arrays, seed: int, sizes: Mapping[str, int]) -> Iterator[Arrays]:
    """`start` with one input changed, with another size, with two switches changed, and with other random values."""
    by_value, by_shape, constants = set[str](), set[str](), list[float]()
    _trace(graph, by_value, by_shape, constants)
    constants = list(dict.fromkeys([*constants, 0]))
    # Switches come first: they are the smallest inputs.
    names = sorted((name for name in start if name in by_value), key=lambda name: start[name].size)
    changes = [{name: np.asarray(x, start[name].dtype)} for name in names for x in _around(start[name], constants)]
    switches = [change for change in changes if all(x.size == 1 for x in change.values())]
    yield from ({**start, **change} for change in switches)
    axes = [axis for name in graph.inputs if name in by_shape for axis in named_axes(graph.tensors[name])]
    near = [int(c) + step for c in constants if c % 1 == 0 for step in (0, 1, -1) if 0 < c + step <= _LARGEST_SIZE]
    known = complaints(graph, sizes) if sizes else set()
    for axis, size in dict.fromkeys((axis, size) for size in near for axis in axes if isinstance(axis, str)):
        if sizes and size != sizes[axis] and complaints(graph, other := {**sizes, axis: size}) <= known:
            resized = seeded_inputs(graph, seed, other)
            yield {name: start[name] if start[name].shape == x.shape else x for name, x in resized.items()}
    yield from ({**start, **change} for change in changes[len(switches) :])
    yield from ({**start, **one, **two} for one, two in combinations(switches, 2) if one.keys() != two.keys())
    if sizes or not free_sizes(graph):
        yield from (seeded_inputs(graph, seed + number, sizes) for number in range(3, 7))


def _around(values: np.ndarray, constants: list[float]) -> Iterator[np.ndarray]:
    """Values like these that lie above, below and at each constant."""
    if values.dtype.kind == "b":
        yield from (np.full_like(values, x) for x in (False, True) if (values != x).any())
    elif values.dtype.kind in "iu":
        limits = np.iinfo(values.dtype)
        near = dict.fromkeys(int(constant) + step for constant in constants for step in (0, 1, -1))
        yield from (np.full_like(values, x) for x in near if limits.min <= x <= limits.max and (values != x).any())
    elif values.dtype.kind == "f":
        for constant in constants:
            yield from (values + constant + sign * _CLEAR for sign in (1, -1))
            yield constant + values * (values.size > 1) / 1000


def _trace(graph: Graph, by_value: set[str], by_shape: set[str], constants: list[float]) -> None:
    """Gather the tensors whose values or shapes the conditions depend on, and the constants on the way, last first."""
    for node in reversed(graph.nodes):
        if node.op == "If":
            by_value.add(node.inputs[0])
        for body in formats.bodies(graph, node).values():
            inner_values, inner_shapes = set[str](), set[str]()
            _trace(body, inner_values, inner_shapes, constants)
            for inner, outer in ((inner_values, by_value), (inner_shapes, by_shape)):
                outer.update(inner.intersection(node.captures))
                if inner.intersection(body.inputs).difference(node.captures):
                    outer.update(node.reads)
        if not by_value.isdisjoint(node.writes):
            (by_shape if node.traits.reads_shape else by_value).update(node.reads)
            constants += landmarks(graph, [node])
        if not by_shape.isdisjoint(node.writes):
            by_shape.update(node.reads)
