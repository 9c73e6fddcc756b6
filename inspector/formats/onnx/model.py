"""`Graph.native` of an ONNX graph: its opsets, its functions and the file's own records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from onnx import FunctionProto, ModelProto, NodeProto, checker, defs, helper, shape_inference

from inspector.formats.onnx.attrs import Attributes, graphs_in, value_of
from inspector.formats.onnx.body import Body, standard
from inspector.formats.onnx.storage import Storage
from inspector.graph import Graph, Node, Shape, Tensor

LIBRARY_ERRORS = (checker.ValidationError, shape_inference.InferenceError, RuntimeError, ValueError, IndexError)
"""What onnx's compiled code raises for a node that it dislikes."""

FunctionKey = tuple[str, str, str]
"""A domain, a name and an overload."""


@dataclass(frozen=True, eq=False)
class Model:
    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, FunctionProto] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    proto: ModelProto | None = None
    """The file, with stubs for its large tensors. A graph that was made, not read, has none."""
    body: Body | None = None
    """The file's main graph."""
    input_names: Mapping[str, str] = field(default_factory=dict)
    """For each input that has been renamed, its name in the file."""

    def declared_shapes(self, graph: Graph) -> dict[str, Shape]:
        """The shapes that the file gives those of the graph's inputs that it has."""
        own = {tensor.name: tensor.shape for tensor in self.body.inputs} if self.body else {}
        return {name: shape for name in graph.inputs if (shape := own.get(self.input_names.get(name, name)))}

    def schema(self, node: Node) -> defs.OpSchema | None:
        """Users can declare an op at any time, so no answer is kept."""
        version = self.opsets.get(node.domain, 1)
        if node.op == "LayerNormalization" and not node.domain:  # onnxruntime's optimiser writes it at any opset.
            version = max(version, 17)
        if 0 <= version < 2**31 and defs.has(node.op, version, node.domain):
            return defs.get_schema(node.op, version, node.domain)
        return None

    def function(self, node: Node) -> FunctionProto | None:
        """The local function that the node calls."""
        return self.functions.get(_key(node)) if self.functions else None

    def has_own_inputs(self, tensors: Mapping[str, Tensor]) -> bool:
        """Whether the file's inputs still have the shapes that it declares, and so its other shapes still hold."""
        return self.body is None or all(tensors.get(own.name, own).shape == own.shape for own in self.body.inputs)

    @cached_property
    def header(self) -> bytes:
        """The file's ModelProto without the contents of its graph."""
        header = ModelProto()
        if self.proto is not None:
            header.CopyFrom(self.proto)
        for name in ("node", "initializer", "sparse_initializer", "input", "output", "value_info"):
            header.graph.ClearField(name)  # type: ignore[arg-type]
        return header.SerializeToString()


def _key(node: Node) -> FunctionKey:
    return node.domain, node.op, getattr(node.native, "overload", "")


def call_key(node: NodeProto) -> FunctionKey:
    return standard(node.domain), node.op_type, node.overload


def all_protos(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those in their bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in graphs_in(attribute):
                yield from all_protos(graph.node)


def ops_used(model: Model, nodes: Iterable[Node]) -> set[FunctionKey]:
    """Every op that the nodes are, hold in their bodies, or call."""
    used, waiting = set(), []
    for node in nodes:
        waiting.append(_key(node))
        if isinstance(node.attrs, Attributes):
            waiting += [call_key(inner) for body in node.attrs.bodies.values() for inner in all_protos(body.proto.node)]
    while waiting:
        if (key := waiting.pop()) not in used:
            used.add(key)
            waiting += map(call_key, all_protos(model.functions[key].node)) if key in model.functions else ()
    return used


def first_version(domain: str) -> int:
    """The version at which a domain is imported when nothing says which."""
    return helper.VERSION_TABLE[-1][3] if domain == "ai.onnx.ml" else 1  # type: ignore[return-value]


def make_graph(
    name: str,
    nodes: Iterable[Node],
    tensors: Mapping[str, Tensor] | Iterable[Tensor],
    inputs: Sequence[str],
    outputs: Sequence[str],
    opset: int = 17,
) -> Graph:
    """A graph of these nodes, in this order. Results that `tensors` lacks have no type or shape until `infer`."""
    nodes = tuple(nodes)
    known = dict(tensors) if isinstance(tensors, Mapping) else {tensor.name: tensor for tensor in tensors}
    known.update({name: Tensor(name) for node in nodes for name in node.outputs if name and name not in known})
    opsets = {"": opset} | {node.domain: first_version(node.domain) for node in nodes if node.domain}
    return Graph("onnx", name, nodes, known, tuple(inputs), tuple(outputs), native=Model(opsets))


def standalone(graph: Graph, opset: int | None = None) -> Graph:
    """The graph with only the opsets and functions that it uses, and none of its file's other records."""
    model: Model = graph.native
    used = ops_used(model, graph.nodes)
    opsets = {"": opset or model.opsets[""]}
    opsets |= {domain: model.opsets.get(domain, first_version(domain)) for domain, _, _ in sorted(used) if domain}
    functions = {key: model.functions[key] for key in sorted(used) if key in model.functions}
    return replace(graph, native=Model(opsets, functions, model.storage), metadata={})


def opset(graph: Graph, domain: str = "") -> int:
    """The version at which the graph imports a domain."""
    return graph.native.opsets.get(standard(domain), first_version(domain))


def attributes(graph: Graph, node: Node) -> dict[str, Any]:
    """The attributes that the node sets, over the defaults of its schema or function."""
    model: Model = graph.native
    if function := model.function(node):
        defaults = {proto.name: proto for proto in function.attribute_proto}
    elif schema := model.schema(node):
        defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    else:
        defaults = {}
    values = {name: value_of(proto, model.storage) for name, proto in defaults.items() if proto.type}
    return values | dict(node.attrs)
