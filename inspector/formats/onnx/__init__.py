"""ONNX files to Graph and back, with the shapes and constants of every tensor."""

from inspector.formats.onnx.body import make_node
from inspector.formats.onnx.expansion import bodies, expand, is_expandable
from inspector.formats.onnx.model import attributes, make_graph, opset
from inspector.formats.onnx.reader import infer, read, with_shapes
from inspector.formats.onnx.text import node_text
from inspector.formats.onnx.writer import to_proto, write

__all__ = [
    "attributes",
    "bodies",
    "expand",
    "infer",
    "is_expandable",
    "make_graph",
    "make_node",
    "node_text",
    "opset",
    "read",
    "to_proto",
    "with_shapes",
    "write",
]
