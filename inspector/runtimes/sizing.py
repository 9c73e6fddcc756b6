"""Sizes for a model's dynamic axes, at which it can be run on seeded inputs."""

from collections.abc import Mapping, Sequence
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.base.text import bytes_text, shape_text
from inspector.formats import with_shapes
from inspector.graph import Graph, Tensor
from inspector.runtimes.decoders import TokenInputs, grouped_readers

_PICTURES = list(product((224, 32, 28, 227, 256, 299, 64, 128), (3, 1, 2, 4, 6)))
"""Sides and channels to try, in turn, for a model that does not say which it takes."""

_PAST = 4
"""The length of a seeded KV cache."""

_FOUND_SIZES: WeakKeyDictionary[Graph, dict[str, int]] = WeakKeyDictionary()


def free_sizes(graph: Graph) -> dict[str, int]:
    """A size for each dynamic axis of the inputs: the one at which the model is known to work, or else a usual one."""
    if graph not in _FOUND_SIZES:
        tried = [dict(sizes) for sizes in dict.fromkeys(tuple(_guess(graph, *p).items()) for p in _PICTURES)]
        known = complaints(graph) if len(tried) > 1 else set()
        working = (sizes for sizes in tried if len(tried) == 1 or complaints(graph, sizes) <= known)
        _FOUND_SIZES[graph] = next(working, tried[0])
    return dict(_FOUND_SIZES[graph])


def _guess(graph: Graph, side: int, channels: int) -> dict[str, int]:
    sizes: dict[str, int] = {}
    past = parts.past if (parts := TokenInputs.of(graph)) else {}
    for tensor in (graph.tensors[name] for name in graph.inputs):
        for axis, key in enumerate(named_axes(tensor)):
            if isinstance(key, str):
                usual = _PAST if past.get(tensor.name) == axis else _usual_size(graph, tensor, axis, side, channels)
                sizes.setdefault(key, graph.sizes.get(key) or usual)
    return sizes


def complaints(graph: Graph, sizes: Mapping[str, int] | None = None) -> set[str]:
    """The ops that have problems: as the model is, or with a size for each of its dynamic axes."""
    if sizes is None:
        return {node.name for node in graph.nodes if node.problems}
    try:
        return complaints_at(graph, input_shapes(graph, sizes))
    except InputError:
        return {""}


def complaints_at(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> set[str]:
    try:
        return complaints(with_shapes(graph, shapes))
    except InputError:
        return {""}


def input_shapes(graph: Graph, sizes: Mapping[str, int], names: Sequence[str] = ()) -> dict[str, tuple[int, ...]]:
    """The shapes of the inputs in `names`; or else of all, in which a mask then covers the KV cache and the tokens."""
    shapes = {}
    for name in names or graph.inputs:
        tensor = graph.tensors[name]
        if tensor.shape is None:
            raise InputError(f"{graph.title}: the shape of the input {name!r} is not known. Give a shape, or inputs.")
        shapes[name] = tuple(sizes[key] if isinstance(key, str) else key for key in named_axes(tensor))
        if (nbytes := Tensor(name, np.dtype(np.float32), shapes[name]).nbytes) > limits.MAX_SEEDED_BYTES:
            raise InputError(
                f"{graph.title}: the input {name!r} ({shape_text(shapes[name])}) would take {bytes_text(nbytes)}, "
                f"past the limit of {bytes_text(limits.MAX_SEEDED_BYTES)} on made-up inputs. Give a smaller shape."
            )
    if not names and (parts := TokenInputs.of(graph)) and parts.past:
        # After a past, GroupQueryAttention takes several sequences or several tokens, and not both.
        is_prompt = min(shapes[parts.tokens][:2]) > 1 and any(grouped_readers(graph, name) for name in parts.past)
        return parts.agreeing(graph, shapes, 0 if is_prompt else parts.past_length(shapes))
    return shapes


def named_axes(tensor: Tensor) -> list[int | str]:
    """The shape, with a name for each axis that has neither a size nor a name."""
    return [f"{tensor.name}[{axis}]" if size is None else size for axis, size in enumerate(tensor.shape or ())]


def _usual_size(graph: Graph, tensor: Tensor, axis: int, side: int, channels: int) -> int:
    shape = tensor.shape or ()
    name = str(shape[axis]).lower()
    if "batch" in name or name == "n" or (axis == 0 and not any(word in name for word in ("seq", "time", "len"))):
        return 1
    for node in graph.readers[tensor.name]:
        if axis == 1 and node.op == "Conv" and isinstance(size := axis_size(graph, node.inputs[1], 1), int):
            return size * node.attrs.get("group", 1)
    if len(shape) == 4:
        is_channels = axis == 1 and not (isinstance(shape[3], int) and shape[3] <= 4)
        return channels if is_channels else side
    if len(shape) == 2 and tensor.dtype is not None and tensor.dtype.kind == "f":
        return 512  # Most likely a waveform, which must be longer than the first filter.
    return 32


def axis_size(graph: Graph, name: str, axis: int) -> int | str | None:
    shape = graph.tensors[name].shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None
