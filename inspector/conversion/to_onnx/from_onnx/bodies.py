"""Converting the bodies of If, Loop and Scan, and local functions. Each is converted as a model of its own."""

from dataclasses import replace
from itertools import count

from onnx import FunctionProto, GraphProto, NodeProto, helper

from inspector.conversion.driver import convert
from inspector.conversion.naming import rewired
from inspector.conversion.registry import Refusal
from inspector.conversion.to_onnx import operators
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.formats import onnx
from inspector.formats.onnx.body import attributes_of, captures_of
from inspector.formats.onnx.contrib import DEFINITIONS
from inspector.formats.onnx.folding import small_value
from inspector.formats.onnx.model import all_protos, call_key, ops_used
from inspector.formats.onnx.values import renamed, variable
from inspector.graph import Graph, Node, Tensor


def with_converted_bodies(node: Node, b: OnnxBuilder) -> Node:
    """The node with each of its bodies converted, and with the captures that those still need."""
    attrs = attributes_of(node, b.source.native.storage)
    if not attrs.bodies:
        return node
    graphs = {}
    for name, body in onnx.bodies(b.source, b.source.by_name[node.name]).items():
        own = attrs.bodies[name]
        proto = _converted(body, b, name, f"{node.writes[0]}/{name}/".replace("\0", ""), own.captures)
        del proto.input[:], proto.output[:], proto.value_info[:]
        proto.input.extend(info for info in own.proto.input if info.name not in own.weights)
        proto.output.extend(own.proto.output)
        graphs[name] = proto
    made = onnx.make_node(node.name, node.op, node.inputs, node.outputs, {**node.attrs, **graphs})
    outer = dict(zip(captures_of(attrs), node.captures, strict=True))
    return replace(node, attrs=made.attrs, captures=tuple(outer[name] for name in made.captures))


def _converted(body: Graph, b: OnnxBuilder, title: str, prefix: str, captures: tuple[str, ...] = ()) -> GraphProto:
    """New tensors get the prefix, so that none hides a tensor around the body. Captured constants stay outside."""
    model = body.native
    keeps = b.target.functions and all(_is_unchanged(call_key(inner), b) for inner in _function_nodes(b))
    inner = replace(b.target, functions=keeps, repairs={}, fixed_shapes=False, precision=None)
    conversion = convert(replace(body, native=replace(model, proto=None, body=None)), inner, b.rules)
    if conversion.blockers:
        step = conversion.blockers[0]
        raise Refusal(f"In its {title}, {step.title} cannot be converted. {step.reason}", step.way_out)
    for note in conversion.result.notes:
        b.note(note)
    result = conversion.result
    names = {name: prefix + name for name in result.tensors if name not in body.tensors}
    tensors = {
        names.get(name, name): variable(t, name) if name in captures else renamed(t, names.get(name, name))
        for name, t in result.tensors.items()
    }
    return onnx.to_proto(replace(result, nodes=tuple(rewired(n, names) for n in result.nodes), tensors=tensors)).graph


def _function_nodes(b: OnnxBuilder) -> list[NodeProto]:
    return [inner for function in b.source.native.functions.values() for inner in all_protos(function.node)]


def _is_unchanged(key: tuple[str, str, str], b: OnnxBuilder) -> bool:
    domain, op, _ = key
    if (domain, op) in DEFINITIONS and key not in b.functions:
        return False
    return bool(domain) or key in b.functions or operators.is_unchanged(op, onnx.opset(b.source), b.opset)


def with_converted_function(
    node: Node, b: OnnxBuilder, operands: list[Tensor | None]
) -> tuple[Node, list[Tensor | None]]:
    """The call and its operands. A function whose ops differ at the target's opset is converted as this call sees it.

    Calls for which that gives the same body share it. The first body keeps the function's name.
    """
    model = b.source.native
    if all(_is_unchanged(key, b) for key in ops_used(model, [node])):
        return node, operands
    part = b.source.part([node])
    # Axes and shapes may have to become attributes. Weights stay operands, so that calls can share the body.
    hidden = {n: variable(t, n) for n, t in part.tensors.items() if t.dtype != "int64" or small_value(t) is None}
    body = onnx.bodies(replace(part, tensors={**part.tensors, **hidden}), node)[node.op]
    proto = _converted(body, b, f"function {node.op}", "")
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in proto.initializer]
    domains = {"", *(inner.domain for inner in all_protos(proto.node))}
    original = model.function(node)
    function = FunctionProto(
        domain=original.domain,
        doc_string=original.doc_string,
        input=body.inputs,
        output=body.outputs,
        node=[*constants, *proto.node],
        opset_import=[helper.make_opsetid(domain, 1) for domain in sorted(domains)],
    )
    for number in count(1):
        function.name = node.op if number == 1 else f"{node.op}_{number}"
        known = b.functions.get(key := (node.domain, function.name, ""))
        if known is None or known is original or known == function:
            break
    b.functions[key] = function
    given = dict(zip(original.input, operands, strict=False))
    call = onnx.make_node(node.name, function.name, [], node.outputs, domain=node.domain)
    return call, [given[name] for name in body.inputs]
