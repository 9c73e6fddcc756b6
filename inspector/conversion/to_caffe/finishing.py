"""What a whole net needs once every op has been converted."""

from dataclasses import replace

from inspector.formats import caffe
from inspector.graph import Graph, Node, Tensor

_OWN_THEIR_TOP = frozenset(
    {"BatchNorm", "Bias", "BN", "Convolution", "Deconvolution", "Eltwise", "InnerProduct", "Scale"}
)
"""Layers whose top is no view of another blob, is written anew on each run, and is not needed for their gradient."""


def unread(graph: Graph) -> list[Tensor]:
    """What Caffe would take for outputs, though the source does not."""
    names = (*graph.inputs, *(name for node in graph.nodes for name in node.writes))
    outputs = set(graph.outputs)
    return [graph.tensors[name] for name in names if not graph.readers[name] and name not in outputs]


def silence(graph: Graph, tensors: list[Tensor], dialect: str) -> Node:
    name = "silence"
    while name in graph.by_name:
        name += "_"
    return caffe.make_node(name, "Silence", tensors, [], [], {}, dialect)[0]


def in_place(graph: Graph) -> dict[str, Tensor]:
    """The graph's tensors, labelled so that each ReLU, and each Scale after a BatchNorm, overwrites its bottom."""
    tensors, outputs = dict(graph.tensors), set(graph.outputs)
    for node in graph.nodes:
        if node.op not in ("ReLU", "Scale") or len(node.inputs) != 1 or node.attrs.get("negative_slope", 0) < 0:
            continue
        (bottom,), (top,) = node.inputs, node.outputs
        producer = graph.producers.get(bottom)
        is_private = len(graph.readers[bottom]) == 1 and outputs.isdisjoint((bottom, top))
        if producer and is_private and producer.op in (_OWN_THEIR_TOP if node.op == "ReLU" else {"BatchNorm"}):
            tensors[top] = replace(tensors[top], label=tensors[bottom].file_name)
    return tensors
