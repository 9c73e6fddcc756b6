"""Schemas of Caffe's layers, read from the layer classes."""

import dataclasses
import inspect
import types
import typing
from functools import cache
from typing import Any

from inspector.formats.caffe.layers import BUILTIN, Layer
from inspector.formats.caffe.layers.custom import DECLARED, Custom
from inspector.graph import Node
from inspector.schemas.schema import KINDS, Attribute, Port, Schema


def names() -> list[str]:
    return [*BUILTIN, *DECLARED]


def find(op: str, dialect: str | None) -> Schema | None:
    """The type's meaning in that dialect, or else its most widely used one."""
    if op in DECLARED:
        return dataclasses.replace(_read(op, Custom), doc=DECLARED[op].doc, is_open=True)
    meanings: list[Any] = BUILTIN.get(op, [])
    return _read(op, next((m for m in meanings if dialect in m.dialects), meanings[0])) if meanings else None


def of(node: Node) -> Schema | None:
    layer = node.native
    if isinstance(layer, Custom):
        return find(layer.key, None) if layer.key in DECLARED else None
    if not isinstance(layer, Layer):
        return find(node.op, None)
    schema = _read(node.op, node.native.__class__)
    # Which blobs a layer has depends on its settings: with two bottoms, a Scale's first blob is its bias.
    blobs = None if node.problems else layer.fillers()
    return dataclasses.replace(schema, weights=tuple(map(Port, blobs))) if blobs else schema


@cache
def _read(op: str, layer: type[Layer]) -> Schema:
    hints = typing.get_type_hints(layer)
    attributes = [_attribute(field, hints[name]) for name, field in layer.settings().items()]
    return Schema(
        op=op,
        namespace="caffe",
        doc=inspect.getdoc(layer) or "",
        inputs=tuple(map(Port.parse, layer.bottoms)),
        outputs=tuple(map(Port.parse, layer.tops)),
        weights=tuple(map(Port.parse, layer.blobs)),
        attributes={attribute.name: attribute for attribute in attributes},
        dialects=layer.dialects,
    )


def _attribute(field: dataclasses.Field[Any], hint: Any) -> Attribute:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        hint = typing.get_args(hint)[0]
    if is_list := typing.get_origin(hint) is tuple:
        hint = typing.get_args(hint)[0]
    choices = typing.get_args(hint) if typing.get_origin(hint) is typing.Literal else ()
    kind = "enum" if choices else "block" if dataclasses.is_dataclass(hint) else KINDS.get(hint, "value")
    default: Any = field.default
    if dataclasses.is_dataclass(default) and not isinstance(default, type):
        default = dataclasses.asdict(default)
    if is_list:
        default = list(default) or None
    name = field.name.rstrip("_")  # `lambda` is a keyword in Python.
    return Attribute(name, kind, default, field.metadata["doc"], is_list=is_list, choices=choices)
