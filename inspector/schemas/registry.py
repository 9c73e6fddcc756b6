"""The one place to ask what an op takes. A format's schemas are imported when they are first asked for."""

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.graph import Graph, Node
from inspector.schemas.schema import Schema

DECLARED: dict[tuple[str, str], Schema] = {}
"""Users' own ops, by namespace and name."""


def find(op: str, namespace: str = "onnx", opset: int | None = None, dialect: str | None = None) -> Schema | None:
    """The schema of an op, or None. `opset` is for ONNX and defaults to the newest; `dialect` is for Caffe."""
    if declared := DECLARED.get((namespace, op)):
        return declared
    if namespace == "caffe":
        from inspector.schemas import caffe_layers

        return caffe_layers.find(op, dialect)
    from inspector.schemas import onnx_ops

    return onnx_ops.find(op, _domain(namespace), opset)


def get(op: str, namespace: str = "onnx", opset: int | None = None, dialect: str | None = None) -> Schema:
    """As `find`, but an unknown op is an InputError that suggests the nearest.

    >>> get("LeakyRelu").signature
    'LeakyRelu(X, alpha=0.01) → Y'
    """
    if schema := find(op, namespace, opset, dialect):
        return schema
    if opset is not None and find(op, namespace):
        raise InputError(f"{op} is newer than opset {opset}. Ask for a later opset.")
    known = namespaces()
    if namespace not in known:
        raise InputError(f"There is no namespace {namespace!r}.{suggestion(namespace, known)}")
    homes = [repr(other) for other in known if op in names(other)]
    hint = f" It is in the namespace {' and '.join(homes)}." if homes else ""
    raise InputError(f"There is no op {op!r} in {namespace!r}.{suggestion(op, names(namespace))}{hint}")


def of(graph: Graph, node: Node) -> Schema | None:
    """The schema of a node, at its model's opset or in its dialect."""
    if declared := DECLARED.get((node.domain or graph.format, node.op)):
        return declared
    if graph.format == "caffe":
        from inspector.schemas import caffe_layers

        return caffe_layers.of(node)
    if graph.format != "onnx":
        return None
    from inspector.formats.onnx import opset

    return find(node.op, node.domain or "onnx", opset(graph, node.domain) or None)


def names(namespace: str = "onnx") -> list[str]:
    """The ops of a namespace, in alphabetical order."""
    own = [op for home, op in DECLARED if home == namespace]
    if namespace == "caffe":
        from inspector.schemas import caffe_layers

        return sorted({*own, *caffe_layers.names()})
    from inspector.schemas import onnx_ops

    return sorted({*own, *onnx_ops.names(_domain(namespace))})


def namespaces() -> list[str]:
    from inspector.schemas import onnx_ops

    others = sorted(filter(None, onnx_ops.domains()))
    return list(dict.fromkeys(["onnx", "caffe", *(home for home, _ in DECLARED), *others]))


def _domain(namespace: str) -> str:
    return "" if namespace in ("onnx", "ai.onnx") else namespace
