"""Schemas of Caffe's layers, read from the layer classes."""

from inspector.graph import Graph, Node
from inspector.schemas.schema import Schema


def names() -> list[str]:
    return []


def find(op: str, dialect: str | None) -> Schema | None:
    return None


def of(graph: Graph, node: Node) -> Schema | None:
    return None
