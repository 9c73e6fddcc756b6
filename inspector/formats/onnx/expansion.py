"""What is inside an op: its bodies for looking at, and the nodes that can stand for it."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from inspector.base.names import Names
from inspector.formats.onnx import control
from inspector.formats.onnx.body import Body, attributes_of, make_node
from inspector.formats.onnx.functions import definition
from inspector.formats.onnx.inference import GraphInference, captured
from inspector.formats.onnx.values import renamed
from inspector.graph import Graph, Node, Tensor

_SORTED_NAMES: WeakKeyDictionary[Graph, list[str]] = WeakKeyDictionary()


def _context(graph: Graph, node: Node) -> tuple[GraphInference, list[Tensor | None], dict[str, Tensor]]:
    operands = [graph.tensors[name] if name else None for name in node.inputs]
    around = captured(node, attributes_of(node, graph.native.storage), graph.tensors)
    trusts_bodies = not (graph.given or graph.is_edited) and graph.native.has_own_inputs(graph.tensors)
    return GraphInference(graph.native, trusts_bodies), operands, around


def bodies(graph: Graph, node: Node) -> Mapping[str, Graph]:
    """The graphs inside the op, by attribute, or its local function under the function's name.

    What a body reads from around it is among its inputs, or its weights if it is constant.
    """
    own = attributes_of(node, graph.native.storage).bodies
    if not own and graph.native.function(node) is None:
        return {}
    inference, operands, around = _context(graph, node)
    if called := inference.called(node):
        return {node.op: _as_graph(graph, called, *inference.enter(called, [t for t in operands if t], {}))}
    if node.op in ("Loop", "Scan") and not node.domain:
        try:
            loop = control.repetition(inference, node, operands)
            return {"body": _as_graph(graph, loop.body, *control.any_turn(inference, loop, around))}
        except control.Malformed:
            pass
    return {name: _as_graph(graph, body, *inference.enter(body, body.inputs, around)) for name, body in own.items()}


def _as_graph(outer: Graph, body: Body, nodes: tuple[Node, ...], tensors: dict[str, Tensor]) -> Graph:
    names = (*(tensor.name for tensor in body.inputs), *body.captures)
    inputs = tuple(name for name in names if not tensors[name].is_constant)
    return Graph("onnx", str(body.proto.name), nodes, tensors, inputs, body.outputs, outer.sizes, native=outer.native)


def is_expandable(graph: Graph, node: Node) -> bool:
    """Whether the op is a call of a local function, an If with a fixed condition, or a short loop of fixed length."""
    if graph.native.function(node) is None and (node.domain or node.op not in control.RULES):
        return False
    inference, operands, around = _context(graph, node)
    return _plan(inference, node, operands, around) is not None


def _plan(
    inference: GraphInference, node: Node, operands: list[Tensor | None], around: Mapping[str, Tensor]
) -> Body | tuple[control.Repetition, int] | None:
    if inference.model.function(node) is not None:
        return inference.called(node)
    if node.domain or node.op not in control.RULES or (node.op == "Scan" and inference.model.opsets[""] < 9):
        return None
    try:
        if node.op == "If":
            taken = control.branches(inference, node, operands)
            return taken[0] if len(taken) == 1 else None
        loop = control.repetition(inference, node, operands)
        if not loop.is_loop:
            control.scan_setting(node, "scan_input_directions", len(loop.items))
            control.scan_setting(node, "scan_output_directions", len(loop.stack_axes))
    except control.Malformed:
        return None
    exact = control.unrolled(inference, loop, around)
    return (loop, exact[0]) if exact else None


def expand(graph: Graph, node: Node) -> Graph | None:
    """The nodes that stand for an op that `is_expandable`, or that ONNX defines as a function; else None.

    They read and write the op's own tensors. Every other name in them starts with the op's name.
    """
    inference, operands, around = _context(graph, node)
    plan = _plan(inference, node, operands, around) or definition(graph.native, node, operands)
    if plan is None:
        return None
    inliner = _Inliner(graph, node, dict(zip(around, node.captures, strict=True)))
    if isinstance(plan, Body):
        inputs = [] if node.op == "If" and not node.domain else [name for name in node.inputs if name]
        results = inliner.inline(plan, inputs, "")
    else:
        results = inliner.unroll(*plan)
    is_function = len(results) < len(node.outputs)
    nodes = inliner.finish(results, node.writes if is_function else node.outputs)
    read = dict.fromkeys(name for inner in nodes for name in inner.reads)
    tensors = {name: graph.tensors[name] for name in node.reads if name in read}
    inputs = [name for name, tensor in tensors.items() if not tensor.is_constant]
    tensors |= {name: tensor for name, tensor in inliner.weights.items() if name in read}

    def declared(name: str) -> Tensor | None:
        return graph.tensors.get(name) or (inliner.declared(name) if inference.trusts_bodies else None)

    shaped = GraphInference(graph.native, inference.trusts_bodies).run(nodes, tensors, declared)
    return Graph("onnx", node.name, shaped, tensors, tuple(inputs), node.writes, graph.sizes, native=graph.native)


def _prefix(graph: Graph, node: Node) -> str:
    """A start for new names that no name in the graph has, and that no other op would choose."""
    stem, tries = node.name, 0
    while _starts_a_name(graph, f"{stem}/") or (tries and stem in graph.by_name):
        tries += 1
        stem = f"{node.name}#{tries}"
    return f"{stem}/"


def _starts_a_name(graph: Graph, prefix: str) -> bool:
    if graph not in _SORTED_NAMES:
        _SORTED_NAMES[graph] = sorted((*graph.by_name, *graph.tensors))
    names = _SORTED_NAMES[graph]
    at = bisect_left(names, prefix)
    return at < len(names) and names[at].startswith(prefix)


class _Inliner:
    """Collects copies of bodies, and the few nodes that join them, under new names."""

    def __init__(self, graph: Graph, node: Node, captures: Mapping[str, str]) -> None:
        self.node, self.captures, self.prefix = node, captures, _prefix(graph, node)
        self.opset: int = graph.native.opsets[""]
        self.nodes: dict[str, Node] = {}
        self.weights: dict[str, Tensor] = {}
        self._node_names, self._tensor_names = Names(), Names()
        self._origins: dict[str, tuple[Body, str]] = {}
        """For the result of each copied node, its body and its name there."""

    def _tensor_name(self, name: str) -> str:
        return self._tensor_names.fresh(self.prefix + name)

    def _add(self, node: Node, name: str, **changes: Any) -> None:
        name = self._node_names.fresh(self.prefix + name)
        scope = (*self.node.scope, self.node.name)
        self.nodes[name] = replace(node, name=name, label=None, position=self.node.position, scope=scope, **changes)

    def _emit(self, op: str, inputs: Sequence[str], name: str, **attrs: Any) -> str:
        result = self._tensor_name(name)
        self._add(make_node(name, op, inputs, [result], attrs), name)
        return result

    def _constant(self, values: Any, dtype: type, name: str) -> str:
        name = self._tensor_name(name)
        self.weights[name] = Tensor.of(values, dtype, name)
        return name

    def declared(self, name: str) -> Tensor | None:
        origin = self._origins.get(name)
        tensor = origin[0].declared(origin[1]) if origin else None
        return tensor and renamed(tensor, name)

    def inline(self, body: Body, inputs: Sequence[str], folder: str) -> list[str]:
        """Copy a body, reading these tensors as its inputs. Returns its outputs."""
        names = {"": "", **self.captures} | {t.name: name for t, name in zip(body.inputs, inputs, strict=True)}
        for name, tensor in body.weights.items():
            names[name] = self._tensor_name(folder + name)
            self.weights[names[name]] = renamed(tensor, names[name])
        for inner in body.nodes:
            for name in inner.writes:
                names[name] = self._tensor_name(folder + name)
                self._origins[names[name]] = body, name
            self._add(inner, folder + inner.name, **_wiring(inner, names))
        return [names[name] for name in body.outputs]

    def unroll(self, loop: control.Repetition, turns: int) -> list[str]:
        node, count = self.node, len(loop.start)
        if loop.is_loop:
            condition = node.inputs[1] if len(node.inputs) > 1 else ""
            carried = [condition or self._constant(True, bool, "condition"), *node.inputs[2:]]
        else:
            carried = list(node.inputs[:count])
        stacks: list[list[str]] = [[] for _ in loop.stack_axes]
        for turn in range(turns):
            if loop.is_loop:
                inputs = [self._constant(turn, np.int64, f"{turn}/turn"), *carried]
            else:
                inputs = [*carried, *self._items(node.inputs[count:], turn, turns)]
            outputs = self.inline(loop.body, inputs, f"{turn}/")
            carried = outputs[:count]
            for stack, name, axis in zip(stacks, outputs[count:], loop.stack_axes, strict=True):
                stack.append(self._unsqueeze(name, axis, f"{turn}/stacked"))
        backwards = control.scan_setting(node, "scan_output_directions", len(stacks))
        joined = [
            self._emit("Concat", stack[::-1] if is_backwards else stack, "stack", axis=axis)
            for stack, axis, is_backwards in zip(stacks, loop.stack_axes, backwards, strict=True)
        ]
        return [*carried[loop.is_loop :], *joined]

    def _items(self, scanned: Sequence[str], turn: int, turns: int) -> list[str]:
        axes = control.scan_setting(self.node, "scan_input_axes", len(scanned))
        backwards = control.scan_setting(self.node, "scan_input_directions", len(scanned))
        items = []
        for name, axis, is_backwards in zip(scanned, axes, backwards, strict=True):
            index = self._constant(turns - 1 - turn if is_backwards else turn, np.int64, f"{turn}/index")
            items.append(self._emit("Gather", [name, index], f"{turn}/item", axis=axis))
        return items

    def _unsqueeze(self, tensor: str, axis: int, name: str) -> str:
        if self.opset < 13:
            return self._emit("Unsqueeze", [tensor], name, axes=[axis])
        return self._emit("Unsqueeze", [tensor, self._constant([axis], np.int64, f"{name}_axes")], name)

    def finish(self, results: Sequence[str], outputs: Sequence[str]) -> list[Node]:
        """The nodes, with `results` renamed to the op's outputs. One that no new node computes is copied."""
        written = {name for node in self.nodes.values() for name in node.writes}
        names: dict[str, str] = {}
        for result, output in zip(results, outputs, strict=True):
            if output:
                can_rename = result in written and result not in names
                names[result if can_rename else self._emit("Identity", [result], "copy")] = output
        return [replace(node, **_wiring(node, names)) for node in self.nodes.values()]


def _wiring(node: Node, names: Mapping[str, str]) -> dict[str, Any]:
    fields = {"inputs": node.inputs, "outputs": node.outputs, "captures": node.captures}
    return {field: tuple(names.get(name, name) for name in old) for field, old in fields.items()}
