"""Caffe models: a prototxt and its caffemodel to a Graph and back, and the layers of BVLC Caffe and its forks.

A node's `native` is its decoded layer, one of the dataclasses in `layers`. `BUILTIN` lists them by type.
"""

from inspector.formats.caffe.building import make_graph, make_layer, make_node
from inspector.formats.caffe.dialects import dialect_named, every_dialect
from inspector.formats.caffe.layers import BUILTIN, LayerError
from inspector.formats.caffe.layers.custom import DECLARED, declare_layer, forget_layer
from inspector.formats.caffe.reading import parse, read
from inspector.formats.caffe.shapes import with_given_shapes, with_shapes
from inspector.formats.caffe.writing import node_text, write

__all__ = [
    "BUILTIN",
    "DECLARED",
    "LayerError",
    "declare_layer",
    "dialect_named",
    "every_dialect",
    "forget_layer",
    "make_graph",
    "make_layer",
    "make_node",
    "node_text",
    "parse",
    "read",
    "with_given_shapes",
    "with_shapes",
    "write",
]
