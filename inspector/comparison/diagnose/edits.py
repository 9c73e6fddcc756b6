"""How two graphs differ op by op, with no run. It goes into subgraphs and functions too."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from inspector.comparison.align.by_ops import OpMatcher, by_name_or_order
from inspector.comparison.diagnose.parameters import attribute_clues, op_clue, weight_clue, weight_clues
from inspector.comparison.findings import Clue
from inspector.graph import FORMATS, Graph, Node

Path = tuple[tuple[Node, str], ...]
"""The ops around a subgraph, outermost first, each with the name of its body."""


class Edit(NamedTuple):
    """An op on each side and how they differ. Where one side lacks the op, it has None."""

    a: Node | None
    b: Node | None
    clues: tuple[Clue, ...] = ()


class Differ:
    """Compares ops of `a` with ops of `b`."""

    def __init__(self, a: Graph, b: Graph, largest: float = math.inf, *, everything: bool = False) -> None:
        """No constant of more than `largest` bytes is read. With `everything`, settings for training count too."""
        self.a, self.b, self.largest, self.everything = a, b, largest, everything

    def edits(self, matcher: OpMatcher, path: Path = ()) -> Iterator[Edit]:
        """One for each op of `b`, changed or not, and then one for each op that only `a` has."""
        for theirs in matcher.b.nodes:
            if ours := matcher.twins.get(theirs):
                clues = (*self.of_ops(ours, theirs, matcher.places, path), *self._wiring(matcher, ours, theirs))
                yield Edit(ours, theirs, clues)
            else:
                yield Edit(None, theirs)
        yield from (Edit(node, None) for node in matcher.a.nodes if node not in matcher.taken)

    def of_ops(self, ours: Node, theirs: Node, partners: Mapping[str, str], path: Path = ()) -> Iterator[Clue]:
        """All that differs but the wiring. `partners` maps tensors of `b` to those of `a`, for what bodies capture."""
        a, b = self.a, self.b
        if a.format != b.format:
            if ours.traits.family != theirs.traits.family:
                yield op_clue(ours, theirs)
            return
        format = FORMATS[a.format]
        inner_a, inner_b = format.bodies(a, ours), format.bodies(b, theirs)
        if ours.op in inner_a and theirs.op in inner_b:  # A function's name is only a name.
            inner_b = {ours.op: inner_b[theirs.op]}
        elif (ours.domain, ours.op) != (theirs.domain, theirs.op):
            yield op_clue(ours, theirs)
            return
        elif (first := format.meaning(a, ours)) != (second := format.meaning(b, theirs)):
            text = f"{ours.op} means another thing in each model: in A {first}, and in B {second}."
            yield Clue("op", text, a=first, b=second)
        bodies = [name for name in inner_a if name in inner_b]
        yield from attribute_clues(a, ours, b, theirs, everything=self.everything, skip=bodies)
        yield from weight_clues(a, ours, b, theirs, self.largest, exactly=True)
        for noun, x, y in ("operands", ours.inputs, theirs.inputs), ("results", ours.outputs, theirs.outputs):
            size_a, size_b = sum(map(bool, x)), sum(map(bool, y))
            # A constant that only one side has is told of with the weights.
            if size_a != size_b and (noun == "results" or len(_computed(a, x)) != len(_computed(b, y))):
                yield Clue("wiring", f"The number of {noun} is {size_a} in A and {size_b} in B.", noun, size_a, size_b)
        for name in bodies:
            inner = Differ(inner_a[name], inner_b[name], self.largest, everything=self.everything)
            yield from inner._of_bodies(ours, theirs, partners, (*path, (ours, name)))

    def _wiring(self, matcher: OpMatcher, ours: Node, theirs: Node) -> Iterator[Clue]:
        mine, other = _computed(self.a, ours.inputs), _computed(self.b, theirs.inputs)
        for x, y in zip(mine.values(), other.values(), strict=False):
            if matcher.is_rewired(x, y):
                place = matcher.places.get(y)
                yield Clue("wiring", f"It reads {x!r} in A, and in B what A calls {place!r}.", a=x, b=place)
        is_comparable = self.a.format == self.b.format and len(mine) == len(other) and ours.op == theirs.op
        if is_comparable and list(mine) != list(other) and not ours.traits.commutative:
            yield Clue("wiring", "B has the operands in other positions.", a=list(mine), b=list(other))

    def of_outputs(self, matcher: OpMatcher, ours: str, theirs: str) -> Iterator[Clue]:
        x, y = self.a.tensors[ours], self.b.tensors[theirs]
        if x.is_constant and y.is_constant:
            if max(x.nbytes, y.nbytes) <= self.largest:
                yield from filter(None, [weight_clue(repr(ours), x.read(), y.read(), exactly=True)])
        elif x.is_constant or y.is_constant:
            yield Clue("wiring", f"It is a constant only in {'A' if x.is_constant else 'B'}.")
        elif matcher.is_rewired(ours, theirs):
            place = matcher.places.get(theirs)
            yield Clue("wiring", f"In B it is what A calls {place!r}.", a=ours, b=place)

    def _of_bodies(self, ours: Node, theirs: Node, partners: Mapping[str, str], path: Path) -> Iterator[Clue]:
        """A body's own inputs and its outputs pair by position. What it captures pairs as it does outside."""
        own_a = [name for name in self.a.inputs if name not in ours.captures]
        own_b = [name for name in self.b.inputs if name not in theirs.captures]
        captured = by_name_or_order(ours.captures, theirs.captures)
        captured |= {name: partners[name] for name in theirs.captures if name in partners}
        matcher = OpMatcher(self.a, self.b, captured | dict(zip(own_b, own_a, strict=False)), self.largest)
        for x, y, clues in self.edits(matcher, path):
            if x and y:
                yield from (_placed(clue, path, x.name, f"the op {x.name!r} ({x.op})") for clue in clues)
            elif x:
                yield _placed(Clue("missing op", f"B lacks the op {x.name!r} ({x.op}).", a=x.op), path, x.name)
            elif y:
                yield _placed(Clue("extra op", f"B has an extra op: {y.name!r} ({y.op}).", b=y.op), path, y.name)
        for first, second in zip_longest(self.a.outputs, self.b.outputs, fillvalue=""):
            lone = [Clue("wiring", f"Only {'A' if first else 'B'} has it.")]
            found = self.of_outputs(matcher, first, second) if first and second else lone
            yield from (_placed(clue, path, first or second, f"the output {first or second!r}") for clue in found)


def _computed(graph: Graph, operands: tuple[str, ...]) -> dict[int, str]:
    return {slot: name for slot, name in enumerate(operands) if name and not graph.tensors[name].is_constant}


def _placed(clue: Clue, path: Path, name: str, subject: str = "") -> Clue:
    """The clue with the place of its op, unless it comes from deeper down and has one."""
    if clue.node:
        return clue
    around = [
        f"the function {body} that {node.name!r} calls" if body == node.op else f"the {body} of {node.name!r}"
        for node, body in reversed(path)
    ]
    steps = [step for node, body in path for step in (node.name, body)]
    text = f"In {', in '.join(filter(None, [subject, *around]))}: {clue.text}"
    return replace(clue, text=text, node="/".join([*steps, name]), pattern=None)
