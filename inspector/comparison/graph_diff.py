"""What was added, removed and changed between two models. Nothing is run."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Literal

from inspector.base.text import count, html_summary, printable, shape_text
from inspector.comparison.align.topology import Topology
from inspector.comparison.diagnose.parameters import attribute_clues, op_clue, weight_clues
from inspector.graph import Graph, Node

_REACH = 24
_SHOWN = 40


@dataclass(frozen=True, slots=True)
class Change:
    kind: Literal["added", "removed", "changed"]
    a: str | None
    """The name of the op, or of the input or output, in the first model."""
    b: str | None
    op: str
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        names = " → ".join(dict.fromkeys(filter(None, (self.a, self.b))))
        return f"{names} ({self.op}){': ' * bool(self.details)}{' '.join(self.details)}"


@dataclass(frozen=True, repr=False)
class Diff:
    titles: tuple[str, str]
    changes: tuple[Change, ...]
    unchanged: int
    """The number of ops that are the same, whatever their names."""

    @property
    def ok(self) -> bool:
        return not self.changes

    def _headline(self) -> str:
        kinds = [change.kind for change in self.changes]
        tally = [f"{kinds.count(kind):,} {kind}" for kind in ("added", "removed", "changed") if kind in kinds]
        return f"{self.titles[0]} to {self.titles[1]}: {', '.join([*tally, count(self.unchanged, 'op')])} the same"

    def summary(self) -> str:
        return printable("\n".join([self._headline(), *(f"{c.kind.capitalize()}: {c}" for c in self.changes)]))

    def to_dict(self) -> dict[str, Any]:
        changes = [asdict(change) | {"details": list(change.details)} for change in self.changes]
        return {"ok": self.ok, "changes": changes, "unchanged": self.unchanged}

    def __repr__(self) -> str:
        return f"<Diff of {self._headline()}>"

    def _repr_html_(self) -> str:
        rows = [(change.kind.capitalize(), str(change)) for change in self.changes[:_SHOWN]]
        more = [("And", f"{len(self.changes) - _SHOWN:,} more")] * (len(self.changes) > _SHOWN)
        return html_summary(self._headline(), rows + more)


def diff(a: Graph, b: Graph) -> Diff:
    """Ops pair by name, or else by kind and place, so renaming is no change. Across formats, only ops are compared."""
    matcher = _Matcher(a, b)
    changes, unchanged = list(_port_changes(a, b)), 0
    for theirs in matcher.b.nodes:
        ours = matcher.twins.get(theirs)
        if ours is None:
            changes.append(Change("added", None, theirs.name, theirs.op))
        elif details := (*_details(a, ours, b, theirs), *matcher.rewired(ours, theirs)):
            changes.append(Change("changed", ours.name, theirs.name, ours.op, details))
        else:
            unchanged += 1
    changes += [Change("removed", node.name, None, node.op) for node in matcher.a.nodes if node not in matcher.taken]
    return Diff((a.title, b.title), tuple(changes), unchanged)


def _port_changes(a: Graph, b: Graph) -> Iterator[Change]:
    for kind, ours, theirs in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
        only_a, only_b = [n for n in ours if n not in theirs], [n for n in theirs if n not in ours]
        for x, y in (*((n, n) for n in ours if n in theirs), *zip(only_a, only_b, strict=False)):
            forms = [f"{t.dtype} {shape_text(t.shape)}" for t in (a.tensors[x], b.tensors[y])]
            if forms[0] != forms[1]:
                yield Change("changed", x, y, kind, (f"It is {forms[0]} in A and {forms[1]} in B.",))
        yield from (Change("removed", name, None, kind) for name in only_a[len(only_b) :])
        yield from (Change("added", None, name, kind) for name in only_b[len(only_a) :])


def _details(a: Graph, ours: Node, b: Graph, theirs: Node) -> Iterator[str]:
    if a.format != b.format:
        if ours.traits.family != theirs.traits.family:
            yield op_clue(ours, theirs).text
    elif (ours.domain, ours.op) != (theirs.domain, theirs.op):
        yield op_clue(ours, theirs).text
    else:
        clues = (*attribute_clues(a, ours, b, theirs, everything=True), *weight_clues(a, ours, b, theirs))
        yield from (clue.text for clue in clues)


class _Matcher:
    """Follows both models from their inputs. An op without a twin passes its place on to its readers."""

    def __init__(self, a: Graph, b: Graph) -> None:
        self.a, self.b = Topology(a, everything=True), Topology(b, everything=True)
        self.twins: dict[Node, Node] = {}
        self.taken: set[Node] = set()
        spare = (name for name in a.inputs if name not in b.inputs)
        self.places = {name: name if name in a.inputs else next(spare, "") for name in b.inputs}
        """For each tensor of b, the tensor of a that it is, or that it last came from."""
        named = {node: twin for node in self.b.nodes if (twin := a.by_name.get(node.name)) and self.a.writes(twin)}
        # Generated names such as node_12 mean nothing once ops have been added or dropped.
        if sum(node.traits.family == twin.traits.family for node, twin in named.items()) >= 0.9 * len(named):
            self.twins, self.taken = named, set(named.values())
        for node in self.b.nodes:
            self._follow(node, self.twins.get(node) or self._nearest(node))
        for node in self.b.nodes:
            if node not in self.twins and (twin := self._in_place_of(node)):
                self._follow(node, twin)

    def _sources(self, node: Node) -> list[str]:
        return [place for name in self.b.reads(node) if (place := self.places.get(name))]

    def _follow(self, node: Node, twin: Node | None) -> None:
        self.places.update(dict.fromkeys(node.writes, max(self._sources(node), key=self.a.place, default="")))
        if twin:
            self.twins[node] = twin
            self.taken.add(twin)
            self.places.update(zip(node.outputs, twin.outputs, strict=False))

    def _nearest(self, node: Node) -> Node | None:
        sources = self._sources(node)
        ahead = islice(self.a.ahead(sources, lambda n: n not in self.taken, heavy=node.traits.heavy), _REACH)
        kin = [other for other in ahead if other.traits.family == node.traits.family]
        if len(kin) < 2:
            return kin[0] if kin else None

        def unlikeness(other: Node) -> tuple[bool, int]:
            return self.a.reads(other) != sources, len(list(_details(self.a.graph, other, self.b.graph, node)))

        return min(kin, key=unlikeness)

    def _in_place_of(self, node: Node) -> Node | None:
        sources = self._sources(node)
        readers = self.a.readers(sources[0]) if sources else []
        return next((n for n in readers if n not in self.taken and self.a.reads(n) == sources), None)

    def rewired(self, ours: Node, theirs: Node) -> Iterator[str]:
        """Operands that come from other ops, apart from what an added or removed op accounts for."""
        for mine, other in zip(self.a.reads(ours), self.b.reads(theirs), strict=False):
            source_a, source_b = self.a.graph.producers.get(mine), self.b.graph.producers.get(other)
            is_kept = (source_a is None or source_a in self.taken) and (source_b is None or source_b in self.twins)
            if is_kept and self.places.get(other) != mine:
                yield f"It reads {mine!r} in A, and in B what A calls {self.places.get(other)!r}."
