"""What was added, removed and changed between two models. Nothing is run."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from inspector.base.text import count, html_summary, printable, shape_text
from inspector.comparison.align.by_ops import OpMatcher, by_name_or_order
from inspector.comparison.diagnose.edits import Differ
from inspector.graph import Graph, Missing

_SHOWN = 40


@dataclass(frozen=True, slots=True)
class Change:
    kind: Literal["added", "removed", "changed"]
    a: str | None
    """The name of the op, or of the input or output, in the first model."""
    b: str | None
    op: str
    details: tuple[str, ...] = ()

    @property
    def is_of_op(self) -> bool:
        return self.op not in ("input", "output", "file")

    def __str__(self) -> str:
        names = " → ".join(dict.fromkeys(filter(None, (self.a, self.b))))
        return f"{names} ({self.op}){': ' * bool(self.details)}{' '.join(self.details)}"


@dataclass(frozen=True, repr=False)
class Diff:
    titles: tuple[str, str]
    changes: tuple[Change, ...]
    unchanged: int
    """The number of ops that are the same, whatever their names."""
    a: Graph = field(compare=False)
    b: Graph = field(compare=False)
    twins: Mapping[str, str] = field(compare=False)
    """For each op of `a` that `b` has too, changed or not, its name there."""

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
    differ = Differ(a, b, everything=True)
    matcher = OpMatcher(a, b, by_name_or_order(a.inputs, b.inputs), math.inf)
    changes, unchanged = [*_port_changes(differ, matcher), *_weightless(a, b)], 0
    for ours, theirs, clues in differ.edits(matcher):
        if ours and theirs and clues:
            changes.append(Change("changed", ours.name, theirs.name, ours.op, tuple(clue.text for clue in clues)))
        elif ours and theirs:
            unchanged += 1
        elif ours:
            changes.append(Change("removed", ours.name, None, ours.op))
        elif theirs:
            changes.append(Change("added", None, theirs.name, theirs.op))
    twins = {ours.name: theirs.name for theirs, ours in matcher.twins.items()}
    return Diff((a.title, b.title), tuple(changes), unchanged, a, b, twins)


def _port_changes(differ: Differ, matcher: OpMatcher) -> Iterator[Change]:
    a, b = differ.a, differ.b
    for kind, ours, theirs in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
        partners = by_name_or_order(ours, theirs)
        paired = set(partners.values())
        kept_a, kept_b = [x for x in ours if x in paired], [y for y in theirs if y in partners]
        for expected, y in zip(kept_a, kept_b, strict=False):
            x = partners[y]
            forms = [f"{t.dtype} {shape_text(t.shape)}" for t in (a.tensors[x], b.tensors[y])]
            details = [f"It is {forms[0]} in A and {forms[1]} in B."] * (forms[0] != forms[1])
            if x != expected and a.format == b.format:
                details.append(f"It is at position {ours.index(x)} in A and {theirs.index(y)} in B.")
            if kind == "output":
                details += [clue.text for clue in differ.of_outputs(matcher, x, y)]
            if details:
                yield Change("changed", x, y, kind, tuple(details))
        yield from (Change("removed", name, None, kind) for name in ours if name not in paired)
        yield from (Change("added", None, name, kind) for name in theirs if name not in partners)


def _weightless(a: Graph, b: Graph) -> Iterator[Change]:
    in_a, in_b = (any(isinstance(tensor.data, Missing) for tensor in graph.weights) for graph in (a, b))
    if in_a != in_b:
        text = f"{'A' if in_a else 'B'} lacks their values, so only their shapes were compared."
        yield Change("changed", "weights", "weights", "file", (text,))
