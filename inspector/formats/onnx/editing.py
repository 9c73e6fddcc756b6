"""What an edit of an ONNX graph needs to know of the format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx import AttributeProto

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.formats.onnx.attrs import Attributes, make_attribute
from inspector.formats.onnx.body import attributes_of
from inspector.formats.onnx.expansion import bodies
from inspector.formats.onnx.model import Model
from inspector.formats.onnx.reader import with_shapes
from inspector.graph import Dim, Graph, Missing, Node
from inspector.graph.format import InputShapes


def with_attribute(graph: Graph, node: Node, name: str, value: Any) -> Graph:
    """The type of the value is settled by the op's schema at the model's own opset."""
    model: Model = graph.native
    old = attributes_of(node, model.storage)
    if name in old.bodies:
        raise InputError(f"{name!r} is a subgraph, which cannot be set or removed.")
    kind: Any = old.protos[name].type if name in old else None
    if (schema := model.schema(node)) and name in schema.attributes:
        kind = schema.attributes[name].type.value  # type: ignore[attr-defined]
        if value is None and schema.attributes[name].required:
            raise InputError(f"{node.op} needs the attribute {name!r}.")
    elif schema and value is not None:
        near = suggestion(name, schema.attributes)
        raise InputError(f"{node.op} has no attribute {name!r} at this model's opset.{near}")
    protos = dict(old.protos)
    if value is None:
        protos.pop(name, None)
    else:
        try:
            protos[name] = make_attribute(name, value, kind)
        except (TypeError, ValueError) as error:
            wanted = AttributeProto.AttributeType.Name(kind).lower() if kind else "one of ONNX's types"
            raise InputError(f"{node.op}: {name!r} has the type {wanted}, and {value!r:.60} does not.") from error
    attrs = Attributes(protos, old.storage)
    attrs.bodies = old.bodies
    return graph.with_node(node, replace(node, attrs=attrs))


def with_weights(graph: Graph) -> Graph:
    """A file that was opened without its weights is whole again once the last of them has been given."""
    model: Model = graph.native
    if model.body is None or model.storage.absent.keys().isdisjoint(graph.problems) or _lacks_values(graph):
        return graph
    if not {tensor.name for tensor in model.body.inputs} <= {info.name for info in model.body.proto.input}:
        return graph  # Weights that left no shape behind are inputs now.
    return replace(graph, problems=tuple(problem for problem in graph.problems if problem not in model.storage.absent))


def _lacks_values(graph: Graph) -> bool:
    own = (*graph.weights, *(graph.tensors[node.outputs[0]] for node in graph.nodes if node.op == "Constant"))
    inner = (body for node in graph.nodes for body in bodies(graph, node).values())
    return any(isinstance(tensor.data, Missing) for tensor in own) or any(map(_lacks_values, inner))


def with_input_renamed(graph: Graph, old: str, new: str) -> Graph:
    names = dict(graph.native.input_names)
    names[new] = names.pop(old, old)
    return replace(graph, native=replace(graph.native, input_names=names))


def with_given_shapes(graph: Graph, shapes: InputShapes) -> Graph:
    """Axes that have one name in the file keep following each other after they have been given sizes."""
    declared = graph.native.declared_shapes(graph)
    bound: dict[Dim, Dim] = {
        axis: size
        for name, shape in shapes.items()
        for axis, size in zip(declared.get(name, ()), shape, strict=False)
        if isinstance(axis, str)
    }
    following: Mapping[str, Any] = {
        name: [bound.get(axis, size) for axis, size in zip(axes, graph.tensors[name].shape or (), strict=False)]
        for name, axes in declared.items()
        if not bound.keys().isdisjoint(axes)
    }
    return with_shapes(graph, {**following, **shapes})
