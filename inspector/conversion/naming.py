"""Giving what a step emitted its final names."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from inspector.base.names import Names
from inspector.conversion.builder import Draft, is_scratch
from inspector.graph import Graph, Node, Tensor


def rewired(node: Node, names: Mapping[str, str]) -> Node:
    """The node with its tensors renamed."""
    groups = (node.inputs, node.outputs, node.weights, node.captures)
    inputs, outputs, weights, captures = (tuple([names.get(name, name) for name in group]) for group in groups)
    return replace(node, inputs=inputs, outputs=outputs, weights=weights, captures=captures)


class Namer:
    """A name of the source is only ever given to the node or the tensor that replaces it."""

    def __init__(self, *sources: Graph, reserved: Collection[str] = ()) -> None:
        """A `reserved` name goes only to the node that writes the tensor of that name."""
        self._reserved = reserved
        self._nodes = Names([*reserved, *(node.name for graph in sources for node in graph.nodes)])
        self._tensors = Names(name for graph in sources for name in graph.tensors)

    def rename(
        self, draft: Draft, stem: str, results: Mapping[str, str], main: str | None
    ) -> tuple[list[Node], dict[str, Tensor]]:
        """The draft's nodes renamed, and its tensors renamed, by their scratch names.

        `results` maps scratch names to the source tensors that they replace. The node `main` is named `stem`, the
        others after it and their type, and the remaining tensors after the node that writes or holds them.
        """
        drafted = {tensor.name: tensor for tensor in draft.tensors}
        names, wanted, nodes = dict(results), dict(draft.names), []
        for node in draft.nodes:
            if own := [results[written] for written in node.writes if results.get(written) in self._reserved]:
                name = own[0]
            elif node.name == main and node.name not in wanted and stem not in self._reserved:
                name = stem
            else:
                name = self._nodes.fresh(wanted.get(node.name, f"{stem}/{node.op.lower()}"))
            for index, read in enumerate(node.reads):
                if is_scratch(read) and read not in names:
                    names[read] = self._tensors.fresh(f"{name}.{drafted[read].label or index}")
            for written in node.writes:
                if written not in names:
                    names[written] = self._tensors.fresh(name)
            nodes.append(replace(rewired(node, names), name=name))
        tensors = {
            old: replace(t, name=names.get(old, old), label="" if t.is_constant else names.get(t.label, t.label))
            for old, t in drafted.items()
            if old in names or not is_scratch(old)
        }
        return nodes, tensors
