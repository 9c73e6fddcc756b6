"""A node in ONNX's text syntax, without bulk weights."""

import json
import re
import textwrap
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, helper

from inspector.formats.onnx.attrs import Attributes
from inspector.formats.onnx.body import Body, attributes_of
from inspector.formats.onnx.storage import Storage
from inspector.formats.onnx.values import code_of
from inspector.graph import Graph, Node, Tensor

_MOST_VALUES = 16
_MOST_NODES = 40
_WIDTH = 80


def node_text(graph: Graph, node: Node) -> str:
    """Long lists, tensors and bodies end in an ellipsis."""
    return _node(node, graph.native.storage)


def _node(node: Node, storage: Storage) -> str:
    attrs = attributes_of(node, storage)
    settings = [f"{name} = {_attribute(attrs, name)}" for name in attrs]
    inside = ", ".join(settings)
    if len(inside) > _WIDTH or "\n" in inside:
        inside = "\n" + textwrap.indent(",\n".join(settings), "  ") + "\n"
    op = f"{node.domain}.{node.op}" if node.domain else node.op
    head = f"[{_name(node.name)}] {', '.join(map(_name, node.outputs))} = {op}"
    return f"{head} {f'<{inside}> ' * bool(settings)}({', '.join(map(_name, node.inputs))})"


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def _attribute(attrs: Attributes, name: str) -> str:
    return _body(attrs.bodies[name], attrs.storage) if name in attrs.bodies else _value(attrs.lazy(name))


def _body(body: Body, storage: Storage) -> str:
    lines = [_node(node, storage) for node in body.nodes[:_MOST_NODES]] + ["..."] * (len(body.nodes) > _MOST_NODES)
    inputs, outputs = ", ".join(_name(tensor.name) for tensor in body.inputs), ", ".join(map(_name, body.outputs))
    inside = textwrap.indent("\n".join(lines), "  ")
    return f"{_name(str(body.proto.name))} ({inputs}) => ({outputs}) {{\n{inside}\n}}"


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = Tensor.of(value)
    if isinstance(value, Tensor):
        kind = "undefined" if value.dtype is None else TensorProto.DataType.Name(code_of(value.dtype)).lower()
        is_shown = value.dtype is not None and value.size <= _MOST_VALUES
        values = ", ".join(map(_value, value.read().flat)) if is_shown else "..."
        return f"{kind}{list(value.dims) or ''} {{{values}}}"
    if isinstance(value, list):
        return f"[{', '.join([*map(_value, value[: 4 * _MOST_VALUES]), *['...'] * (len(value) > 4 * _MOST_VALUES)])}]"
    if isinstance(value, str):
        return json.dumps(value.encode(errors="replace").decode(), ensure_ascii=False)
    if isinstance(value, GraphProto):
        return f"{_name(str(value.name))} {{...}}"
    if isinstance(value, TypeProto):
        return helper.printable_type(value)
    return str(np.float32(value)) if type(value) is float else str(value)
