"""Files to Graph and back. These functions hand a graph to its Format, which is imported on first use."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from inspector.formats.loading import Shapes, load, parse_shapes
from inspector.graph import FORMATS, Format, Graph, Node
from inspector.graph.format import InputShapes

__all__ = ["Format", "add_format", "bodies", "load", "node_text", "with_given_shapes", "with_shapes", "write"]

FORMATS.add_lazily(
    {"onnx": "inspector.formats.onnx.format:OnnxFormat", "caffe": "inspector.formats.caffe.format:CaffeFormat"}
)


def add_format(format: Format) -> Format:
    """Make a format known, so that `load`, the commands and the views open the files that have its suffixes."""
    return FORMATS.add(format)


def write(graph: Graph, path: Path) -> None:
    """Write the graph's files straight to `path`. `inspector.save` does it so that a failure leaves no trace."""
    FORMATS[graph.format].write(graph, path)


def with_shapes(graph: Graph, shapes: InputShapes) -> Graph:
    """The same model, with every shape inferred again for these input shapes."""
    return replace(FORMATS[graph.format].with_shapes(graph, shapes), basis=None)


def with_given_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """What `load(shapes=...)` does, for a model that is open: the shapes may be text, and count as the user's own."""
    graph, sizes = graph.refreshed, parse_shapes(shapes)
    return replace(FORMATS[graph.format].with_given_shapes(graph, sizes), given=graph.given.union(sizes), basis=None)


def bodies(graph: Graph, node: Node) -> Mapping[str, Graph]:
    """The subgraphs of an op, by name."""
    return FORMATS[graph.format].bodies(graph, node)


def node_text(graph: Graph, node: Node) -> str:
    """The op as its format writes it, without bulk weights."""
    return FORMATS[graph.format].node_text(graph, node)
