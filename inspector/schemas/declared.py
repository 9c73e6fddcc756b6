"""Users' own ops. ONNX is told of them too, so that its checker and shape inference take them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from enum import Enum
from typing import Any

from inspector.base.errors import InputError
from inspector.graph import Graph
from inspector.schemas import registry
from inspector.schemas.schema import KINDS, Attribute, Port, Schema, is_onnx_domain

Ports = str | Iterable[str] | Mapping[str, str]


def one_of(*choices: str) -> Attribute:
    """An enum attribute for `declare`. The first choice is its default."""
    if not choices or not all(isinstance(choice, str) for choice in choices):
        raise InputError(f"one_of takes one string or more, not {choices!r}.")
    return Attribute("", "enum", choices[0], choices=choices)


def declare(
    op: str,
    namespace: str,
    /,
    inputs: Ports = "x",
    outputs: Ports = "y",
    *,
    doc: str = "",
    forward: Callable[..., Any] | None = None,
    replace: bool = False,
    **attributes: Any,
) -> Schema:
    """Declare an op in a namespace of your choice, which is its ONNX domain.

    `inputs` and `outputs` are names, as in "x, bias?, more*", or a dictionary of names and their documentation.
    Each further keyword is an attribute, typed by its default. Give a type (`int`, `list[float]`) for one that is
    required, `one_of(...)` for an enum, or an `Attribute` to say everything.

    `forward` is the op in NumPy. It takes the inputs in order and the attributes by name. With it, models that use
    the op get their shapes, run and can be compared.

    >>> declare("Snake", "docs.example", alpha=1.0, replace=True)
    <Schema docs.example Snake(x, alpha=1.0) → y>
    """
    if not op or not namespace:
        raise InputError("An op needs a name and a namespace, as in declare('Snake', 'com.example').")
    if namespace == "onnx" or is_onnx_domain(namespace):
        raise InputError(f"{op}: the namespace {namespace!r} is ONNX's own. Choose another, such as 'com.example'.")
    if not replace and registry.find(op, namespace):
        raise InputError(f"{op} is already declared in {namespace!r}. Pass replace=True to declare it anew.")
    if namespace == "caffe" and forward:
        raise InputError(f"{op}: a Caffe layer that runs is declared with inspector.formats.caffe.declare_layer.")
    schema = Schema(
        op=op,
        namespace=namespace,
        doc=inspect.cleandoc(doc or (forward.__doc__ if inspect.isfunction(forward) else "") or ""),
        inputs=_ports(op, inputs),
        outputs=_ports(op, outputs),
        attributes={name: _attribute(op, name, value) for name, value in attributes.items()},
        forward=forward,
    )
    names = [*(port.name for port in schema.inputs + schema.outputs), *attributes]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{op}: the name {repeated[0]!r} is used twice.")
    if schema.format == "onnx":
        from inspector.schemas import onnx_bridge

        onnx_bridge.register(schema)
    registry.DECLARED[namespace, op] = schema
    return schema


def forget(op: str, namespace: str) -> None:
    """Undo `declare`."""
    schema = registry.DECLARED.pop((namespace, op), None)
    if schema is None:
        raise InputError(f"You have declared no op {op!r} in {namespace!r}.")
    if schema.format == "onnx":
        from inspector.schemas import onnx_bridge

        onnx_bridge.unregister(schema)


def reference_ops(graph: Graph) -> list[Any]:
    """What ONNX's reference evaluator needs, as `new_ops`, to run the declared ops of this graph."""
    runnable = [schema for schema in registry.DECLARED.values() if schema.forward]
    if not runnable or graph.format != "onnx":
        return []
    from inspector.formats.onnx.model import ops_used
    from inspector.schemas import onnx_bridge

    used = {(domain, op) for domain, op, _ in ops_used(graph.native, graph.nodes)}
    return [onnx_bridge.reference_op(schema) for schema in runnable if (schema.domain, schema.op) in used]


def _ports(op: str, given: Ports) -> tuple[Port, ...]:
    names = given.replace(",", " ").split() if isinstance(given, str) else list(given)
    ports = tuple(Port.parse(name, given[name] if isinstance(given, Mapping) else "") for name in names)
    if early := [port.name for port in ports[:-1] if port.repeatable]:
        raise InputError(f"{op}: only the last input or output can be repeatable, and {early[0]!r} is not the last.")
    return ports


def _attribute(op: str, name: str, given: Any) -> Attribute:
    if isinstance(given, Attribute):
        attribute = replace(given, name=name)
    elif isinstance(given, Enum):
        attribute = Attribute(name, "enum", given.name, choices=tuple(type(given).__members__))
    elif isinstance(given, type) and given in KINDS:
        attribute = Attribute(name, KINDS[given], required=True)
    elif getattr(given, "__origin__", None) is list and given.__args__[0] in KINDS:
        attribute = Attribute(name, KINDS[given.__args__[0]], is_list=True, required=True)
    elif isinstance(given, list | tuple) and given and isinstance(given[0], Attribute):
        attribute = replace(given[0], name=name, is_list=True, default=[item.default for item in given])
    else:
        attribute = Attribute.like(name, given)
    if attribute.kind in ("value", "block", "graph"):
        raise InputError(
            f"{op}: the attribute {name!r} cannot take a type from {given!r:.60}. Give a number, a bool, a string, "
            "an array, one_of(...) or a list of one of these."
        )
    if attribute.default is None:
        return attribute
    return replace(attribute, default=attribute.check(attribute.default, op))
