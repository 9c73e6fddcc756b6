"""Pairs of tensors that the user gives, and those that have one name and one wiring in both models."""

from collections.abc import Mapping

from inspector.base.errors import InputError
from inspector.base.text import count, suggestion
from inspector.comparison.align.topology import Topology
from inspector.graph import Graph


def given_pairs(a: Graph, b: Graph, pairs: Mapping[str, str] | None) -> dict[str, str]:
    """For tensors of `b`, those of `a` that the user pairs them with. `pairs` maps A's tensor or op names to B's."""
    if pairs is None:
        return {}
    if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for pair in pairs.items() for name in pair):
        raise InputError("Give pairs as a mapping of A's tensor or op names to B's, such as {'conv1': 'Conv_0'}.")
    given: dict[str, str] = {}
    ours, theirs = Topology(a), Topology(b)
    for name_a, name_b in pairs.items():
        place = f"The pair {name_a!r} = {name_b!r}"
        xs, ys = _tensors(ours, name_a, f"{place}: A"), _tensors(theirs, name_b, f"{place}: B")
        if len(xs) != len(ys):
            raise InputError(f"{place}: A's has {count(len(xs), 'result')} and B's has {len(ys)}. Name the tensors.")
        for x, y in zip(xs, ys, strict=True):
            if (x in a.inputs) != (y in b.inputs):
                raise InputError(f"{place}: an input pairs only with an input.")
            if given.setdefault(y, x) != x:
                raise InputError(f"{place}: B's {y!r} is already paired with A's {given[y]!r}.")
    return given


def _tensors(topology: Topology, name: str, side: str) -> list[str]:
    """The tensor of this name, or else the results of the op."""
    graph = topology.graph
    if name not in graph.tensors and name not in graph.by_name:
        hint = suggestion(name, [*graph.tensors, *graph.by_name])
        raise InputError(f"{side} ({graph.title}) has no tensor or op named {name!r}.{hint}")
    names = [name] if name in graph.tensors else graph.by_name[name].writes
    if not (signals := [name for name in names if name in topology.signals]):
        raise InputError(f"{side}'s is a constant or a shape, or leads to no output. Pair the ops that read it.")
    return signals
