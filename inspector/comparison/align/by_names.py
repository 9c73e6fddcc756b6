"""Pairs of tensors that the user gives, and those that have one name and one wiring in both models."""

from collections.abc import Mapping

from inspector.base.errors import InputError
from inspector.base.text import count, suggestion
from inspector.comparison.align.topology import Topology
from inspector.graph import Graph


def named_pairs(a: Topology, b: Topology, inputs: Mapping[str, str]) -> dict[str, str]:
    """For tensors of `b`, those of `a` that have their name, or come from an op of their op's name and type.

    Tools reuse names, as when a Conv keeps its own after a BatchNorm is folded into it. So a name counts only where the
    wiring agrees: both tensors follow the same named tensor, and an op of the same family reads each.
    """
    found = {name: name for node in b.nodes for name in b.writes(node) if name in a.signals and a.place(name) >= 0}
    for node in b.nodes:
        if node.file_name and (twin := a.graph.by_name.get(node.name)) and twin.op == node.op:
            results = zip(a.writes(twin), b.writes(node), strict=False)
            found.update((y, x) for x, y in results if x not in b.signals and y not in a.signals)
    before_a = _latest_named(a, {name: name for name in (*inputs.values(), *found.values())}, a)
    before_b = _latest_named(b, {**inputs, **found}, a)
    return {y: x for y, x in found.items() if before_a[x] == before_b[y] and _are_read_alike(a, x, b, y)}


def _latest_named(topology: Topology, named: Mapping[str, str], a: Topology) -> dict[str, str]:
    """For each tensor, the last of the named tensors from which it is computed, under its name in `a`."""
    latest: dict[str, str] = {}
    for node in topology.nodes:
        sources = (named.get(name) or latest.get(name, "") for name in topology.reads(node))
        latest.update(dict.fromkeys(node.writes, max(sources, key=lambda name: (a.place(name), name), default="")))
    return latest


def _are_read_alike(a: Topology, x: str, b: Topology, y: str) -> bool:
    def kinds(topology: Topology, name: str) -> set[tuple[str, bool]]:
        """An Add of a bias and an Add of two branches are different kinds."""
        readers = topology.next_ops(name, lambda node: node.traits.rearranges or node.traits.quantizing)
        return {(node.traits.family, len(topology.reads(node)) < len(node.reads)) for node in readers}

    ours, theirs = kinds(a, x), kinds(b, y)
    return ours == theirs or not ours.isdisjoint(theirs)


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
