"""Where to cut a model so that some of its ops are left outside."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from inspector.base.errors import InputError
from inspector.base.text import count, printable
from inspector.graph import Graph, Node
from inspector.graph.traversal import ancestors


@dataclass(frozen=True, slots=True)
class Cut:
    """The arguments of `Graph.cut`. An empty side stands for the model's own inputs or outputs."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    kept: int
    """How many ops the part has."""

    def __str__(self) -> str:
        sides = (("--start", self.inputs), ("--end", self.outputs))
        flags = " ".join(f"{flag} {shlex.quote(name)}" for flag, names in sides for name in names)
        return printable(f"To leave the blockers outside and keep {count(self.kept, 'op')}, cut the model: {flags}")


def cut_without(graph: Graph, unwanted: Collection[Node], never_outputs: Collection[str] = ()) -> Cut | None:
    """The largest part that ends before these ops, starts after them, or lies in the widest gap between them.

    It ends earlier where it would end at one of the tensors `never_outputs`.
    """
    places = sorted(graph.order[node.name] for node in unwanted)
    gaps = [(later - earlier, at + 1) for at, (earlier, later) in enumerate(pairwise(places))]
    nodes = [graph.nodes[place] for place in places]
    splits = dict.fromkeys((0, max(gaps, default=(0, 0))[1], len(nodes)) if nodes else ())
    cuts = (_between(graph, set(nodes[:split]), set(nodes[split:]), never_outputs) for split in splits)
    return max(filter(None, cuts), key=lambda cut: cut.kept, default=None)


def _between(graph: Graph, before: set[Node], after: set[Node], never_outputs: Collection[str]) -> Cut | None:
    """The part that follows the ops `before`, and leads up to the ops `after`."""
    unwanted = before | after
    _leave_out(graph, after, before, never_outputs)
    computed = (name for node in graph.nodes if node not in after and node not in before for name in node.writes)
    ends = [name for name in computed if name in graph.outputs or not after.isdisjoint(graph.readers[name])]
    ends = [name for name in ends if not graph.tensors[name].is_constant]
    if not ends:
        return None
    stops = dict.fromkeys(name for node in graph.nodes if node in before for name in node.writes)
    needed = {name for node in ancestors(graph.nodes, ends, stops) for name in node.reads}
    cut = tuple(name for name in stops if name in needed), () if set(ends) == set(graph.outputs) else tuple(ends)
    try:
        part = graph.cut(*cut)
    except InputError:
        return None
    return Cut(*cut, len(part.nodes)) if unwanted.isdisjoint(part.nodes) else None


def _leave_out(graph: Graph, after: set[Node], before: set[Node], never_outputs: Collection[str]) -> None:
    """Add to `after` the ops that follow them, and those whose results would be ends that cannot be outputs."""
    pending = list(after)
    while pending:
        node = pending.pop()
        readers = {reader for name in node.writes for reader in graph.readers[name]}
        producers = {graph.producers[name] for name in node.reads if name in never_outputs} - before
        pending += (found := (readers | producers) - after)
        after |= found
