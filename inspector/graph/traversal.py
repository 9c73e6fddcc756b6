"""Passes over ops in topological order. They need no networkx, which takes longer to import than they take to run."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any

from inspector.graph.node import Node


def ancestors(
    nodes: Sequence[Node], names: Iterable[str], stops: Container[str] = (), keep: Callable[[Node], Any] | None = None
) -> list[Node]:
    """Those of the nodes, in their order, that are needed to compute the tensors `names` from the tensors `stops`.

    A node for which `keep` is true counts as needed.
    """
    needed, found = set(names), []
    for node in reversed(nodes):
        if any(name in needed and name not in stops for name in node.writes) or (keep and keep(node)):
            found.append(node)
            needed.update(node.reads)
    return found[::-1]


def descendants(nodes: Iterable[Node], tensors: Iterable[str]) -> list[Node]:
    """Those of the nodes, which are in topological order, whose results depend on these tensors."""
    reached, found = set(tensors), []
    for node in nodes if reached else ():
        if not reached.isdisjoint(node.reads):
            reached.update(node.writes)
            found.append(node)
    return found


class ReadsLeft(Counter):
    """How often each value has still to be read, so that it can be freed after its last reader."""

    def release(self, reads: Iterable[Hashable], live: dict[Any, Any]) -> None:
        """Count these reads as done, and take out of `live` what nothing else will read."""
        for key in reads:
            self[key] -= 1
            if self[key] <= 0:
                live.pop(key, None)
