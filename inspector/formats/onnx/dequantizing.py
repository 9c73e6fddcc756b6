"""Reading a model in float16, bfloat16, QDQ, QOperator, dynamic or 4-bit form as float ops and their roundings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from inspector.base.names import Names
from inspector.formats.onnx.body import make_node
from inspector.formats.onnx.values import code_of, dtype_of
from inspector.graph import Graph, Node, Tensor
from inspector.graph.data import Computed
from inspector.graph.quantization import Dequantized, Quantizer, Rounding, is_half
from inspector.graph.traversal import ancestors

FLOAT, _UINT8 = np.dtype(np.float32), np.dtype(np.uint8)

_UNARY = "AveragePool GlobalAveragePool LeakyRelu ReduceMean Sigmoid Softmax"
_QOPERATORS: dict[str, tuple[str, tuple[int, ...], int, int | None]] = {
    f"QLinear{op}": (op, (0,), 3, None) for op in _UNARY.split()
}
_QOPERATORS |= {f"QLinear{op}": (op, (0, 3), 6, None) for op in ("Add", "Mul", "MatMul")}
_QOPERATORS |= {"QLinearConv": ("Conv", (0, 3), 6, 8), "QGemm": ("Gemm", (0, 3), 7, 6)}
"""The float op, and the places of each operand with its scale and zero point, of the result's scale, and of a bias."""

_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")

_COPIES = ("Identity", "Sum")
"""With one operand, they pass it on."""

_SELECTING = ("Clip", "Gather", "MaxPool", "Relu")
"""Beside the ops that copy, those whose results are on their operand's grid."""


class _View(NamedTuple):
    """What a tensor of the model is to the float model."""

    tensor: str
    roundings: tuple[Rounding, ...] = ()
    is_encoded: bool = False
    """Whether it holds the last rounding's integers."""


class _Unknown(Exception):
    """The op's parameters are computed, or its form is not known, so it counts as an ordinary op."""


def dequantized(graph: Graph) -> Dequantized:
    return _Reader(graph).result()


def recoded(name: str, source: Tensor, result: Tensor, quantizer: Quantizer | None) -> tuple[list[Node], list[Tensor]]:
    if quantizer is None or quantizer.scale is None:
        cast = {} if source.dtype == result.dtype else {"to": code_of(result.dtype or FLOAT)}
        return [make_node(name, "Cast" if cast else "Identity", [source.name], [result.name], cast)], []
    zero = np.broadcast_to(quantizer.zero, quantizer.scale.shape)
    parameters = [Tensor.of(quantizer.scale, FLOAT, f"{name}.scale"), Tensor.of(zero, quantizer.dtype, f"{name}.zero")]
    attrs = {} if quantizer.is_per_tensor else {"axis": quantizer.axis, "block_size": quantizer.block or None}
    op = "DequantizeLinear" if source.dtype == quantizer.dtype else "QuantizeLinear"
    return [make_node(name, op, [source.name, *(t.name for t in parameters)], [result.name], attrs)], parameters


def fence(name: str, source: str, result: str) -> Node:
    """onnxruntime quantizes a float Conv or Gemm by itself if that lies between quantized tensors. It drops an
    Identity first, and keeps a Sum of one operand."""
    return make_node(name, "Sum", [source], [result])


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.names = graph, Names(graph.tensors)
        self.tensors = {name: _as_float(tensor) for name, tensor in graph.tensors.items()}
        self.views: dict[str, _View] = {}
        self.nodes: list[Node] = []
        self.weights = {n: Quantizer(t.dtype) for n, t in graph.tensors.items() if t.data and is_half(t.dtype)}  # type: ignore[arg-type]
        self.operands: dict[tuple[str, str], tuple[Rounding, ...]] = {}
        self.repeats: dict[str, Rounding] = {}
        """For the result of an op that only selects values, the rounding that they have had."""
        self.misreads: dict[str, str] = {}
        self.done: set[Node] = set()

    def result(self) -> Dequantized:
        graph = self.graph
        for name in graph.inputs:
            self._wrote(name)
        for node in graph.nodes:
            if node not in self.done:
                try:
                    self._read(node)
                except _Unknown:
                    self._ordinary(node)
        ends = {name: self._view(name) for name in graph.outputs}
        self.operands.update({("", view.tensor): view.roundings for view in ends.values()})
        outputs = tuple(dict.fromkeys(view.tensor for view in ends.values()))
        plain = replace(
            graph, nodes=tuple(ancestors(self.nodes, outputs)), tensors=self.tensors, outputs=outputs, basis=None
        )
        holders = {name: self._holders(name) for name in plain.producers} | {name: (name,) for name in graph.inputs}
        held = (name for names in holders.values() for name in names)
        stored = {name: view.roundings[-1] for name in held if (view := self._view(name)).roundings}
        tensors = {name: view.tensor for name, view in ends.items()}
        return Dequantized(plain, self.weights, self.operands, holders, stored, tensors, self.misreads)

    def _holders(self, name: str) -> tuple[str, ...]:
        """A result that is only ever quantized is held in the integers, since their range may stand for a Relu."""
        readers = [node for node in self.graph.readers[name] if not node.traits.reads_shape]
        while len(readers) == 1 and readers[0].op in _COPIES and len(readers[0].inputs) == 1:
            if readers[0].outputs[0] in self.graph.outputs:
                break
            readers = list(self.graph.readers[readers[0].outputs[0]])
        views = [self._view(node.outputs[0]) for node in readers if node.op == "QuantizeLinear"]
        is_quantized = readers and len(views) == len(readers) and all(view.is_encoded for view in views)
        return tuple(n.outputs[0] for n in readers) if is_quantized and name not in self.graph.outputs else (name,)

    def _view(self, name: str) -> _View:
        return self.views.get(name) or _View(name)

    def _read(self, node: Node) -> None:
        tensors = self.graph.tensors
        first = tensors[node.inputs[0]] if node.inputs and node.inputs[0] else Tensor("")
        result = node.outputs[0] if node.outputs else ""
        if node.op == "DequantizeLinear":
            view = self._decoded(node, node.inputs[0], self._quantizer(node, 1, first.dtype))
            self.views[result] = view
        elif node.op == "QuantizeLinear" and not first.is_constant:
            self._round(result, self._view(first.name), self._quantizer(node, 1, tensors[result].dtype))
        elif node.op == "DynamicQuantizeLinear":
            self._round(result, self._view(first.name), Quantizer(_UINT8, is_dynamic=True))
        elif node.op in _COPIES and len(node.inputs) == 1 and not node.domain:
            self.views[result] = self._view(first.name)
        elif node.op == "Cast" and all(t.dtype == FLOAT or is_half(t.dtype) for t in (first, tensors[result])):
            view, dtype = self._view(first.name), tensors[result].dtype
            if dtype is not None and dtype not in (FLOAT, first.dtype) and not first.is_constant:
                view = view._replace(roundings=(*view.roundings, Rounding(view.tensor, Quantizer(dtype))))
            self.views[result] = view
        elif node.op in _QOPERATORS:
            self._qoperator(node)
        elif node.op in ("QLinearConcat", "QLinearWhere"):
            starts, scale = (range(2, len(node.inputs), 3), 0) if node.op == "QLinearConcat" else (range(1, 5, 3), 7)
            operands = [self._view(first.name)] * (scale > 0) + [self._operand(node, start) for start in starts]
            self._emit_quantized(node, node.op.removeprefix("QLinear"), operands, scale)
        elif node.op in _INTEGER_PRODUCTS:
            self._integer_product(node)
        elif node.op in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
            self._fused_product(node)
        elif node.op == "MatMulNBits":
            self._blocked_product(node)
        elif node.op == "Gather" and first.is_constant and (table := self._table(node)):
            self._emit(node, "Gather", [table[0], self._view(node.inputs[1])], node.attrs, table[1])
        else:
            self._ordinary(node)

    def _ordinary(self, node: Node) -> None:
        views = [self._view(name) for name in node.inputs]
        captures = tuple(self._view(name).tensor for name in node.captures)
        self._add(replace(node, inputs=tuple(view.tensor for view in views), captures=captures), views)
        source = views[0] if views else _View("")
        is_cast = node.op == "Cast"
        selects = (node.traits.copies and not is_cast) or node.op in (*_SELECTING, "Resize", "Pad")
        for name in node.writes:
            self._wrote(name)
            is_alike = (
                self.graph.tensors[name].dtype
                == self.graph.tensors.get(node.inputs[0] if views else "", Tensor("")).dtype
            )
            if selects and is_alike and source.is_encoded:
                self.views[name] = _View(name, source.roundings[-1:], True)
                self.tensors[name] = replace(self.tensors[name], dtype=FLOAT)
            elif source.roundings and (node.op in _SELECTING or (node.traits.copies and node.op != "Concat")):
                self.repeats[name] = source.roundings[-1]
                self._wrote(name)
            elif node.traits.rearranges and (own := self.weights.get(source.tensor)) and own.scale is not None:
                self.weights[name] = self._moved(node, own, source.tensor)

    def _moved(self, node: Node, own: Quantizer, weight: str) -> Quantizer:
        """The quantizer of a weight that is rearranged once it is dequantized. Only a transposition keeps its axis."""
        assert own.scale is not None
        if node.op == "Transpose" and not own.block:
            rank = len(self.tensors[weight].dims)
            return (
                replace(own, axis=list(node.attrs.get("perm") or range(rank)[::-1]).index(own.axis % rank))
                if own.scale.size > 1
                else own
            )
        return own if own.is_per_tensor else Quantizer(own.dtype, own.scale.max(), float(np.mean(own.zero)))

    def _wrote(self, name: str) -> None:
        tensor = self.graph.tensors[name]
        if is_half(tensor.dtype) and not tensor.is_constant:
            self._round(name, _View(name), Quantizer(tensor.dtype))  # type: ignore[arg-type]

    def _round(self, name: str, view: _View, quantizer: Quantizer) -> None:
        earlier = view.roundings[-1] if view.roundings else self.repeats.get(view.tensor)
        if earlier is None or quantizer.is_dynamic or not earlier.quantizer.same_as(quantizer):
            roundings = (*view.roundings, Rounding(view.tensor, quantizer))
        else:
            roundings = view.roundings or (earlier,)
        self.views[name] = _View(view.tensor, roundings, quantizer.is_scaled)
        if len(roundings) == 1 and not quantizer.is_dynamic:  # Some tools give each reader a quantizer of its own.
            self.repeats[view.tensor] = roundings[0]

    def _add(self, node: Node, views: Sequence[_View]) -> None:
        self.nodes.append(node)
        self.operands.update({(node.name, view.tensor): view.roundings for view in views})

    def _emit(self, node: Node, op: str, views: Sequence[_View], attrs: Mapping[str, Any], result: str) -> None:
        kept = {key: value for key, value in attrs.items() if key not in ("channels_last", "opset")}
        self._add(replace(make_node(node.name, op, [v.tensor for v in views], [result], kept), label=node.label), views)
        self.tensors[result] = replace(self.tensors[result], dtype=FLOAT)
        self._wrote(result)

    def _constant(self, node: Node, index: int) -> np.ndarray | None:
        if index >= len(node.inputs) or not node.inputs[index]:
            return None
        if not (tensor := self.graph.tensors[node.inputs[index]]).is_constant:
            raise _Unknown
        return tensor.read()

    def _quantizer(self, node: Node, index: int, dtype: np.dtype | None, axis: int | None = None) -> Quantizer:
        """From the scale at this operand, and the zero point after it."""
        scale, zero = self._constant(node, index), self._constant(node, index + 1)
        if scale is None or (dtype := dtype if zero is None else zero.dtype) is None:
            raise _Unknown
        axis = node.attrs.get("axis", 1) if axis is None else axis
        offset = 0.0 if zero is None else zero.astype(FLOAT)
        return Quantizer(dtype, scale.astype(FLOAT), offset, axis, node.attrs.get("block_size", 0))

    def _decoded(self, node: Node, name: str, quantizer: Quantizer) -> _View:
        tensor, view = self.graph.tensors[name], self._view(name)
        if tensor.is_constant:
            return self._weight(tensor, quantizer)
        if not view.is_encoded:
            raise _Unknown
        written = view.roundings[-1].quantizer
        if not (written.is_dynamic or written.same_as(quantizer)):
            self.misreads[node.name] = f"B reads {name!r} with {quantizer}, and wrote it with {written}."
        return view._replace(is_encoded=False)

    def _weight(self, held: Tensor, quantizer: Quantizer) -> _View:
        name = self.names.fresh(held.name)
        self.tensors[name] = Tensor(name, FLOAT, held.shape, Computed(lambda: quantizer.decode(held.read())), held.name)
        self.weights[name] = quantizer
        return _View(name)

    def _operand(self, node: Node, start: int, axis: int = 1) -> _View:
        name = node.inputs[start]
        return self._decoded(node, name, self._quantizer(node, start + 1, self.graph.tensors[name].dtype, axis))

    def _qoperator(self, node: Node) -> None:
        op, starts, scale, bias = _QOPERATORS[node.op]
        if node.attrs.get("channels_last"):
            raise _Unknown
        axis = 0 if op == "Conv" or node.attrs.get("transB") else -1
        operands = [self._operand(node, start, axis) for start in starts]
        if bias is not None and (values := self._constant(node, bias)) is not None:
            step = self._quantizer(node, 1, _UINT8).scale * self._quantizer(node, 4, _UINT8).scale  # type: ignore[operator]
            step = step * np.float32(node.attrs.get("alpha", 1))
            operands.append(self._weight(self.graph.tensors[node.inputs[bias]], Quantizer(values.dtype, step, axis=-1)))
        self._emit_quantized(node, op, operands, scale)

    def _emit_quantized(self, node: Node, op: str, operands: Sequence[_View], scale: int) -> None:
        result = node.outputs[0]
        dtype = self.graph.tensors[result].dtype or self.graph.tensors[node.inputs[0]].dtype
        quantizer = None if self._constant(node, scale) is None else self._quantizer(node, scale, dtype)
        self._emit(node, op, operands, node.attrs, result)
        if quantizer:
            self._round(result, _View(result), quantizer)

    def _only_reader(self, name: str, op: str) -> Node:
        readers = self.graph.readers[name]
        if len(readers) != 1 or readers[0].op != op or name in self.graph.outputs:
            raise _Unknown
        return readers[0]

    def _scaling(self, node: Node) -> tuple[Node, Node, list[Tensor]]:
        """An integer product's sums are cast to floats, and multiplied by the product of its operands' scales.

        Returns those two ops, and the scales that are constants.
        """
        graph = self.graph
        cast = self._only_reader(node.outputs[0], "Cast")
        scaling = self._only_reader(cast.outputs[0], "Mul")
        product = graph.producers.get(next((name for name in scaling.inputs if name != cast.outputs[0]), ""))
        if product is None or product.op != "Mul":
            raise _Unknown
        return cast, scaling, [graph.tensors[name] for name in product.inputs if graph.tensors[name].is_constant]

    def _factor_quantizer(self, node: Node, index: int) -> Quantizer:
        """Of an integer product's operand that is not quantized at run time."""
        scales, dtype = self._scaling(node)[2], self.graph.tensors[node.inputs[index]].dtype
        if not scales or dtype is None:
            raise _Unknown
        zero, axis = self._constant(node, index + 2), 0 if node.op == "ConvInteger" else index - 2
        scale = scales[index if len(scales) > 1 else 0].read().reshape(-1)
        return Quantizer(dtype, scale, 0.0 if zero is None else zero.astype(FLOAT), axis)

    def _integer_product(self, node: Node) -> None:
        (cast, scaling, scales), operands = self._scaling(node), []
        for index, name in enumerate(node.inputs[:2]):
            if self.graph.tensors[name].is_constant or len(scales) > 1:
                operands.append(self._decoded(node, name, self._factor_quantizer(node, index)))
            elif self._view(name).is_encoded:
                operands.append(self._view(name))
            else:
                raise _Unknown
        self.done |= {cast, scaling}
        self._emit(node, node.op.removesuffix("Integer"), operands, node.attrs, scaling.outputs[0])

    def _fused_product(self, node: Node) -> None:
        """What onnxruntime's optimiser makes of a dynamically quantized MatMul and its bias."""
        is_whole = node.op == "DynamicQuantizeMatMul"
        places = (2, 3, 4) if is_whole else (3, 5, 6)
        scale, zero = self._constant(node, places[0]), self._constant(node, places[1])
        view, held = self._view(node.inputs[0]), self.graph.tensors[node.inputs[1]]
        if scale is None or held.dtype is None or not held.is_constant or not (is_whole or view.is_encoded):
            raise _Unknown
        if is_whole:
            view = _View(view.tensor, (*view.roundings, Rounding(view.tensor, Quantizer(_UINT8, is_dynamic=True))))
        weight = self._weight(held, Quantizer(held.dtype, scale, 0.0 if zero is None else zero.astype(FLOAT), -1))
        bias = [self._view(name) for name in node.inputs[places[2] :] if name]
        self._emit(node, "MatMul", [view, weight, *bias], {}, node.outputs[0])

    def _blocked_product(self, node: Node) -> None:
        """Each column of the weights is packed in blocks, with the low bits first."""
        rows, columns, block, bits = *(node.attrs[key] for key in ("K", "N", "block_size")), node.attrs.get("bits", 4)
        scale, zero, dtype = self._constant(node, 2), self._constant(node, 3), _PACKED.get(bits)
        packed = self.graph.tensors[node.inputs[1]]
        if scale is None or dtype is None or not packed.is_constant or any(node.inputs[4:5]):
            raise _Unknown

        def unpacked(values: np.ndarray, count: int) -> np.ndarray:
            fields = values.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
            return fields.reshape(columns, -1)[:, :count].T

        scale = scale.reshape(columns, -1).T.astype(FLOAT)
        if zero is not None:
            zero = (unpacked(zero, len(scale)) if zero.dtype == _UINT8 else zero.reshape(columns, -1).T).astype(FLOAT)
        quantizer = Quantizer(dtype, scale, 2.0 ** (bits - 1) if zero is None else zero, 0, block)
        held = Tensor(packed.name, _UINT8, (rows, columns), Computed(lambda: unpacked(packed.read(), rows)))
        bias = [self._view(name) for name in node.inputs[5:6] if name]
        self._emit(
            node, "MatMul", [self._view(node.inputs[0]), self._weight(held, quantizer), *bias], {}, node.outputs[0]
        )

    def _table(self, node: Node) -> tuple[_View, str] | None:
        """The rows of a quantized table get their scale only after they are gathered."""
        table = self.graph.tensors[node.inputs[0]]
        if table.dtype is None or table.dtype.itemsize > 1:
            return None
        if (quantizer := self._read_with(node.outputs[0])) is None or not quantizer.is_per_tensor:
            return None
        self._round(node.outputs[0], _View(node.outputs[0]), quantizer)
        return self._weight(table, quantizer), node.outputs[0]

    def _read_with(self, name: str) -> Quantizer | None:
        """How the first op to give these integers a scale reads them, looking past those that only move them."""
        waiting = [name]
        for name in waiting:
            for reader in (reader for reader in self.graph.readers[name] if name in reader.inputs):
                start = reader.inputs.index(name)
                if reader.op in _INTEGER_PRODUCTS:
                    return self._factor_quantizer(reader, start)
                if reader.traits.quantized:
                    return self._quantizer(reader, start + 1, self.graph.tensors[name].dtype)
                if not start and reader.op != "Cast" and (reader.traits.copies or reader.op in _SELECTING):
                    waiting += reader.writes
        return None


_PACKED = {2: dtype_of(getattr(TensorProto, "UINT2", 0)), 4: dtype_of(TensorProto.UINT4), 8: _UINT8}


def _as_float(tensor: Tensor) -> Tensor:
    if not is_half(tensor.dtype):
        return tensor
    return replace(tensor, dtype=FLOAT, data=tensor.data and Computed(lambda: tensor.read().astype(FLOAT)))
