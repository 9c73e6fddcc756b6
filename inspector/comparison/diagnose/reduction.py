"""Reducing a model that fails as a whole to the fewest ops that still fail.

Runtimes go wrong where they fuse, so no op alone shows the fault. Parts of the model are written as models of their own
and run as the runtime's users would, fed the reference's tensors. Any failure counts, and not only the first message: a
wrong shape may raise many ops later.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from inspector.base.errors import InputError, RunError
from inspector.base.progress import track
from inspector.comparison.align.topology import Topology
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Failure, Group, Runner, Value, reads_of, standalone_part
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.drift import DriftJudge, allowance
from inspector.comparison.segments import Link, Segment, Sides, Trial, laid_out, paired
from inspector.graph import Node
from inspector.runtimes.runtime import Runtime

T = TypeVar("T")

_WINDOW, _STRIDE = 32, 20
"""Most fusions span a few neighbouring ops, so the model is swept in overlapping windows of this many segments."""

_CONTEXT = 4
MOST_PATTERNS = 24
"""The search ends after so many different groups of ops have been reduced. Their repeats do not count."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Subgraph(Segment):
    """Ops that run as one model, with the runtime's fusions on and no tensor in between asked for."""

    runner: Runner
    """The model that `b` is part of, and the runtime that it fails on."""
    start: Callable[[Sides], Sides]
    """From the comparison's two sides, the reference for these ops and their own model."""
    errors: Mapping[str, float]

    def again(self, sides: Sides) -> Trial:
        return self.trial(self.start(sides))

    def trial(self, sides: Sides) -> Trial:
        links = {link.b: link for link in self.feeds}
        feeds = {
            name: laid_out(links[name], sides.a[links[name].a]) if name in links else sides.b[name]
            for name in reads_of(self.runner.graph, self.b)
        }
        names = tuple(link.a for link in self.results)
        judge = DriftJudge(sides.a.runner, self.a, sides.a.feeds(self.a), self.errors, sides.tolerance, names)
        got = self._run(feeds)
        pairs = {link: paired(link, sides.a[link.a], got[link.b]) for link in self.results}
        return Trial(judge, pairs, feeds_b=feeds, runner_b=self.runner)

    def _run(self, feeds: Mapping[str, Value]) -> Mapping[str, Value]:
        names = [link.b for link in self.results]
        if failure := next((value for value in feeds.values() if isinstance(value, Failure)), None):
            return dict.fromkeys(names, failure)
        arrays = {name: self.runner.typed(name, value) for name, value in feeds.items()}  # type: ignore[arg-type]
        try:
            return self.runner.runtime.open_whole(standalone_part(self.runner.graph, self.b, arrays, names))(arrays)
        except (RunError, InputError) as error:
            return dict.fromkeys(names, Failure(f"{str(error).rstrip('.')}.", self.b[-1].name))


def verdict_of(trial: Trial) -> Verdict:
    """That of the first result which is wrong. Where the reference itself fails, nothing is."""
    for link, (want, got) in trial.isolated.items():
        if isinstance(want, np.ndarray) and isinstance(got, Failure):
            return Verdict.STOPPED
        if isinstance(want, np.ndarray) and isinstance(got, np.ndarray):
            verdict = trial.judge.check(link.a, want, got).verdict
            if verdict.is_fault:
                return verdict
    return Verdict.OK


@dataclass
class Reducer:
    runner: Runner
    segments: Sequence[Segment]
    """What may be left out or kept, in topological order."""
    sides: Sides
    start: Callable[[Sides], Sides] = lambda sides: sides
    errors: Mapping[str, float] = field(default_factory=dict)
    patterns: int = 0
    deadline: float = math.inf
    """By `time.monotonic`. After it, a group that is known to fail is made no smaller, and no other is looked for."""

    def __post_init__(self) -> None:
        self.graph, self._verdicts = self.runner.graph, dict[frozenset[Node], Verdict]()
        self._segment_of = {node: segment for segment in self.segments for node in segment.b}
        self._place = {segment: index for index, segment in enumerate(self.segments)}

    @classmethod
    def of_runtime(
        cls,
        reference: Runner,
        runtime: Runtime,
        sides: Sides,
        side: str,
        errors: Mapping[str, float],
    ) -> "Reducer":
        """For faults of `runtime` itself: the model is compared with its own ops, run one by one by `reference`."""
        errors, tolerance = allowance(runtime, reference.graph, errors, sides.tolerance)

        def start(sides: Sides) -> Sides:
            cache = ActivationCache(reference, getattr(sides, side).inputs)
            return replace(sides, a=cache, b=cache, tolerance=tolerance)

        topology, segments = Topology(reference.graph), []
        for node in topology.nodes:
            results = tuple(Link(name, name) for name in node.writes)
            segments.append(Segment((node,), (node,), (), results, (node.name,), (node.name,)))
        return cls(Runner(reference.graph, runtime), segments, start(sides), start, errors)

    def reduce(self, known: Collection[Node] = (), *, sweep_only: bool = False) -> Iterator[Subgraph]:
        """Each smallest group of ops that fails, leaving out the ops that are `known` to.

        One fault can hide another, so the search goes on without each group until the rest is right.
        """
        left = {segment: None for segment in self.segments if not any(node in known for node in segment.b)}
        firsts = range(0, max(len(self.segments) - _WINDOW + _STRIDE, 1), _STRIDE)
        windows = [self.segments[first : first + _WINDOW] for first in firsts]
        for window in track(windows + [self.segments] * (not sweep_only), "Reducing the model"):
            while self._may_go_on and (found := self.smallest([s for s in window if s in left])):
                # A part that is cut out of a model may fail for that very reason.
                if window is not self.segments and not self.fails_in_context(found, left):
                    break
                self.patterns += 1
                for group in (found, *self._repeats(found, left)):
                    if all(segment in left for segment in group):
                        for segment in group:
                            del left[segment]
                        yield self.with_fewest_constants(group)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def _may_go_on(self) -> bool:
        return self.patterns < MOST_PATTERNS and not self.is_late

    def fails(self, segments: Sequence[Segment]) -> bool:
        return self._verdict(self._subgraph(segments)).is_fault

    def fails_in_context(self, group: Sequence[Segment], among: Collection[Segment]) -> bool:
        """Whether the ops still fail together with the few before them and those that read them."""
        return self.fails(self.with_context(group, among))

    def with_context(self, group: Sequence[Segment], among: Collection[Segment]) -> list[Segment]:
        near, nodes = set(group), [node for segment in group for node in segment.b]
        readers = (reader for node in nodes for name in node.writes for reader in self.graph.readers[name][:_CONTEXT])
        near.update(self._segments_of(readers))
        for _ in range(_CONTEXT):
            nodes = [self.graph.producers[n] for node in nodes for n in node.reads if n in self.graph.producers]
            near.update(self._segments_of(nodes := list(dict.fromkeys(nodes))))
        return sorted((s for s in near if s in among or s in group), key=self._place.__getitem__)

    def segments_of(self, nodes: Iterable[Node]) -> list[Segment]:
        return sorted(self._segments_of(nodes), key=self._place.__getitem__)

    def _segments_of(self, nodes: Iterable[Node]) -> set[Segment]:
        return {self._segment_of[node] for node in nodes if node in self._segment_of}

    def smallest(self, segments: list[Segment]) -> list[Segment] | None:
        first = self._verdict(self._subgraph(segments))
        if not first.is_fault:
            return None

        def fails(kept: Sequence[Segment]) -> bool:
            verdict = Verdict.OK if self.is_late else self._verdict(self._subgraph(kept))
            # If a part of a model that runs is rejected, that is another matter than the wrong values.
            return verdict.is_fault and (first is Verdict.STOPPED or verdict is not Verdict.STOPPED)

        return minimised(segments, fails)

    def with_fewest_constants(self, segments: Sequence[Segment]) -> Subgraph:
        """Ops on constants matter where a runtime fuses them, as it does a DequantizeLinear. The rest are folded."""

        def fails(nodes: list[Node]) -> bool:
            return not self.is_late and self._verdict(self._subgraph(segments, set(nodes))).is_fault

        whole = self._subgraph(segments)
        others = [node for node in whole.b if node not in self._segment_of]
        kept = minimised(others, fails)
        return self._subgraph(segments, set(kept))

    def _repeats(self, group: Sequence[Segment], among: Collection[Segment]) -> Iterator[list[Segment]]:
        """Other places with the same ops in the same wiring, that fail too."""
        nodes, producers = [node for segment in group for node in segment.b], self.graph.producers
        for last in [node for segment in among for node in segment.b if node.op == nodes[-1].op]:
            twins = {nodes[-1]: last}
            for node in (node for node in reversed(nodes) if node in twins):
                for ours, theirs in zip(node.inputs, twins[node].inputs, strict=False):
                    if producers.get(ours) in nodes and theirs in producers:
                        twins[producers[ours]] = producers[theirs]
            if (
                not self.is_late
                and len(twins) == len(nodes)
                and all(node.op == twin.op for node, twin in twins.items())
            ):
                repeat = self.segments_of(twins.values())
                if len(repeat) == len(group) and all(segment in among for segment in repeat) and self.fails(repeat):
                    yield repeat

    def _verdict(self, subgraph: Subgraph) -> Verdict:
        if (key := frozenset(subgraph.b)) not in self._verdicts:
            self._verdicts[key] = verdict_of(subgraph.trial(self.sides)) if subgraph.results else Verdict.OK
        return self._verdicts[key]

    def _subgraph(self, segments: Sequence[Segment], helpers: Collection[Node] | None = None) -> Subgraph:
        """The segments as one, with the ops on constants and shapes that they need; or with those among `helpers`."""
        graph, nodes = self.graph, {node for segment in segments for node in segment.b}
        waiting = list(nodes)
        while waiting:
            for producer in filter(None, map(graph.producers.get, waiting.pop().reads)):
                is_helper = producer not in self._segment_of if helpers is None else producer in helpers
                if is_helper and producer not in nodes:
                    nodes.add(producer)
                    waiting.append(producer)
        written = {name for node in nodes for name in node.writes}

        def leaves(name: str) -> bool:
            return name in written and (name in graph.outputs or not nodes.issuperset(graph.readers[name]))

        b: Group = tuple(sorted(nodes, key=lambda node: graph.order[node.name]))
        order = self.sides.a.graph.order
        a = tuple(sorted({node for segment in segments for node in segment.a}, key=lambda node: order[node.name]))
        feeds = tuple(link for segment in segments for link in segment.feeds if link.b not in written)
        results = tuple(link for segment in segments for link in segment.results if leaves(link.b))
        names_a = tuple(dict.fromkeys(name for segment in segments for name in segment.names_a))
        names_b = tuple(node.name for node in b)
        step = segments[-1].step if segments else None
        return Subgraph(
            a, b, feeds, results, names_a, names_b, step, runner=self.runner, start=self.start, errors=self.errors
        )


def minimised(items: list[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Delta debugging: drop ever smaller runs of the items while the rest still fail, until no single one can go.

    >>> minimised(list(range(20)), lambda kept: {3, 11} <= set(kept))
    [3, 11]
    """
    size = len(items)
    while size:
        before = len(items)
        for end in range(len(items), 0, -size):
            if fails(rest := items[: max(end - size, 0)] + items[end:]):
                items = rest
        size = (min(size, len(items)) + 1) // 2 if size > 1 else int(0 < len(items) < before)
    return items
