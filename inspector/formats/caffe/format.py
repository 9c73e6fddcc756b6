"""Caffe as a Format."""

from inspector.formats import caffe
from inspector.formats.caffe import editing
from inspector.formats.caffe.traits import TRAITS
from inspector.graph import Format, Graph, Node


class CaffeFormat(Format):
    name, title, suffixes = "caffe", "Caffe", (".prototxt", ".caffemodel")
    traits = TRAITS
    unknown_op_advice = "To be compared, it also needs a forward pass: see inspector.formats.caffe.declare_layer."
    only_float32 = reshapes_to_inputs = True
    runtimes = ("numpy",)
    strict_runtimes = ("caffe",)
    usual_source = "onnx"

    read = staticmethod(caffe.read)
    write = staticmethod(caffe.write)
    with_shapes = staticmethod(caffe.with_shapes)
    with_given_shapes = staticmethod(caffe.with_given_shapes)
    with_attribute = staticmethod(editing.with_attribute)
    with_weights = staticmethod(editing.with_weights)
    with_input_renamed = staticmethod(editing.with_input_renamed)
    node_text = staticmethod(caffe.node_text)

    def synced(self, graph: Graph) -> tuple[Node, ...]:
        return editing.synced(graph.nodes, graph.native)

    def dump_name(self, graph: Graph, node: Node, tensor: str) -> str:
        """The layer's name, since layers reuse blobs."""
        if len(node.writes) == 1:
            return node.name
        return f"{node.name}/{tensor}" if tensor in graph.by_name else tensor
