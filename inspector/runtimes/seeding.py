"""Seeded inputs that are valid for a model. The ops that read an input tell what it means."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from inspector.graph import Graph, Node, Tensor
from inspector.runtimes.decoders import TokenInputs, grouped_readers
from inspector.runtimes.domains import ANY, Interval, domains, is_plain_integer
from inspector.runtimes.sizing import axis_size, free_sizes, input_shapes, named_axes

_WIDE_BITS = 15
"""Integers that nothing bounds reach the size of a usual vocabulary."""

_FRACTIONS = ("thresh", "iou", "prob", "conf", "ratio")
"""A single number with one of these in its name lies between 0 and 1."""


def seeded_inputs(
    graph: Graph, seed: int = 0, sizes: Mapping[str, int] | None = None, *, gain: float = 1.0
) -> dict[str, np.ndarray]:
    """Random inputs: the same for the same seed, with indices in range, and labels, masks and regions that make sense.

    `sizes` gives dynamic axes their sizes, by name. Plain signals are normal with deviation `gain`; 0 makes them zero.
    Up to a gain of 1 they stay in the domains of later ops. Above it they do not, and integers span a wide range.
    """
    shapes = input_shapes(graph, {**free_sizes(graph), **(sizes or {})})
    return seeded_values(graph, shapes, graph.inputs, seed, gain)


def seeded_values(
    graph: Graph, shapes: Mapping[str, tuple[int, ...]], names: Iterable[str], seed: int = 0, gain: float = 1.0
) -> dict[str, np.ndarray]:
    """Values for some of the inputs. `shapes` are those of them all."""
    seeder = _Seeder(graph, shapes, np.random.default_rng(seed), gain)
    return {name: seeder.values(graph.tensors[name]) for name in names}


class _Seeder:
    def __init__(
        self, graph: Graph, shapes: Mapping[str, tuple[int, ...]], random: np.random.Generator, gain: float
    ) -> None:
        self.graph, self.shapes, self.random, self.gain = graph, shapes, random, gain
        self.domains = domains(graph)
        self.sizes = {
            key: size
            for name in shapes
            for key, size in zip(named_axes(graph.tensors[name]), shapes[name], strict=False)
        }

    def values(self, tensor: Tensor) -> np.ndarray:
        shape, dtype = self.shapes[tensor.name], np.dtype(np.float32) if tensor.dtype is None else tensor.dtype
        if dtype.kind in "OSU":
            return self.random.choice(np.array(["one", "two", "three"], object), shape)
        uses = list(self._uses(tensor.name))
        if bounds := [bound for node, operand in uses if (bound := self._index_bound(node, operand))]:
            return np.asarray(self._spanning(0, min(bounds) - 1, shape), dtype)
        for node, operand in uses:
            if (values := self._for_op(node, operand, shape, dtype)) is not None:
                return np.asarray(values, dtype)
        return np.asarray(self._for_name(tensor.name, shape, dtype), dtype)

    def _spanning(self, low: int, high: int, shape: tuple[int, ...]) -> np.ndarray:
        """Integers from `low` to `high`. Both are among them if there is room, since faults gather at the ends."""
        values = self.random.integers(low, high, shape, endpoint=True)
        if values.size > 2:
            values.flat[self.random.choice(values.size, 2, replace=False)] = low, high
        return values

    def _uses(self, name: str) -> Iterator[tuple[Node, int]]:
        """The ops that read the input, or a rearrangement of it, and as which operand."""
        waiting, seen = [name], {name}
        while waiting:
            name = waiting.pop()
            for node in self.graph.readers[name]:
                if node.traits.copies and (node.traits.family == "Concat" or node.inputs[0] == name):
                    waiting += [written for written in node.writes if written not in seen]
                    seen.update(node.writes)
                else:
                    yield from ((node, operand) for operand, read in enumerate(node.inputs) if read == name)

    def _size(self, name: str, axis: int) -> int:
        """The size of an axis of any tensor; 1, which keeps an index valid, when it cannot be told."""
        size = axis_size(self.graph, name, axis)
        return size if isinstance(size, int) else self.sizes.get(size or "", 1)

    def _index_bound(self, node: Node, operand: int) -> int | None:
        """How many values the operand can take, if it is an index."""
        match node.traits.roles.get(operand):
            case "index":
                return self._size(node.inputs[node.traits.tables.get(operand, 0)], node.attrs.get("axis", 0))
            case "coordinates":
                first = node.attrs.get("batch_dims", 0)
                return min(self._size(node.inputs[0], first + axis) for axis in range(self._size(node.inputs[1], -1)))
            case "token":
                return node.attrs.get("input_dim", 1)
            case "one_hot_index" if (depth := self.graph.tensors[node.inputs[1]]).is_constant:
                return int(depth.read().item())
            case "label":
                return self._size(node.inputs[0], node.attrs.get("axis", 1))
            case "binary":
                return 2
        return None

    def _for_op(self, node: Node, operand: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        match node.traits.roles.get(operand):
            case "continuation" if shape:
                continues = self.random.random(shape) < 0.8
                continues[:1] = False
                return continues
            case "sequence_lengths":
                return np.full(shape, self._size(node.inputs[0], node.attrs.get("layout", 0)))
            case "regions" if shape and shape[-1] in (4, 5):
                return self._regions(node, shape)
            case "image_info":
                return np.resize([*max(self.shapes.values(), key=len)[-2:], 1], shape)
            case "trip_count":
                return np.full(shape, 3)
            case "compared" if dtype.kind in "iu" and not shape:  # A switch, such as a sample rate.
                other = self.graph.tensors[node.inputs[1 - operand]]
                return other.read().flat[0] if other.is_constant else None
            case "fraction":
                return self.random.uniform(0.25, 0.75, shape)
            case "step":
                return self.random.uniform(0.01, 0.1, shape)
            case "training":
                return np.zeros(shape)
        return None

    def _regions(self, node: Node, shape: tuple[int, ...]) -> np.ndarray:
        """Rows of (item,) x1, y1, x2, y2 that lie inside the image."""
        extent = np.array([self._size(node.inputs[0], axis) for axis in (-1, -2)]) / node.attrs.get("spatial_scale", 1)
        corners = np.sort(self.random.random((*shape[:-1], 2, 2)), axis=-2) * (extent - 1)
        items = self.random.integers(self._size(node.inputs[0], 0), size=(*shape[:-1], 1))
        return np.concatenate([items, corners.reshape(*shape[:-1], 4)], axis=-1)[..., -shape[-1] :]

    def _for_name(self, tensor: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        name = tensor.lower()
        if "mask" in name and self._counts_the_cache(tensor):
            return np.ones(shape)
        if "mask" in name and shape and (dtype.kind in "biu" or len(shape) <= 2):
            return np.broadcast_to(np.arange(shape[-1]) < max(1, shape[-1] * 3 // 4), shape)
        if dtype.kind == "b":
            return self.random.random(shape) < (0.5 if shape else 1)
        if dtype.kind in "iu":
            if "len" in name and len(shape) <= 1:
                return np.full(shape, max((*max(self.shapes.values(), key=len)[-1:], 1)))
            return self._integers(tensor, shape, dtype)
        if "scale" in name and len(shape) <= 1:
            return self.random.uniform(0.5, 1, shape)
        if math.prod(shape) == 1 and any(word in name for word in _FRACTIONS):
            return self.random.uniform(0.25, 0.75, shape)
        domain = self.domains.get(tensor, ANY)
        if not self.gain and domain.low <= 0 <= domain.high and not self._must_be_positive(tensor):
            return np.zeros(shape)
        return self._signal(domain, shape)

    def _counts_the_cache(self, mask: str) -> bool:
        """Whether the number of ones in the mask says where the KV cache ends, so that it cannot end in padding."""
        parts = TokenInputs.of(self.graph)
        if parts is None or parts.mask != mask or not parts.past_length(self.shapes):
            return False
        return any(grouped_readers(self.graph, name) for name in parts.past)

    def _must_be_positive(self, name: str) -> bool:
        """Whether the input is itself a divisor or a variance, or the operand of a logarithm or a power."""
        return any(node.traits.roles.get(operand) in ("positive", "base") for node, operand in self._uses(name))

    def _integers(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        domain, limits = self.domains.get(name, ANY), np.iinfo(dtype)
        low, high = Interval(limits.min, limits.max) & domain
        if dtype.itemsize == 1 or math.isfinite(domain.high - domain.low):
            return self._spanning(min(math.ceil(low), math.floor(high)), math.floor(high), shape)
        if self.gain == 1 or domain != ANY or not is_plain_integer(self.graph, name):
            return np.minimum(self.random.integers(1, 8, shape) + math.ceil(max(low, 0)), min(math.floor(high), 2**62))
        if self.gain > 1:
            signs = self.random.choice([-1, 1], shape) if low else 1
            return signs * self.random.integers(2 ** self.random.integers(1, _WIDE_BITS, shape, endpoint=True))
        return self.random.integers(-2 if low else 0, 3, shape) * (self.gain > 0)

    def _signal(self, domain: Interval, shape: tuple[int, ...]) -> np.ndarray:
        low, high = domain
        values = self.random.standard_normal(shape, np.float32) * self.gain + 0.0  # Adding zero turns -0 into 0.
        is_bounded = math.isfinite(high - low)
        if domain == ANY or (self.gain > 1 and not is_bounded) or (low < -8 and high > 8 and not is_bounded):
            return values
        if is_bounded:
            nearest_zero = min(max(0, low), high)
            return nearest_zero + (self.random.uniform(low, high, shape) - nearest_zero) * min(self.gain, 1)
        margin = self.random.uniform(0.25, 4, shape) * (self.gain or 1)
        return low + margin if math.isfinite(low) else high - margin
