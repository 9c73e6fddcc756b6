"""Made-up inputs that are valid for a model. What an input means is told by the ops that read it."""

from collections.abc import Iterator, Mapping

import numpy as np

from inspector.graph import Graph, Node, Tensor
from inspector.runtimes.sizing import axis_size, free_sizes, input_shapes, named_axes

_PASSES_ON = {"Cast", "Concat", "Expand", "Flatten", "Identity", "Permute", "Reshape", "Slice", "Split", "Squeeze"}
_PASSES_ON |= {"Tile", "Transpose", "Unsqueeze"}

_LABELLED = {"Accuracy", "HingeLoss", "InfogainLoss", "MultinomialLogisticLoss", "SoftmaxWithLoss"}
_LABELLED |= {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}

_BINARY = {("ContrastiveLoss", 2), ("SigmoidCrossEntropyLoss", 1)}
_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Pow", 0), ("Reciprocal", 0), ("Div", 1), ("BatchNormalization", 4)}
_REGIONS = {("ROIPooling", 1), ("PSROIPooling", 1), ("MaxRoiPool", 1), ("RoiAlign", 1)}


def seeded_inputs(
    graph: Graph, seed: int = 0, sizes: Mapping[str, int] | None = None, *, gain: float = 1.0
) -> dict[str, np.ndarray]:
    """Random inputs: the same for the same seed, with indices in range, and labels, masks and regions that make sense.

    `sizes` gives free axes their sizes, by name. Plain signals are normal with deviation `gain`; 0 makes them zero.
    """
    shapes = input_shapes(graph, {**free_sizes(graph), **(sizes or {})})
    seeder = _Seeder(graph, shapes, np.random.default_rng(seed), gain)
    return {name: seeder.values(graph.tensors[name]) for name in graph.inputs}


class _Seeder:
    def __init__(
        self, graph: Graph, shapes: Mapping[str, tuple[int, ...]], random: np.random.Generator, gain: float
    ) -> None:
        self.graph, self.shapes, self.random, self.gain = graph, shapes, random, gain
        self.sizes = {
            key: size
            for name in shapes
            for key, size in zip(named_axes(graph.tensors[name]), shapes[name], strict=True)
        }

    def values(self, tensor: Tensor) -> np.ndarray:
        shape, dtype = self.shapes[tensor.name], np.dtype(np.float32) if tensor.dtype is None else tensor.dtype
        if dtype.kind in "OSU":
            return self.random.choice(np.array(["one", "two", "three"], object), shape)
        uses = list(self._uses(tensor.name))
        if bounds := [bound for node, operand in uses if (bound := self._index_bound(node, operand))]:
            return np.asarray(self.random.integers(min(bounds), size=shape), dtype)
        for node, operand in uses:
            if (values := self._for_op(node, operand, shape, dtype)) is not None:
                return np.asarray(values, dtype)
        return np.asarray(self._for_name(tensor.name.lower(), shape, dtype), dtype)

    def _uses(self, name: str) -> Iterator[tuple[Node, int]]:
        """The ops that read the input, or a rearrangement of it, and as which operand."""
        waiting, seen = [name], {name}
        while waiting:
            name = waiting.pop()
            for node in self.graph.readers[name]:
                if node.op in _PASSES_ON and (node.op == "Concat" or node.inputs[0] == name):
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
        match node.op, operand:
            case ("Gather" | "GatherElements" | "Scatter" | "ScatterElements" | "BatchReindex", 1) | ("RoiAlign", 2):
                return self._size(node.inputs[0], node.attrs.get("axis", 0))
            case "GatherND" | "ScatterND", 1:
                first = node.attrs.get("batch_dims", 0)
                return min(self._size(node.inputs[0], first + axis) for axis in range(self._size(node.inputs[1], -1)))
            case "Embed", 0:
                return node.attrs.get("input_dim", 1)
            case "OneHot", 0 if (depth := self.graph.tensors[node.inputs[1]]).is_constant:
                return int(depth.read().item())
            case op, 1 if op in _LABELLED:
                return self._size(node.inputs[0], node.attrs.get("axis", 1))
        return 2 if (node.op, operand) in _BINARY else None

    def _for_op(self, node: Node, operand: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        use = node.op, operand
        if self.graph.format == "caffe" and use in (("LSTM", 1), ("RNN", 1)) and shape:
            continues = self.random.random(shape) < 0.8
            continues[:1] = False
            return continues
        if self.graph.format == "onnx" and use in (("LSTM", 4), ("GRU", 4), ("RNN", 4)):
            return np.full(shape, self._size(node.inputs[0], node.attrs.get("layout", 0)))
        if use in _REGIONS and shape and shape[-1] in (4, 5):
            return self._regions(node, shape)
        if use == ("Proposal", 2):
            return np.resize([*max(self.shapes.values(), key=len)[-2:], 1], shape)
        if use == ("Loop", 0):
            return np.full(shape, 3)
        if node.op == "Equal" and dtype.kind in "iu" and not shape:  # A switch, such as a sample rate.
            other = self.graph.tensors[node.inputs[1 - operand]]
            return other.read().flat[0] if other.is_constant else None
        is_root = node.op == "Power" and node.attrs.get("power", 1) % 1
        if (use in _POSITIVE and not self._has_whole_exponent(node)) or is_root:
            return self.random.uniform(0.25, 4, shape) + (dtype.kind in "iu")
        return None

    def _has_whole_exponent(self, node: Node) -> bool:
        exponent = self.graph.tensors[node.inputs[-1]]
        return node.op == "Pow" and exponent.is_constant and not np.any(exponent.read() % 1)

    def _regions(self, node: Node, shape: tuple[int, ...]) -> np.ndarray:
        """Rows of (item,) x1, y1, x2, y2 that lie inside the image."""
        extent = np.array([self._size(node.inputs[0], axis) for axis in (-1, -2)]) / node.attrs.get("spatial_scale", 1)
        corners = np.sort(self.random.random((*shape[:-1], 2, 2)), axis=-2) * (extent - 1)
        items = self.random.integers(self._size(node.inputs[0], 0), size=(*shape[:-1], 1))
        return np.concatenate([items, corners.reshape(*shape[:-1], 4)], axis=-1)[..., -shape[-1] :]

    def _for_name(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if "mask" in name and shape and (dtype.kind in "biu" or len(shape) <= 2):
            return np.broadcast_to(np.arange(shape[-1]) < max(1, shape[-1] * 3 // 4), shape)
        if dtype.kind == "b":
            return self.random.random(shape) < (0.5 if shape else 1)
        if dtype.kind in "iu":
            if "len" in name and len(shape) <= 1:
                return np.full(shape, max((*max(self.shapes.values(), key=len)[-1:], 1)))
            if dtype.itemsize == 1:
                return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
            return self.random.integers(1, 8, shape)
        if "scale" in name and len(shape) <= 1:
            return self.random.uniform(0.5, 1, shape)
        return self.random.standard_normal(shape, np.float32) * self.gain + 0.0  # Adding zero turns -0 into 0.
