"""Files to Graph and back. These functions hand a graph to the package of its format, imported on first use."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from inspector.formats.loading import Shapes, load, parse_shapes
from inspector.graph import Graph, Node

__all__ = ["bodies", "load", "node_text", "with_given_shapes", "with_shapes", "write"]


def _package(graph: Graph) -> ModuleType:
    return importlib.import_module(f"inspector.formats.{graph.format}")


def write(graph: Graph, path: Path) -> None:
    """Write the graph's files straight to `path`. `inspector.save` does it so that a failure leaves no trace."""
    _package(graph).write(graph, path)


def with_shapes(graph: Graph, shapes: Mapping[str, Sequence[int | str]]) -> Graph:
    """The same model, with every shape worked out again for these input shapes."""
    return _package(graph).with_shapes(graph, shapes)


def with_given_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """What `load(shapes=...)` does, for a model that is open: the shapes may be text, and count as the user's own."""
    sizes = parse_shapes(shapes)
    reshape = _package(graph).with_given_shapes if graph.format == "caffe" else with_shapes
    return replace(reshape(graph, sizes), given=graph.given.union(sizes))


def bodies(graph: Graph, node: Node) -> Mapping[str, Graph]:
    """The graphs inside the op, by name. Caffe's layers have none."""
    return _package(graph).bodies(graph, node) if graph.format == "onnx" else {}


def node_text(graph: Graph, node: Node) -> str:
    """The op as its format writes it, without bulk weights."""
    return _package(graph).node_text(graph, node)
