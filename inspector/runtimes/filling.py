"""Filling in the inputs that a user left out, so that they agree with the given ones."""

from collections.abc import Iterable, Mapping

import numpy as np

from inspector.graph import Graph
from inspector.runtimes.decoders import TokenInputs
from inspector.runtimes.seeding import seeded_values
from inspector.runtimes.sizing import free_sizes, input_shapes, named_axes

_LISTED = 4
_AGREEING, _SEEDED = "to agree with the given ones", "with seeded values"


class FilledInputs(dict[str, np.ndarray]):
    """A sample that remembers which of its inputs were filled in, and how."""

    def __init__(self, arrays: Mapping[str, np.ndarray], filled: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self.filled = filled


def filled_in(graph: Graph, given: Mapping[str, np.ndarray]) -> FilledInputs:
    """All the model's inputs. Beside tokens come a mask of ones, their positions and an empty KV cache."""
    own = {name: values.shape for name, values in given.items()}
    sizes = free_sizes(graph)
    for name, shape in own.items():
        axes = zip(named_axes(graph.tensors[name]), shape, strict=False)
        sizes.update((axis, size) for axis, size in axes if isinstance(axis, str))
    missing = [name for name in graph.inputs if name not in given]
    shapes, arrays = input_shapes(graph, sizes, missing) | own, {}
    if parts := TokenInputs.of(graph):
        shapes = parts.agreeing(graph, shapes, parts.past_length(own)) | own
        for name in missing:
            if (values := parts.values(name, shapes, given)) is not None:
                arrays[name] = np.array(values, graph.tensors[name].dtype, order="C")
    filled = {name: _AGREEING if name in arrays else _SEEDED for name in missing}
    arrays |= {**seeded_values(graph, shapes, [name for name in missing if name not in arrays]), **given}
    return FilledInputs({name: arrays[name] for name in graph.inputs}, filled)


def filling_notes(samples: Iterable[Mapping[str, np.ndarray]]) -> list[str]:
    """What to tell the user about the inputs that were filled in."""
    filled = dict(item for sample in samples if isinstance(sample, FilledInputs) for item in sample.filled.items())
    notes = []
    for how in (_AGREEING, _SEEDED):
        if names := [repr(name) for name in filled if filled[name] == how]:
            more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
            notes.append(f"Inputs that were not given were filled in {how}: {', '.join(names[:_LISTED])}{more}.")
    return notes
