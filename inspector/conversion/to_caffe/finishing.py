"""What a whole net needs once every op has been converted."""

from dataclasses import replace
from typing import TYPE_CHECKING

from inspector.base.names import Names
from inspector.formats import caffe
from inspector.graph import Graph, Tensor

if TYPE_CHECKING:
    from inspector.conversion.to_caffe.target import CaffeTarget

_OWN_THEIR_TOP = frozenset(
    {"BatchNorm", "Bias", "BN", "Convolution", "Deconvolution", "Eltwise", "InnerProduct", "Scale"}
)
"""Layers whose top is no view of another blob, is written anew on each run, and is not needed for their gradient."""


def finished(graph: Graph, target: "CaffeTarget") -> Graph:
    """The net, with a Silence for the blobs that Caffe would take for outputs though the source does not."""
    nodes, notes = graph.nodes, []
    tops = () if target.outputs_are_layers else (name for node in nodes for name in node.writes)
    outputs = set(graph.outputs)
    unread = [graph.tensors[name] for name in (*graph.inputs, *tops) if not graph.readers[name] and name not in outputs]
    if unread and target.has("Silence"):
        name = Names(graph.by_name).fresh("silence")
        silence, _ = caffe.make_node(name, "Silence", unread, [], dialect=target.dialect)
        # Where results are asked for by layer, the last layer is the default one. So it is for Rockchip's importer.
        place = 0 if target.outputs_are_layers else len(nodes)
        if target.keeps_batch and nodes and set(nodes[-1].writes).isdisjoint(silence.inputs):
            place -= 1
        nodes = (*nodes[:place], silence, *nodes[place:])
    elif unread:
        names = ", ".join(repr(tensor.name) for tensor in unread[:5])
        notes.append(f"{target.name} has no Silence layer, so it may list as outputs what nothing reads: {names}.")
    net = caffe.make_graph(graph.name, nodes, _in_place(graph), graph.inputs, graph.outputs, target.dialect)
    return replace(net, notes=(*net.notes, *notes))


def _in_place(graph: Graph) -> dict[str, Tensor]:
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
