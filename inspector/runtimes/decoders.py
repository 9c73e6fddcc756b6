"""The inputs of a transformer, whose sizes and values must agree: tokens, a mask, positions and a KV cache."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from inspector.graph import Graph, Node, Tensor

Dims = tuple[int, ...]

_CACHE = re.compile(r"past|cache|kv", re.IGNORECASE)
_CROSS_ATTENTION = re.compile(r"encoder|cross", re.IGNORECASE)


@dataclass(frozen=True)
class TokenInputs:
    """The names of the inputs that play each part."""

    tokens: str
    mask: str | None
    positions: str | None
    past: Mapping[str, int]
    """Each input of the KV cache, and the axis along which it grows."""

    @classmethod
    def of(cls, graph: Graph) -> "TokenInputs | None":
        """None for a model that takes no tokens."""
        tensors = [graph.tensors[name] for name in graph.inputs if not _CROSS_ATTENTION.search(name)]
        tokens = next((tensor.name for tensor in tensors if _is_tokens(tensor)), None)
        if tokens is None:
            return None
        mask = next((t.name for t in tensors if "mask" in t.name.lower() and len(t.shape or ()) == 2), None)
        positions = next((t.name for t in tensors if "position" in t.name.lower() and len(t.shape or ()) == 2), None)
        axes = {tensor.name: _growing_axis(graph, tensor) for tensor in tensors if tensor.name != tokens}
        return cls(tokens, mask, positions, {name: axis for name, axis in axes.items() if axis is not None})

    def past_length(self, shapes: Mapping[str, Dims]) -> int:
        """As these inputs show it: the cache's own length, or else what the mask has beyond the tokens."""
        if lengths := [shapes[name][axis] for name, axis in self.past.items() if name in shapes]:
            return lengths[0]
        if self.past and self.mask and self.mask in shapes and self.tokens in shapes:
            return max(shapes[self.mask][1] - shapes[self.tokens][1], 0)
        return 0

    def agreeing(self, graph: Graph, shapes: Mapping[str, Dims], past: int) -> dict[str, Dims]:
        """The shapes, with dynamic axes set so that the mask covers a cache of length `past` and the tokens."""
        result = dict(shapes)

        def resize(name: str | None, axis: int, size: int) -> None:
            if name and not isinstance((graph.tensors[name].shape or ())[axis], int):
                result[name] = (*result[name][:axis], size, *result[name][axis + 1 :])

        batch, length = shapes[self.tokens][:2]
        for name, axis in self.past.items():
            resize(name, axis, past)
            resize(name, int(len(shapes[name]) == 5), batch)  # With five axes, the first holds keys and values.
            for node in grouped_readers(graph, name):  # The file may leave the size of a head open. The op does not.
                if isinstance(head := (graph.tensors[node.writes[-1]].shape or (None,))[-1], int):
                    resize(name, 3, head)
        cached = next((result[name][axis] for name, axis in self.past.items()), 0)
        for other, size in ((self.mask, cached + length), (self.positions, length)):
            resize(other, 0, batch)
            resize(other, 1, size)
        return result

    def values(self, name: str, shapes: Mapping[str, Dims], given: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """What a program would pass for this input beside the `given` ones. None if it plays no part."""
        shape, length = shapes[name], shapes[self.tokens][1]
        past = self.past_length({key: values.shape for key, values in given.items()})
        if name == self.mask and self.past:
            places, room = np.arange(shape[1]), self.past_length(shapes)
            # The new tokens either follow the cache, or are written into it. An empty one of fixed length is masked.
            is_appended = shape[1] == room + length
            return np.broadcast_to(places >= room - past if is_appended else places < past + length, shape)
        mask = given.get(self.mask or "")
        if name == self.positions and self.past and mask is not None and mask.shape[1] == past + shape[1]:
            return np.maximum(np.cumsum(mask != 0, axis=1) - 1, 0)[:, past:]
        if "position" in name.lower() and shape and shape[-1] == length:
            return np.broadcast_to(past + np.arange(length), shape)
        if "use_cache" in name.lower():
            return np.full(shape, past > 0)
        if name in self.past or re.search(r"token_type|segment", name, re.IGNORECASE):
            return np.zeros(shape)
        return np.ones(shape) if "mask" in name.lower() and len(shape) == 2 else None


def grouped_readers(graph: Graph, cache: str) -> list[Node]:
    """The GroupQueryAttention ops that append to this input. They take the lengths of the sequences from the mask."""
    return [node for node in graph.readers[cache] if node.op == "GroupQueryAttention" and len(node.writes) == 3]


def _is_tokens(tensor: Tensor) -> bool:
    name, rank = tensor.name.lower(), len(tensor.shape or ())
    if tensor.dtype is None or re.search(r"mask|position|type|segment", name):
        return False
    return (rank == 2 and tensor.dtype.kind in "iu") or (rank == 3 and "embed" in name)


def _growing_axis(graph: Graph, tensor: Tensor) -> int | None:
    """For a part of the cache. It is named as one, or else the model appends to it and gives it back."""
    shape = tensor.shape or ()
    if len(shape) < 3:
        return None
    is_named = bool(_CACHE.search(tensor.name))
    for node in graph.readers[tensor.name]:
        is_appended = node.traits.family == "Concat" and node.inputs[0] == tensor.name
        if is_appended and (is_named or node.writes[0] in graph.outputs):
            return node.attrs.get("axis", 1) % len(shape)
    dynamic = [axis for axis in range(1 + (len(shape) == 5), len(shape)) if not isinstance(shape[axis], int)]
    named = [axis for axis in dynamic if re.search(r"past|seq|len", str(shape[axis]), re.IGNORECASE)]
    return (named or dynamic or [len(shape) - 2])[-1] if is_named else None
