"""Functions, local or defined by an op's schema, as bodies."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.formats.onnx.attrs import graphs_in
from inspector.formats.onnx.body import Body, attributes_of, check_closed, check_text, read_body
from inspector.formats.onnx.model import LIBRARY_ERRORS, FunctionKey, Model, all_protos, call_key
from inspector.formats.onnx.values import check_depth, type_bytes
from inspector.formats.onnx.writer import node_proto
from inspector.graph import Node, Tensor


def check_calls(nodes: Iterable[NodeProto], functions: Mapping[FunctionKey, FunctionProto]) -> None:
    """Refuse functions that call themselves, nest too deeply or multiply, without inlining any."""
    measures: dict[FunctionKey, tuple[int, int] | None] = {}

    def measure(protos: Iterable[NodeProto], depth: int) -> tuple[int, int]:
        """The number of ops once all is inlined, and the levels below this one."""
        check_depth(depth)
        total = levels = 0
        for node in protos:
            inner = [measure(graph.node, depth + 1) for attribute in node.attribute for graph in graphs_in(attribute)]
            if is_call := (key := call_key(node)) in functions:
                inner.append(measure_function(key, depth + 1))
            size = sum(size for size, _ in inner)
            total += max(size, 1) if is_call else size + 1
            levels = max([levels, *(below + 1 for _, below in inner)])
        check_depth(depth + levels)
        if total > limits.MAX_NODES:
            raise InputError(f"its functions expand to more than the limit of {limits.MAX_NODES:,} ops.")
        return total, levels

    def measure_function(key: FunctionKey, depth: int) -> tuple[int, int]:
        if key not in measures:
            measures[key] = None
            measures[key] = measure(functions[key].node, depth)
        if (known := measures[key]) is None:
            raise InputError(f"the function {key[1]!r} calls itself, so it never ends.")
        return known

    measure(nodes, 0)


def fits(node: Node, function: FunctionProto) -> bool:
    return not any(node.inputs[len(function.input) :]) and not any(node.outputs[len(function.output) :])


def function_body(model: Model, node: Node, function: FunctionProto, defaults: Iterable[AttributeProto] = ()) -> Body:
    """The function with this call's attributes filled in, less the operands and results that it leaves out."""
    check_text((function.name, *function.input, *function.output))
    check_text(name for inner in all_protos(function.node) for name in inner.input)
    attrs = attributes_of(node, model.storage)
    values = {proto.name: proto for proto in (*defaults, *function.attribute_proto) if proto.type} | attrs.protos
    if len(set(function.input)) < len(function.input) or "" in function.input:
        raise InputError(f"the inputs of the function {function.name!r} need names, and different ones.")
    given = {formal for formal, actual in zip(function.input, node.inputs, strict=False) if actual}
    graph = GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    graph.input.extend(ValueInfoProto(name=name) for name in function.input if name in given)
    graph.output.extend(
        ValueInfoProto(name=name) for name, actual in zip(function.output, node.outputs, strict=False) if actual
    )
    _bind(graph, values, set(function.input) - given)
    body = read_body(graph, model.storage)
    check_closed(body)
    return body


def _bind(graph: GraphProto, values: Mapping[str, AttributeProto], absent: set[str]) -> None:
    for node in graph.node:
        if absent:
            node.input[:] = ["" if name in absent else name for name in node.input]
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if not attribute.ref_attr_name:
                for inner in graphs_in(attribute):
                    _bind(inner, values, absent)
            elif attribute.ref_attr_name in values:
                check_text([name := attribute.name])
                attribute.CopyFrom(values[attribute.ref_attr_name])
                attribute.name = name
            else:
                del node.attribute[index]


def definition(model: Model, node: Node, operands: Sequence[Tensor | None]) -> Body | None:
    """The body that the op's schema defines it by, if it has one at the model's opset."""
    schema = model.schema(node)
    if schema is None:
        return None
    opset = model.opsets.get(node.domain, 1)
    plain = [version for version in schema.function_opset_versions if version <= opset]  # type: ignore[attr-defined]
    typed = [version for version in schema.context_dependent_function_opset_versions if version <= opset]  # type: ignore[attr-defined]
    types = [type_bytes(tensor) if tensor else b"" for tensor in operands]
    try:
        if typed and all(encoded for encoded, tensor in zip(types, operands, strict=True) if tensor):
            call = node_proto(node, model, node.name).SerializeToString()
            encoded = schema.get_context_dependent_function_with_opset_version(max(typed), call, types)  # type: ignore[attr-defined]
        elif plain:
            encoded = schema.get_function_with_opset_version(max(plain))  # type: ignore[attr-defined]
        else:
            return None
    except LIBRARY_ERRORS:  # ONNX has no body for these attributes or types.
        return None
    function = FunctionProto.FromString(encoded)
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    return function_body(model, node, function, defaults) if function.node and fits(node, function) else None
