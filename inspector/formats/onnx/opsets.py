"""Moving a graph to another opset: its file's records, and the ops from before opset 7."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import FunctionProto, ModelProto, TensorProto, defs, helper

from inspector.base.names import Names
from inspector.formats.onnx.body import make_node, standard
from inspector.formats.onnx.inference import GraphInference
from inspector.formats.onnx.metadata import metadata_of
from inspector.formats.onnx.model import FunctionKey, Model, attributes, standalone
from inspector.formats.onnx.writer import lowest_ir
from inspector.graph import Graph, Node, Problem, Tensor

RAISED_TO = 11
"""The opset to which a model from before opset 7 is raised."""


def with_records(graph: Graph, source: Model, opset: int, functions: Mapping[FunctionKey, FunctionProto]) -> Graph:
    """A graph whose nodes are of this opset, with the metadata of the file that it was made from.

    It imports only the domains and `functions` that it uses, and has the lowest IR version that serves.
    """
    used: Model = standalone(replace(graph, native=replace(source, functions=functions)), opset).native
    used = replace(used, functions={key: _at_opset(function, used.opsets) for key, function in used.functions.items()})
    if source.proto is None or source.body is None:
        return replace(graph, native=used)
    header = ModelProto.FromString(source.header)
    del header.opset_import[:], header.functions[:]
    header.opset_import.extend(helper.make_opsetid(*entry) for entry in used.opsets.items())
    header.functions.extend(used.functions.values())
    header.ir_version = lowest_ir(header, used.opsets)
    # The file still holds the weights and describes the inputs and outputs. Its ops no longer apply.
    # Sparse weights are written in full, since ONNX's checker lets no standard op read one.
    dense = {
        name: x for name, x in source.body.weights.items() if isinstance(source.body.records.get(name), TensorProto)
    }
    body = replace(source.body, nodes=(), outputs=(), weights=dense)
    return replace(graph, native=replace(used, proto=header, body=body), metadata=metadata_of(header))


def _at_opset(function: FunctionProto, opsets: Mapping[str, int]) -> FunctionProto:
    moved = FunctionProto()
    moved.CopyFrom(function)
    domains = dict.fromkeys(standard(entry.domain) for entry in function.opset_import)
    del moved.opset_import[:]
    moved.opset_import.extend(helper.make_opsetid(name, opsets[name]) for name in domains if name in opsets)
    return moved


def upgraded(graph: Graph) -> Graph:
    """A model from before opset 7, which no runtime runs, with its ops rewritten for opset 11. Any other as it is."""
    old = graph.native.opsets[""]
    if old > defs.onnx_opset_version():
        graph.check_usable()
    if old >= 7:
        return graph
    tensors = {name: tensor for name, tensor in graph.tensors.items() if name not in graph.producers}
    rewriter = _Rewriter(graph, tensors)
    inference = GraphInference(replace(graph.native, opsets={**graph.native.opsets, "": RAISED_TO}))
    nodes: list[Node] = []
    for node in graph.nodes:
        try:
            nodes += inference.run(list(rewriter.rewritten(node)), tensors, graph.tensors.get)
        except (LookupError, TypeError, ValueError):
            problem = Problem(f"This {node.op} of opset {old} cannot be raised.", "Export the model again.")
            nodes.append(replace(node, problems=(problem,)))
            tensors.update({name: graph.tensors[name] for name in node.writes})
    raised = replace(
        graph,
        nodes=tuple(nodes),
        tensors=tensors,
        notes=(*graph.notes, f"Its ops were raised from opset {old}, which no runtime runs, to opset {RAISED_TO}."),
        problems=tuple(problem for problem in graph.problems if "older than 7" not in problem.reason),
    )
    return with_records(raised, graph.native, RAISED_TO, graph.native.functions)


_GONE = ("consumed_inputs", "broadcast", "is_test", "output_sequence", "spatial")
_BROADCASTING = frozenset({"Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"})

_MOVED_TO_INPUTS: dict[str, dict[str, type | None]] = {
    "Clip": {"min": None, "max": None},
    "Pad": {"pads": np.int64, "value": None},
    "Reshape": {"shape": np.int64},
    "Slice": {"starts": np.int64, "ends": np.int64, "axes": np.int64},
    "TopK": {"k": np.int64},
}
"""Attributes that became operands, in order, with the type of each vector. None is a scalar of the data's type."""


class _Rewriter:
    def __init__(self, graph: Graph, tensors: dict[str, Tensor]) -> None:
        self.graph, self.tensors = graph, tensors
        self.names = Names([*graph.tensors, *graph.by_name])

    def _constant(self, node: Node, role: str, values: Any, dtype: Any) -> str:
        name = self.names.fresh(f"{node.name}.{role}")
        self.tensors[name] = Tensor.of(values, dtype, name)
        return name

    def _rank(self, name: str) -> int:
        return len(self.tensors[name].shape)  # type: ignore[arg-type]

    def rewritten(self, node: Node) -> Iterator[Node]:
        if node.domain or node.op == "Constant":
            yield node
            return
        op, inputs, outputs, given = node.op, list(node.inputs), node.outputs, attributes(self.graph, node)
        attrs = {name: value for name, value in node.attrs.items() if name not in _GONE}
        if node.op in ("If", "Loop") or not given.get("spatial", 1) or (not given.get("is_test", 1) and outputs[1:]):
            raise ValueError("a body, or training")
        if op in _BROADCASTING or op == "PRelu":
            # The second operand lined up with the first from `axis` on. Now it does so from the end.
            axis = attrs.pop("axis", 1 if op == "PRelu" and self._rank(inputs[1]) == 1 else None)
            if axis is not None and given.get("broadcast", 1):
                rank, own = self._rank(inputs[0]), self._rank(inputs[1])
                if trailing := list(range(own, rank - axis % rank)):
                    name = self.names.fresh(f"{node.name}/unsqueeze")
                    yield make_node(name, "Unsqueeze", inputs[1:], [name], {"axes": trailing})
                    inputs[1] = name
        elif op == "Cast" and isinstance(attrs["to"], str):
            attrs["to"] = TensorProto.DataType.Value(attrs["to"].upper())
        elif op == "Concat":
            attrs.setdefault("axis", 1)
        elif op == "Selu":
            attrs = {"alpha": given["alpha"], "gamma": given["gamma"]}
        elif op == "Upsample":
            scales = attrs.get("scales") or [1, 1, attrs["height_scale"], attrs["width_scale"]]
            inputs += [self._constant(node, role, v, np.float32) for role, v in (("roi", []), ("scales", scales))]
            op, attrs = "Resize", resize_attributes(given["mode"])
        elif (op == "Tile" and len(inputs) > 2) or (op == "Split" and len(inputs) > 1) or "paddings" in attrs:
            raise ValueError("a first version whose meaning was never settled")
        for name, dtype in _MOVED_TO_INPUTS.get(op, {}).items() if len(inputs) == 1 else ():
            if (value := attrs.pop(name, None)) is None:
                inputs.append("")
            else:
                values = np.reshape(value, -1) if dtype else value
                inputs.append(self._constant(node, name, values, dtype or self.tensors[inputs[0]].dtype))
        made = make_node(node.name, op, inputs, outputs, attrs)
        yield replace(node, op=op, inputs=made.inputs, attrs=made.attrs, problems=())


def resize_attributes(mode: str) -> dict[str, str]:
    """Those that make a Resize do what Upsample did."""
    mode = "nearest" if mode == "nearest" else "linear"
    return {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
