"""A model's inputs, carried through the edits that rename them or cut the model after them."""

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise

from inspector import runtimes
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Runner, computed
from inspector.graph import Graph
from inspector.runtimes.filling import FilledInputs
from inspector.runtimes.images import ImageOptions, has_pictures
from inspector.runtimes.inputs import Inputs, read_inputs
from inspector.runtimes.runtime import Arrays


def carried(inputs: Inputs, versions: Sequence[Graph], images: ImageOptions | None = None) -> Inputs:
    """Inputs for the first version of a model, as inputs for the last; the same object if it serves as it is."""
    for before, after in pairwise(versions):
        if before.inputs == after.inputs:
            continue
        if all(name in before.tensors for name in after.inputs):
            inputs = [_at_cut(before, sample, after.inputs) for sample in read_inputs(before, inputs, images)]
        elif len(before.inputs) == len(after.inputs) and not _is_nameless(inputs):
            names = dict(zip(before.inputs, after.inputs, strict=True))
            inputs = [_renamed(sample, names) for sample in read_inputs(before, inputs, images)]
    return inputs


def starts_later(versions: Sequence[Graph]) -> bool:
    """Whether a cut has made an input of what an op computed."""
    return any(name in before.producers for before, after in pairwise(versions) for name in after.inputs)


def _is_nameless(inputs: Inputs) -> bool:
    """Pictures stay files where they can, so that they still follow a new shape."""
    return isinstance(inputs, str | os.PathLike) and has_pictures(inputs)


def _at_cut(graph: Graph, sample: Arrays, starts: Sequence[str]) -> Arrays:
    cache = ActivationCache(Runner(graph, runtimes.choose(graph, None)), sample)
    try:
        values = {name: sample[name] if name in sample else computed(cache[name]) for name in starts}
    finally:
        cache.runner.release()
    filled = sample.filled if isinstance(sample, FilledInputs) else {}
    return FilledInputs(values, filled) if filled else values


def _renamed(sample: Arrays, names: Mapping[str, str]) -> Arrays:
    values = {names[name]: array for name, array in sample.items()}
    if isinstance(sample, FilledInputs):
        return FilledInputs(values, {names.get(name, name): how for name, how in sample.filled.items()})
    return values
