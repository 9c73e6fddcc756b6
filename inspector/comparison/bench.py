"""Running every segment on every sample, and gathering the layers and culprits of a report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from inspector.base.errors import InputError, RunError
from inspector.base.progress import track
from inspector.comparison import ops
from inspector.comparison.detections import are_rows, measure_rows
from inspector.comparison.explaining import explain
from inspector.comparison.findings import Clue, Culprit, Layer, Metrics, Verdict
from inspector.comparison.metrics import Check, measure
from inspector.comparison.report import Case, badness
from inspector.comparison.running import Failure, Group, Runner, Value, computed, with_inputs
from inspector.comparison.samples import Sample
from inspector.comparison.segments import Link, Pair, Segment, Sides, Trial, laid_out

_AT_ONCE = 4
"""Samples that go through the models side by side, so that each op's weights are loaded once for all of them."""

_DRIFTED_ROWS = 1e-3


@dataclass
class Bench:
    """A comparison that is ready to run. It stays with the report, to compute a layer's tensors again on demand."""

    a: Runner
    b: Runner
    """For a dump, which runs nothing, it is `a` again."""
    segments: Sequence[Segment]
    samples: Sequence[Sample]
    start: Callable[[Sample], Sides]
    a_may_stop: bool = False
    """Whether it is a finding when side a cannot be run. Otherwise the layer is not compared."""
    outputs_b: list[dict[str, Pair]] = field(default_factory=list)
    """For each sample, the accumulated values of side b's outputs, if `keeps_outputs`."""
    keeps_outputs: bool = False
    _rows: dict[tuple[Segment, Link], Layer] = field(default_factory=dict)
    _clues: dict[Segment, tuple[Clue, ...]] = field(default_factory=dict)
    _places: list[tuple[Segment, Link]] = field(default_factory=list)

    def run(self) -> tuple[tuple[Layer, ...], tuple[Culprit, ...]]:
        self.outputs_b = [{} for _ in self.samples]
        starts = range(0, len(self.samples), _AT_ONCE)
        running: dict[int, Sides] = {}
        for first, segment in track([(first, s) for first in starts for s in self.segments], "Comparing layers"):
            if first not in running:
                running = {n: self.start(sample) for n, sample in enumerate(self.samples[first:][:_AT_ONCE], first)}
            for number, sides in running.items():
                self._observe(segment, sides, number)
        self._release()
        return self._gather()

    def _release(self) -> None:
        self.a.release()
        self.b.release()

    def _observe(self, segment: Segment, sides: Sides, number: int) -> None:
        if segment.known:
            verdict, note = segment.known
            for link in segment.results:
                self._rows[segment, link] = _blank(segment, link, verdict, note)
            self._clues[segment] = (Clue("wiring", note),)
            return
        trial, graph_b = segment.trial(sides), None if self.b is self.a else self.b.graph
        for link, pair in trial.isolated.items():
            layer = self._layer(segment, link, trial, number)
            if layer.verdict.is_fault and _is_overdriven(trial, self.samples[number].limit):
                continue
            if layer.verdict.is_fault and segment not in self._clues:
                self._clues[segment] = explain(trial.judge.runner.graph, graph_b, segment, layer, *pair)
            known = self._rows.get((segment, link))
            self._rows[segment, link] = _worse(known, layer, self.samples[number].is_edge) if known else layer
            if self.keeps_outputs and link.b in self.b.graph.outputs and link in trial.accumulated:
                self.outputs_b[number][link.b] = trial.accumulated[link]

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
            _blank(segment, link, outcome.verdict, outcome.note),
            accumulated=outcome.metrics if is_same_run else _drift(trial.accumulated.get(link), trial.judge.detects),
            isolated=outcome.metrics,
            tolerance=outcome.tolerance,
            shape_a=getattr(want, "shape", None),
            shape_b=getattr(got, "shape", None),
            weak=outcome.weak,
            sample=number,
        )

    def _gather(self) -> tuple[tuple[Layer, ...], tuple[Culprit, ...]]:
        layers: list[Layer] = []
        culprits = []
        for segment in self.segments:
            first = len(layers)
            for link in segment.results:
                layer = self._rows[segment, link]
                if not (segment.is_quiet and layer.verdict is Verdict.OK):
                    layers.append(replace(layer, index=len(layers)))
                    self._places.append((segment, link))
            if faults := [layer for layer in layers[first:] if layer.verdict.is_fault]:
                culprits.append(
                    Culprit(segment.names_a, segment.names_b, max(faults, key=badness), self._clues[segment])
                )
        return tuple(layers), tuple(_merged(culprits))

    def _again(self, layer: Layer, sample: int) -> tuple[Segment, Link, Trial]:
        segment, link = self._places[layer.index]
        if segment.known:
            raise RunError(f"{layer.name!r} was not run. {layer.note}")
        try:
            return segment, link, segment.trial(self.start(self.samples[sample]))
        finally:
            self._release()

    def tensors(self, layer: Layer, isolated: bool, sample: int) -> tuple[np.ndarray, np.ndarray]:
        _, link, trial = self._again(layer, sample)
        want, got = (trial.accumulated if link in trial.accumulated and not isolated else trial.isolated)[link]
        return computed(want), computed(got)

    def cases(self, layer: Layer) -> Mapping[str, Case]:
        """Each side's ops with the same inputs. Both are expected to give what side a gives."""
        segment, _, trial = self._again(layer, layer.sample)
        want = {link: pair[0] for link, pair in trial.isolated.items() if isinstance(pair[0], np.ndarray)}
        sides: dict[str, tuple[Runner, Group, Mapping[str, Value], Mapping[str, Value]]] = {
            "a": (trial.judge.runner, segment.a, trial.judge.feeds, {link.a: x for link, x in want.items()}),
            "b": (self.b, segment.b, trial.feeds_b, {link.b: laid_out(link, x) for link, x in want.items()}),
        }
        cases = {}
        for side, (runner, nodes, feeds, expected) in sides.items():
            written = [name for node in nodes for name in node.writes]
            if outputs := [name for name in written if name in expected] or written[-1:]:
                arrays = {name: runner.typed(name, computed(values)) for name, values in feeds.items()}
                try:
                    graph = with_inputs(runner.graph, nodes, arrays, outputs)
                except InputError:  # Its shapes are the fault.
                    graph = runner.graph.part(nodes, outputs)
                results = {name: runner.typed(name, computed(expected[name])) for name in outputs if name in expected}
                cases[side] = Case(graph, {name: arrays[name] for name in graph.inputs}, results)
        return cases


def _is_overdriven(trial: Trial, limit: float) -> bool:
    feeds = (x for x in trial.judge.feeds.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
    return limit < np.inf and not all(np.abs(x).max(initial=0) <= limit for x in feeds)


def _blank(segment: Segment, link: Link, verdict: Verdict, note: str) -> Layer:
    nodes = segment.a or segment.b
    named = [node for node in nodes if node.name in (segment.names_a if segment.a else segment.names_b)] or list(nodes)
    main = next((node for node in named if node.op not in ops.MOVES), named[0] if named else None)
    kinds = [node.op for node in named]
    op = " + ".join(kinds[:4]) + " + …" * (len(kinds) > 4)
    name = main.name if main else link.a
    return Layer(0, name, op, segment.names_a, segment.names_b, link.a, link.b, verdict, note=note, step=segment.step)


def _drift(pair: Pair | None, detects: bool) -> Metrics | None:
    if pair is None or isinstance(pair[0], Failure) or isinstance(pair[1], Failure):
        return None
    want, got = computed(pair[0]), computed(pair[1])
    if detects and are_rows(want, got):
        return measure_rows(want, got, _DRIFTED_ROWS)
    return measure(want, got) if want.shape == got.shape else None


def _worse(known: Layer, new: Layer, is_edge: bool) -> Layer:
    """One row for a layer that has now been seen on another sample."""
    weak = known.weak and new.weak
    if is_edge:
        # A reference that cannot take an edge case says nothing about the other side.
        is_news = new.verdict.is_fault and not known.verdict.is_fault
        return replace(new if is_news else known, weak=weak)
    drifts = [layer.accumulated for layer in (known, new) if layer.accumulated]
    drift = max(drifts, key=lambda metrics: (metrics.unmatched, metrics.max_rel), default=None)
    return replace(max(known, new, key=badness), accumulated=drift, weak=weak)


def _merged(culprits: Iterable[Culprit]) -> list[Culprit]:
    """Groups that share an op are one finding: it shows in two of that op's results."""
    merged: list[Culprit] = []
    owner: dict[tuple[str, str], int] = {}
    for culprit in culprits:
        keys = [*(("a", name) for name in culprit.a), *(("b", name) for name in culprit.b)]
        if culprit.clues[0].kind == "missing op":  # Side b names only the place, where another fault may be.
            keys = keys[: len(culprit.a)]
        index = next((owner[key] for key in keys if key in owner), len(merged))
        if index == len(merged):
            merged.append(culprit)
        else:
            first = merged[index]
            merged[index] = replace(
                first, a=tuple(dict.fromkeys(first.a + culprit.a)), b=tuple(dict.fromkeys(first.b + culprit.b))
            )
        owner.update(dict.fromkeys(keys, index))
    return merged
