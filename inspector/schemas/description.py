"""One node under its schema, for the side panel and for diffs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from inspector.base.errors import InputError
from inspector.base.text import count, suggestion
from inspector.graph import Graph, Node, Tensor
from inspector.schemas.registry import of
from inspector.schemas.schema import Attribute, Port, Schema, kind_of, port_names


@dataclass(frozen=True, slots=True, eq=False)
class Setting:
    """An attribute of one node."""

    name: str
    type: str
    value: Any
    """As the file sets it, or else the default; None when there is neither."""
    is_set: bool
    doc: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """An input, an output or a weight of one node."""

    name: str
    tensor: Tensor | None
    """None for an optional one that is left out."""
    doc: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Description:
    doc: str
    attributes: tuple[Setting, ...]
    """Those that the file sets come first."""
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    weights: tuple[Operand, ...]
    schema: Schema | None


def describe(graph: Graph, node: Node) -> Description:
    """A node's attributes, set or default, and its tensors under their names in the schema.

    An op that has no schema is described from what the node has.
    """
    schema = of(graph, node)
    known = schema.attributes if schema else {}
    settings = []
    for name, value in node.attrs.items():
        attribute = known.get(name) or Attribute.like(name, value)
        settings.append(Setting(name, attribute.type, value, True, attribute.doc))
    settings += [Setting(a.name, a.type, a.default, False, a.doc) for a in known.values() if a.name not in node.attrs]
    return Description(
        doc=schema.doc if schema else "",
        attributes=tuple(settings),
        inputs=_operands(graph, node.inputs, schema.inputs if schema else (), "input"),
        outputs=_operands(graph, node.outputs, schema.outputs if schema else (), "output"),
        weights=_operands(graph, node.weights, schema.weights if schema else (), "weight"),
        schema=schema,
    )


def _operands(graph: Graph, tensors: Sequence[str], ports: Sequence[Port], noun: str) -> tuple[Operand, ...]:
    operands = []
    for index, name in enumerate(port_names(ports, len(tensors), noun)):
        doc = ports[min(index, len(ports) - 1)].doc if _has_port(ports, index) else ""
        operands.append(Operand(name, graph.tensors.get(tensors[index]), doc))
    return tuple(operands)


def _has_port(ports: Sequence[Port], index: int) -> bool:
    return index < len(ports) or (bool(ports) and ports[-1].repeatable)


def validate(graph: Graph, node: Node) -> list[str]:
    """Every way in which a node departs from its schema, as sentences. An op that has no schema gives none."""
    schema = of(graph, node)
    if schema is None:
        return []
    complaints = []
    for name, value in node.attrs.items():
        if name in schema.attributes:
            complaints += _type_complaints(schema, schema.attributes[name], value)
        elif not schema.is_open and not (schema.format == "caffe" and _is_general(name, value)):
            complaints.append(f"{node.op} has no attribute {name!r}.{suggestion(name, schema.attributes)}")
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in node.attrs:
            complaints.append(f"{node.op} needs the attribute {name!r}.")
    for noun, ports, tensors in (("input", schema.inputs, node.inputs), ("output", schema.outputs, node.outputs)):
        for index, port in enumerate(ports):
            if not port.optional and not any(tensors[index : index + 1]):
                complaints.append(f"{node.op} needs the {noun} {port.name!r}.")
        if tensors and not _has_port(ports, len(tensors) - 1):
            complaints.append(f"{node.op} has at most {count(len(ports), noun)}, not {len(tensors)}.")
    return complaints


def _type_complaints(schema: Schema, attribute: Attribute, value: Any) -> list[str]:
    if isinstance(value, Tensor) and attribute.kind == "tensor":
        return []
    try:
        attribute.check(value, schema.op)
    except InputError as error:
        return [str(error)]
    return []


def _is_general(name: str, value: Any) -> bool:
    """Whether this is one of the fields that any Caffe layer may have, outside its own block."""
    return (
        name in ("param", "include", "exclude", "phase", "loss_weight", "propagate_down") or kind_of(value) == "block"
    )
