"""Running every segment on every sample, and any one again on demand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from inspector.base.errors import InputError, RunError
from inspector.base.progress import track
from inspector.comparison.collector import ResultCollector, blank_layer
from inspector.comparison.diagnose.clues import explain
from inspector.comparison.execute.runner import Failure, Group, Runner, Value, computed, with_inputs
from inspector.comparison.execute.samples import Sample
from inspector.comparison.findings import Clue, Culprit, Layer, Metrics, Verdict
from inspector.comparison.numerics.detections import are_rows, measure_rows
from inspector.comparison.numerics.metrics import Check, measure
from inspector.comparison.report import Case
from inspector.comparison.segments import Link, Pair, Segment, Sides, Trial, laid_out

_AT_ONCE = 5
"""Samples that go through the models side by side, so that each op's weights are loaded once for all of them."""

_DRIFTED_ROWS = 1e-3

Outputs = dict[int, dict[str, Pair]]
"""By the number of a sample, the accumulated values of side b's outputs."""


@dataclass
class Comparator:
    """A comparison that is ready to run. It stays with the report, to compute a layer's tensors again on demand."""

    a: Runner
    b: Runner
    """For a dump, which runs nothing, it is `a` again."""
    segments: Sequence[Segment]
    samples: Sequence[Sample]
    start: Callable[[Sample], Sides]
    a_may_stop: bool = False
    """Whether it is a finding when side a cannot be run. Otherwise the layer is not compared."""
    _results: ResultCollector = field(default_factory=ResultCollector)

    def run(self, outputs: Outputs | None = None) -> tuple[tuple[Layer, ...], tuple[Culprit, ...]]:
        """`outputs`, if given, is filled for the plain samples."""
        numbers = range(len(self.samples))
        batches = [numbers[first : first + _AT_ONCE] for first in numbers[::_AT_ONCE]]
        running: dict[int, Sides] = {}
        for batch, segment in track([(batch, s) for batch in batches for s in self.segments], "Comparing layers"):
            if batch[0] not in running:
                running = {n: self._sides(n, accumulates=self.samples[n].is_plain) for n in batch}
            if segment.known:
                self._note(segment, *segment.known)
                continue
            for number, sides in running.items():
                if number == 0 or not segment.is_constant:
                    self._observe(segment, segment.trial(sides), number, outputs)
            if batch is batches[-1]:
                self.a.release(segment.a)
                self.b.release(segment.b)
        self._release()
        return self._results.gather(self.segments)

    def _sides(self, number: int, *, accumulates: bool) -> Sides:
        return replace(self.start(self.samples[number]), accumulates=accumulates)

    def _release(self) -> None:
        self.a.release()
        self.b.release()

    def _note(self, segment: Segment, verdict: Verdict, reason: str) -> None:
        for link in segment.results:
            self._results.add(segment, link, blank_layer(segment, link, verdict, reason))
        self._results.clues[segment] = (Clue("wiring", reason),)

    def _observe(self, segment: Segment, trial: Trial, number: int, outputs: Outputs | None) -> None:
        sample, graph_b = self.samples[number], None if self.b is self.a else self.b.graph
        for link, pair in trial.isolated.items():
            layer = self._layer(segment, link, trial, number)
            if layer.verdict.is_fault and _is_overdriven(trial, sample.limit):
                continue
            if layer.verdict.is_fault and segment not in self._results.clues:
                self._results.clues[segment] = explain(trial.judge.runner.graph, graph_b, segment, layer, *pair)
            self._results.add(segment, link, layer, is_edge=sample.is_edge)
            if outputs is not None and link in trial.accumulated and link.b in self.b.graph.outputs:
                outputs.setdefault(number, {})[link.b] = trial.accumulated[link]

    def _layer(self, segment: Segment, link: Link, trial: Trial, number: int) -> Layer:
        want, got = trial.isolated[link]
        if isinstance(want, Failure):
            stops_here = self.a_may_stop and any(node.name == want.node for node in segment.a)
            reason = f"A stops at {want.node!r}: {want.reason}"
            outcome = Check(Verdict.STOPPED if stops_here else Verdict.NOT_COMPARED, note=reason)
        elif isinstance(got, Failure):
            stops_here = any(node.name == got.node for node in segment.b)
            reason = f"B stops at {got.node!r}: {got.reason}"
            outcome = Check(Verdict.STOPPED if stops_here else Verdict.NOT_COMPARED, note=reason)
        else:
            outcome = trial.judge.check(link.a, want, got)
        is_same_run = trial.accumulated is trial.isolated
        return replace(
            blank_layer(segment, link, outcome.verdict, outcome.note),
            accumulated=outcome.metrics if is_same_run else _drift(trial.accumulated.get(link), trial.judge.detects),
            isolated=outcome.metrics,
            tolerance=outcome.tolerance,
            shape_a=getattr(want, "shape", None),
            shape_b=getattr(got, "shape", None),
            weak=outcome.weak,
            sample=number,
        )

    def _again(self, layer: Layer, sample: int, *, accumulates: bool) -> tuple[Segment, Link, Trial]:
        segment, link = self._results.places[layer.index]
        if segment.known:
            raise RunError(f"{layer.name!r} was not run. {layer.note}")
        sides = self._sides(sample, accumulates=accumulates)
        sides.a.leap_to(segment.a)
        sides.b.leap_to(segment.b)
        try:
            return segment, link, segment.trial(sides)
        finally:
            self._release()

    def tensors(self, layer: Layer, isolated: bool, sample: int) -> tuple[np.ndarray, np.ndarray]:
        _, link, trial = self._again(layer, sample, accumulates=not isolated)
        want, got = (trial.accumulated if link in trial.accumulated and not isolated else trial.isolated)[link]
        return computed(want), computed(got)

    def cases(self, layer: Layer) -> Mapping[str, Case]:
        """Each side's ops with the same inputs. Both are expected to give what side a gives."""
        segment, _, trial = self._again(layer, layer.sample, accumulates=False)
        want = {link: pair[0] for link, pair in trial.isolated.items() if isinstance(pair[0], np.ndarray)}
        cases = {
            "a": _case(trial.judge.runner, segment.a, trial.judge.feeds, {link.a: x for link, x in want.items()}),
            "b": _case(self.b, segment.b, trial.feeds_b, {link.b: laid_out(link, x) for link, x in want.items()}),
        }
        return {side: case for side, case in cases.items() if case}


def _case(runner: Runner, nodes: Group, feeds: Mapping[str, Value], expected: Mapping[str, Value]) -> Case | None:
    written = [name for node in nodes for name in node.writes]
    outputs = [name for name in written if name in expected] or written[-1:]
    if not outputs:
        return None
    arrays = {name: runner.typed(name, computed(values)) for name, values in feeds.items()}
    try:
        graph = with_inputs(runner.graph, nodes, arrays, outputs)
    except InputError:  # Its shapes are the fault.
        graph = runner.graph.part(nodes, outputs)
    results = {name: runner.typed(name, computed(expected[name])) for name in outputs if name in expected}
    return Case(graph, {name: arrays[name] for name in graph.inputs}, results)


def _is_overdriven(trial: Trial, limit: float) -> bool:
    feeds = (x for x in trial.judge.feeds.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
    return limit < np.inf and not all(np.abs(x).max(initial=0) <= limit for x in feeds)


def _drift(pair: Pair | None, detects: bool) -> Metrics | None:
    if pair is None or isinstance(pair[0], Failure) or isinstance(pair[1], Failure):
        return None
    want, got = computed(pair[0]), computed(pair[1])
    if detects and are_rows(want, got):
        return measure_rows(want, got, _DRIFTED_ROWS)
    return measure(want, got) if want.shape == got.shape else None
