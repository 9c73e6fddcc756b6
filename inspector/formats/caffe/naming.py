"""From tensors back to blobs: which tops are written in place, and what each blob is called."""

from collections import Counter

from inspector.formats.caffe.wiring import names_beside
from inspector.graph import Graph


def blob_names(graph: Graph) -> dict[str, str]:
    """The blob of each input and top. A top that is labelled like its bottom shares its blob, where that is safe."""
    ports = {*graph.inputs, *graph.outputs}
    first = _chains(graph)
    named = {start: name for name, start in first.items() if name in ports}
    names = names_beside(ports)
    # Going backwards, a chain's last value offers its name, and later chains get a label that several want.
    for name, start in reversed(first.items()):
        if start not in named:
            label = graph.tensors[name].file_name
            named[start] = names.fresh(name if label in names else label)
    return {name: named[start] for name, start in first.items()}


def _chains(graph: Graph) -> dict[str, str]:
    """For each input and top, the first tensor of the run of in-place layers that it is in."""
    inputs, outputs = set(graph.inputs), set(graph.outputs)
    reads = Counter(name for node in graph.nodes for name in node.inputs)
    first = {name: name for name in graph.inputs}
    # Tensors whose memory nothing but their one reader will look at again.
    private = {name for name in inputs if reads[name] == 1 and name not in outputs}
    for node in graph.nodes:
        first |= {name: name for name in node.outputs}
        if not node.inputs or not node.outputs:
            continue  # Caffe fills such a top only once, or lends it the layer's weights.
        bottom, top = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
        wanted = top.file_name == bottom.file_name and top.shape == bottom.shape
        two_ports = first[bottom.name] in inputs and top.name in outputs
        if wanted and node.native.works_in_place and bottom.name in private and not two_ports:
            first[top.name] = first[bottom.name]
        if not node.native.shares_memory or (bottom.name in private and len(node.outputs) == 1):
            private.update(name for name in node.outputs if reads[name] == 1 and name not in outputs)
    return first
