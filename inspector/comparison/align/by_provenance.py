"""Cutting a conversion into segments, by the record of its steps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from inspector.comparison.align.layouts import Layout
from inspector.comparison.execute.runner import Group, Runner, reads_of
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.tolerances import Judge
from inspector.comparison.segments import Link, Pair, Segment, Sides, Trial
from inspector.conversion.conversion import Conversion
from inspector.conversion.steps import Step
from inspector.graph import Node, Tensor

_Names = tuple[tuple[str, ...], tuple[str, ...]]
"""What the report calls the ops of each side."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _Constant(Segment):
    """An op that was constant-folded while converting."""

    values: Mapping[str, Tensor]

    def trial(self, sides: Sides) -> Trial:
        feeds = sides.a.feeds(self.a)
        want = sides.a.runner.run(self.a, feeds, self.values)
        pairs = {link: (want[link.a], self.values[link.a].read()) for link in self.results}
        judge = Judge(sides.a.runner, self.a, feeds, tolerance=sides.tolerance)
        return Trial(judge, pairs, pairs if sides.accumulates else {})


@dataclass(frozen=True, eq=False, kw_only=True)
class _Expansion(Segment):
    """An op that was replaced by its body. The op itself is the reference for that."""

    source: Runner

    def trial(self, sides: Sides) -> Trial:
        feeds = {name: sides.a[name] for name in reads_of(self.source.graph, self.a)}
        want = self.source.run(self.a, feeds)
        # The steps of the body are still to be compared, and need its tensors in their own time.
        ahead = sides.a.fork()
        pairs: dict[Link, Pair] = {link: (want[link.a], ahead[link.a]) for link in self.results}
        return Trial(Judge(self.source, self.a, feeds, tolerance=sides.tolerance), pairs)


class Plan:
    def __init__(self, conversion: Conversion, source: Runner) -> None:
        """`source` runs the ops that were replaced by their bodies."""
        self.conversion, self.source = conversion, source
        self.prepared, self.result = conversion.prepared, conversion.result
        self.writers = {name: step for step in conversion.steps for name in step.tensors}
        self.became = {name: name for name in self.result.inputs}
        self.became.update((name, step.tensors[name]) for name, step in self.writers.items())

    def segments(self) -> list[Segment]:
        """In the topological order of the source."""
        steps, order = self.conversion.steps, self.prepared.order
        first_inner: dict[str, int] = {}
        for step in steps:
            if step.kind == "rule":
                first_inner.setdefault(step.origins[0], order[step.consumed[0].name])
        placed: list[tuple[float, Segment]] = []
        for step in steps:
            if step.kind == "expand" and step.consumed[0].name in self.source.graph.by_name:
                placed.append((first_inner.get(step.origins[0], len(order)) - 0.5, self._expansion(step)))
            elif step.kind == "fold":
                placed += [(self._place(node), self._folded(step, node)) for node in step.consumed if node.reads]
            elif step.kind in ("rule", "finish"):
                place = order[step.consumed[0].name] if step.consumed else len(order)
                placed += [(place, segment) for segment in self._converted(step)]
        return [segment for _, segment in sorted(placed, key=lambda item: item[0]) if segment.results]

    def _place(self, node: Node) -> float:
        """A Shape is checked as soon as its operand exists, as nothing keeps the operand for it."""
        producers = [self.prepared.producers.get(name) for name in reads_of(self.prepared, (node,))]
        return max((self.prepared.order[(producer or node).name] for producer in producers), default=0) + 0.25

    def _expansion(self, step: Step) -> Segment:
        (node,) = step.consumed
        used = [name for name in node.writes if self.prepared.readers.get(name) or name in self.prepared.outputs]
        results = tuple(Link(name, name) for name in used)
        return _Expansion((node,), (), (), results, step.origins, (), step.index, source=self.source)

    def _folded(self, step: Step, node: Node) -> Segment:
        values = {name: self.prepared.tensors[name] for name in node.writes}
        return replace(self._constant(step, (node,), values, ((node.name,), ())), is_quiet=True)

    def _constant(self, step: Step, nodes: Group, values: Mapping[str, Tensor], names: _Names) -> Segment:
        results = tuple(Link(name, name) for name in values)
        is_constant = not reads_of(self.prepared, nodes)
        return _Constant(nodes, (), (), results, *names, step.index, is_constant=is_constant, values=values)

    def _converted(self, step: Step) -> Iterator[Segment]:
        names = step.origins, tuple(node.name for node in step.emitted)
        if not step.status.converted:
            result = (*step.consumed[0].writes, "")[0]
            known = Verdict.NOT_COMPARED, f"It was not converted: {step.reason}"
            yield Segment(step.consumed, (), (), (Link(result, ""),), *names, step.index, known)
            return
        if step.constants:
            yield self._constant(step, step.consumed, step.constants, names)
        written = {name for node in step.emitted for name in node.writes}
        results = tuple(self._link(*names) for names in step.tensors.items())
        if step.kind == "finish":
            results = tuple(Link(name, name) for name in self.prepared.outputs if name in written)
        needed = [*reads_of(self.result, step.emitted), *(link.b for link in results if link.b not in written)]
        feeds = tuple(self._link(step.inputs[name], name) for name in dict.fromkeys(needed) if name in step.inputs)
        segment = Segment(step.consumed, step.emitted, feeds, results, *names, step.index)
        segment = replace(segment, expected_error=step.expected_error)
        # A step alone is fed by the record. That proves something only if the model is wired as the record says.
        for name in needed:
            if name not in step.inputs or not self._stands_for(name, step.inputs[name]):
                reason = f"It reads {name!r}, which does not stand for any operand of the source op."
                feeds = tuple(link for link in segment.feeds if link.b != name)  # Run again, it reads its own.
                segment = replace(segment, feeds=feeds, known=(Verdict.WIRING, reason))
        yield segment

    def _link(self, source: str, name: str) -> Link:
        """A target with few axes holds some tensors in another shape. It never does so with an output."""
        ours, theirs = self.prepared.tensors[source], self.result.tensors.get(name)
        if (
            theirs
            and ours.is_fixed
            and theirs.is_fixed
            and ours.dims != theirs.dims
            and name not in self.result.outputs
        ):
            return Link(source, name, Layout(shape=theirs.dims))
        return Link(source, name)

    def _stands_for(self, name: str, source: str) -> bool:
        if name == self.became.get(source):
            return True
        if (
            (cast := self.result.producers.get(name))
            and cast.traits.family == "Cast"
            and name not in self.prepared.tensors
        ):
            return self._stands_for(cast.inputs[0], source)  # One cast serves all the readers that need its type.
        # An output that had to be copied has two tensors. Later ops read the one that the copy was made from.
        step = self.writers.get(source) if source in self.prepared.outputs else None
        return step is not None and any(name in node.inputs for node in step.emitted)
