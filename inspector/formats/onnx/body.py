"""A GraphProto as nodes in topological order and weights, before any shape is inferred."""

import heapq
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.base.names import Names
from inspector.base.text import suggestion
from inspector.formats.onnx.attrs import TENSOR_FIELDS, Attributes, make_attributes
from inspector.formats.onnx.storage import Storage
from inspector.formats.onnx.values import check_depth, check_size, from_type
from inspector.graph import Node, Tensor

_NESTING_TYPES = {AttributeProto.GRAPH, AttributeProto.GRAPHS, *TENSOR_FIELDS}
_QUOTED = re.compile(r"'([^']*)'")


@dataclass(frozen=True, eq=False)
class Body:
    """The main graph, a branch, a loop's body, or a function as one call sees it."""

    proto: GraphProto
    nodes: tuple[Node, ...]
    weights: Mapping[str, Tensor]
    inputs: tuple[Tensor, ...]
    """Without the initializers that old files list as inputs."""
    outputs: tuple[str, ...]
    captures: tuple[str, ...]
    """What it reads and does not define."""
    was_sorted: bool

    @cached_property
    def records(self) -> Mapping[str, TensorProto | SparseTensorProto]:
        """The proto of each weight."""
        return dict(_initializers(self.proto))

    @cached_property
    def _value_infos(self) -> Mapping[str, ValueInfoProto]:
        return {info.name: info for info in (*self.proto.value_info, *self.proto.output) if info.HasField("type")}

    def declared(self, name: str) -> Tensor | None:
        """The type and shape that the file gives a tensor, which may be out of date."""
        return from_type(name, self._value_infos[name].type) if name in self._value_infos else None


def read_body(proto: GraphProto, storage: Storage, depth: int = 0) -> Body:
    check_depth(depth, limits.MAX_SUBGRAPH_NESTING)
    if len(proto.node) > limits.MAX_NODES:
        raise InputError(f"it has {len(proto.node):,} ops, past the limit of {limits.MAX_NODES:,}.")
    initializers = _initializers(proto)
    _check_names("initializer", [name for name, _ in initializers])
    _check_names("input", [info.name for info in proto.input])
    weights = {name: storage.tensor(record, name) for name, record in initializers}
    inputs = tuple(from_type(info.name, info.type) for info in proto.input if info.name not in weights)
    for tensor in inputs:
        check_size(f"the input {tensor.name!r}", tensor.shape)
    outputs = tuple(info.name for info in proto.output)
    check_text(outputs)

    protos = proto.node[:]
    labels = [node.name for node in protos]
    ops = [node.op_type for node in protos]
    check_text((*labels, *ops))
    rows = zip(protos, unique_names(labels, ops), labels, ops, strict=True)
    nodes = [_read_node(*row, position, storage, depth) for position, row in enumerate(rows)]

    defined = {"", *weights, *(tensor.name for tensor in inputs)}
    early = _read_early(nodes, defined)
    check_text((*early, *defined))
    was_sorted = defined.isdisjoint(early)
    captures = tuple(name for name in dict.fromkeys((*early, *outputs)) if name not in defined)
    if "" in outputs:
        raise InputError(f"an output of the graph {proto.name!r} has no name.")
    return Body(proto, tuple(nodes if was_sorted else _sorted(nodes)), weights, inputs, outputs, captures, was_sorted)


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _initializers(proto: GraphProto) -> list[tuple[str, TensorProto | SparseTensorProto]]:
    dense = [(tensor.name, tensor) for tensor in proto.initializer]
    return [*dense, *((sparse.values.name, sparse) for sparse in proto.sparse_initializer)]


def check_text(names: Iterable[str]) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"the name {name[:60]!r} is not UTF-8 text, so the file is damaged.")


def _check_names(what: str, names: list[str]) -> None:
    check_text(names)
    seen = set()
    for name in names:
        if not name or name in seen:
            raise InputError(f"more than one {what} is named {name!r}." if name else f"an {what} has no name.")
        seen.add(name)


def unique_names(labels: Sequence[str], ops: Sequence[str]) -> list[str]:
    """The nodes' names. One with no name in the file is called after its op; a repeat gains its position."""
    taken, seen, names = Names(labels), {""}, []
    for position, name in enumerate(labels):
        if name in seen:
            name = taken.fresh(f"{name or ops[position]}_{position}")
        seen.add(name)
        names.append(name)
    return names


def _read_node(proto: NodeProto, name: str, label: str, op: str, position: int, storage: Storage, depth: int) -> Node:
    given = proto.attribute[:]
    attrs = Attributes({attribute.name: attribute for attribute in given}, storage)
    if len(attrs.protos) < len(given):
        _check_names(f"attribute of the op {name!r}", [attribute.name for attribute in given])
    outputs, domain = tuple(proto.output[:]), proto.domain
    captures: tuple[str, ...] = ()
    if attrs.protos or domain:
        check_text((domain, *attrs.protos))
        captures = _read_nested(attrs, outputs[0] if outputs else name, depth)
    return Node(
        name,
        op,
        tuple(proto.input[:]),
        outputs,
        attrs,
        domain=standard(domain),
        captures=captures,
        position=position,
        label=None if label == name else label,
        scope=_scope(proto) if proto.metadata_props else (),
        native=proto,
        format="onnx",
    )


def _read_nested(attrs: Attributes, owner: str, depth: int) -> tuple[str, ...]:
    """Read the bodies among the attributes, and find their external data. Returns what the bodies capture."""
    for name, proto in attrs.protos.items():
        if (kind := proto.type) not in _NESTING_TYPES or proto.ref_attr_name:
            continue
        if kind in TENSOR_FIELDS:
            if kind == AttributeProto.TENSOR and proto.t.external_data:
                attrs.storage.tensor(proto.t, owner)
        elif kind == AttributeProto.GRAPH:
            attrs.bodies[name] = read_body(proto.g, attrs.storage, depth + 1)
        else:
            for index, graph in enumerate(proto.graphs):
                attrs.bodies[f"{name}[{index}]"] = read_body(graph, attrs.storage, depth + 1)
    return captures_of(attrs) if attrs.bodies else ()


def captures_of(attrs: Attributes) -> tuple[str, ...]:
    """The captured tensors as the bodies name them. `Node.captures` names the same ones, and may be rewired."""
    return tuple(dict.fromkeys(name for body in attrs.bodies.values() for name in body.captures))


def _scope(proto: NodeProto) -> tuple[str, ...]:
    """PyTorch lists the modules around a node from the whole model inwards, and then the node itself."""
    entries = {entry.key: entry for entry in proto.metadata_props[:]}
    if "pkg.torch.onnx.name_scopes" in entries:
        names = _QUOTED.findall(str(entries["pkg.torch.onnx.name_scopes"].value))
    elif "namespace" in entries:
        names = [part.partition(":")[0] for part in str(entries["namespace"].value).split("/")]
    else:
        return ()
    return tuple(filter(None, names[:-1]))


def _read_early(nodes: list[Node], defined: set[str]) -> dict[str, None]:
    """The tensors that are read before anything defines them. What the nodes write is added to `defined`."""
    early: dict[str, None] = {}
    for node in nodes:
        if not defined.issuperset(node.inputs) or node.captures:
            early.update((name, None) for name in node.reads if name not in defined)
        for name in node.outputs:
            if name and name in defined:
                raise InputError(f"the op {node.name!r} writes {name!r}, but another tensor already has that name.")
            defined.add(name)
    return early


def _sorted(nodes: list[Node]) -> list[Node]:
    """The topological order that is nearest to the file's."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.writes}
    needs = {at: [producers[name] for name in node.reads if name in producers] for at, node in enumerate(nodes)}
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError as error:
        name = nodes[min(error.args[1])].name
        raise InputError(f"the op {name!r} is part of a cycle: it needs its own result.") from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(first := heapq.heappop(ready))
        order.append(nodes[first])
    return order


def check_closed(body: Body) -> None:
    """The main graph and functions have nothing around them to capture."""
    if body.captures:
        name = body.captures[0]
        reader = next((f"the op {node.name!r} reads" for node in body.nodes if name in node.reads), "an output is")
        known = [*(tensor.name for tensor in body.inputs), *body.weights, *(n for x in body.nodes for n in x.writes)]
        raise InputError(f"{reader} {name!r}, which nothing defines.{suggestion(name, known[:2000])}")


def attributes_of(node: Node, storage: Storage) -> Attributes:
    """The node's attributes, also where `dataclasses.replace` has given it a plain dict."""
    if isinstance(node.attrs, Attributes):
        return node.attrs
    attrs = make_attributes(node.op, node.domain, node.attrs, storage)
    _read_nested(attrs, node.name, 0)
    return attrs


def make_node(
    name: str,
    op: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    attrs: Mapping[str, Any] | None = None,
    domain: str = "",
) -> Node:
    """A node from plain Python and NumPy values."""
    node = Node(name, op, tuple(inputs), tuple(outputs), attrs or {}, standard(domain), format="onnx")
    made = attributes_of(node, Storage())
    return replace(node, attrs=made, captures=captures_of(made))
