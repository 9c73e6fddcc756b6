"""Running every segment on every sample, then each model whole; and any one segment again on demand."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from inspector.base.errors import RunError
from inspector.base.progress import track
from inspector.comparison.collector import ResultCollector
from inspector.comparison.coverage import BodyCoverage
from inspector.comparison.diagnose.clues import explain
from inspector.comparison.execute.runner import Failure, Group, Runner, Value, computed, standalone_part
from inspector.comparison.execute.samples import Sample
from inspector.comparison.execute.sides import ModelSide, Side
from inspector.comparison.findings import Clue, Layer, Verdict
from inspector.comparison.report import CulpritModel, Report
from inspector.comparison.segments import Link, Segment, Sides, Trial, laid_out
from inspector.comparison.whole import Outputs, WholeModels, is_for_background
from inspector.graph import Graph
from inspector.runtimes.filling import filling_notes
from inspector.workers.background import background, half_the_cores_for_blas

if TYPE_CHECKING:
    from inspector.conversion.conversion import Conversion

_AT_ONCE = 8
"""Samples that go through the models side by side, so that each op's weights are loaded once for all of them."""

_AT_ONCE_BYTES = 128 * 2**20
"""Fewer do where the largest tensors of all of them would take more than this, and more than the weights."""


@dataclass
class Comparator:
    """A comparison that is ready to run. It stays with the report, to compute a layer's tensors again on demand."""

    a: ModelSide
    b: Side
    segments: Sequence[Segment]
    samples: list[Sample]
    tolerance: float | None = None
    conversion: "Conversion | None" = None
    """If side b was converted from side a. An op of side a that cannot be run is then not compared, and no fault."""
    is_about_given_inputs: bool = False
    """Whether the question is only what two runtimes make of one file on these inputs, whichever branches they take."""
    results: ResultCollector = field(default_factory=ResultCollector)

    def __post_init__(self) -> None:
        self.bodies = BodyCoverage(self.a.runner, self.b.runner, forces=self.conversion is not None)
        self.whole = WholeModels(self)
        is_quantized = [any(n.traits.quantized for n in g.nodes) for g in (self.a.runner.graph, self.graph_b) if g]
        self._is_quantized_in_b_only = is_quantized == [False, True]
        self._masked: set[Segment] = set()
        """Those that are fed a mask on the usual samples too, which is then no overflow."""

    @property
    def graph_b(self) -> Graph | None:
        return self.b.runner.graph if self.b.runner else None

    def run(self, *, whole: bool = True) -> None:
        """Unless side b is a `whole` model, with every output, only its segments are run."""
        is_long = is_for_background(self.a.runner, self.samples[0].arrays)
        at_once = _samples_at_once(self.a.runner.graph)
        for first in range(0, len(self.samples), at_once):
            numbers = range(len(self.samples))[first : first + at_once]
            with half_the_cores_for_blas() if is_long else nullcontext(), background() as submit:
                if whole:
                    self.whole.run_ahead(submit, numbers)
                outputs = self._run_segments(numbers)
                for number in numbers if whole else ():
                    self.whole.check(number, outputs[number])
        if whole:
            self.whole.explain()
        self.release()

    def _run_segments(self, numbers: range) -> dict[int, Outputs]:
        running = {number: self.start(self.samples[number]) for number in numbers}
        outputs = {number: Outputs() for number in numbers}
        for segment in track(self.segments, "Comparing layers"):
            if segment.known:
                self._note(segment, *segment.known)
                continue
            for number, sides in running.items():
                if number == 0 or not segment.is_constant:
                    self._observe(segment, sides, number, outputs[number])
            if numbers.stop == len(self.samples) and not self.a.runner.fits:
                self.release(segment)
        return outputs

    def start(self, sample: Sample, *, accumulates: bool | None = None) -> Sides:
        """Both sides, ready to run on a sample."""
        reference = self.a.activations(sample.arrays)
        accumulates = sample.is_plain if accumulates is None else accumulates
        return Sides(reference, self.b.activations(sample.arrays, reference), self.tolerance, accumulates)

    def release(self, segment: Segment | None = None) -> None:
        """Close the sessions of a segment's ops, or else all."""
        self.a.runner.release(segment.a if segment else None)
        if self.b.runner:
            self.b.runner.release(segment.b if segment else None)

    def _note(self, segment: Segment, verdict: Verdict, reason: str) -> None:
        for link in segment.results:
            self.results.add(segment, link, segment.blank_layer(link, verdict, reason))
        self.results.clues[segment] = (Clue("wiring", reason),)

    def _observe(self, segment: Segment, sides: Sides, number: int, outputs: Outputs) -> None:
        sample, trial = self.samples[number], segment.trial(sides)
        self.bodies.record(segment, trial, sample)
        # A made-up edge case says nothing where it overflows, or leaves the range that a quantizer was calibrated for.
        if sample.is_plain and trial.is_masked:
            self._masked.add(segment)
        is_beyond = trial.exceeds(sample.limit, above_only=segment in self._masked)
        is_beyond |= sample.is_edge and self._is_quantized_in_b_only
        for link, layer, outcome in trial.layers(segment, sample, a_may_stop=self.conversion is None):
            is_nan = bool(outcome.metrics and outcome.metrics.nan_a and sample.is_edge)
            if outcome.undefined or is_nan or is_beyond:
                outputs.undefined.add(link.a)
            self.results.add_rounding(link, outcome.summation_error)
            if not (layer.verdict.is_fault and is_beyond):
                self.add(segment, link, replace(layer, sample=number), trial)
            if link.a in self.a.runner.graph.outputs and (self.graph_b is None or link.b in self.graph_b.outputs):
                outputs.want[link] = sides.a[link.a]
                if link in trial.accumulated:
                    outputs.op_by_op[link] = trial.accumulated[link][1]

    def add(self, segment: Segment, link: Link, layer: Layer, trial: Trial) -> None:
        if layer.verdict.is_fault and segment not in self.results.clues:
            graph = trial.judge.runner.graph
            self.results.clues[segment] = explain(graph, self.graph_b, segment, layer, *trial.isolated[link])
        self.results.add(segment, link, layer, is_edge=self.samples[layer.sample].is_edge)

    def report(
        self,
        titles: tuple[str, str],
        problems: Sequence[str] = (),
        notes: Sequence[str] = (),
        differences: Sequence[str] = (),
    ) -> Report:
        caveats: tuple[str, ...] = ()
        for segment, reason in self.bodies.gaps():
            if self.is_about_given_inputs:
                notes, caveats = [*notes, f"Not compared: {reason}"], ("a branch did not run",)
            else:
                self.results.leave_uncompared(segment, reason)
        layers, culprits = self.results.gather(self.whole.among(self.segments))
        problems, notes = [*problems, *self.bodies.problems, *self.whole.problems], [*notes, *self.bodies.notes]
        if not (layers or problems):
            problems.append("Nothing was compared: no op leads from the inputs to the outputs.")
        return Report(
            self.conversion.source if self.conversion else self.a.runner.graph,
            self.graph_b,
            titles,
            (self.a.describe(), self.b.describe()),
            tuple(sample.label for sample in self.samples),
            layers,
            culprits,
            self,
            tuple(problems),
            tuple(dict.fromkeys((*notes, *filling_notes(s.arrays for s in self.samples), *self.whole.notes))),
            self.conversion,
            flipped=self.whole.flipped,
            differences=tuple(differences),
            caveats=caveats,
        )

    def _again(self, layer: Layer, sample: int, *, accumulates: bool) -> tuple[Segment, Link, Trial]:
        segment, link = self.results.places[layer.index]
        if segment.known and not (segment.known[0] is Verdict.WIRING and (segment.a or segment.b)):
            raise RunError(f"{layer.name!r} was not run. {layer.note}")
        try:
            return segment, link, segment.again(self.start(self.samples[sample], accumulates=accumulates))
        finally:
            self.release()

    def tensors(self, layer: Layer, isolated: bool, sample: int) -> tuple[np.ndarray, np.ndarray]:
        _, link, trial = self._again(layer, sample, accumulates=not isolated)
        want, got = (trial.accumulated if link in trial.accumulated and not isolated else trial.isolated)[link]
        return computed(want), computed(got)

    def cases(self, layer: Layer) -> Mapping[str, CulpritModel]:
        """Each side's ops with the same inputs. Both are expected to give what side a gives."""
        segment, _, trial = self._again(layer, layer.sample, accumulates=False)
        want = {link: pair[0] for link, pair in trial.isolated.items() if not isinstance(pair[0], Failure)}
        expected_b = {link.b: laid_out(link, values) for link, values in want.items()}
        cases = {
            "a": culprit_model(
                trial.judge.runner, segment.a, trial.judge.feeds, {link.a: x for link, x in want.items()}
            ),
            "b": trial.runner_b and culprit_model(trial.runner_b, segment.b, trial.feeds_b, expected_b),
        }
        return {side: case for side, case in cases.items() if case}


def _samples_at_once(graph: Graph) -> int:
    largest = max((graph.tensors[name].nbytes for name in graph.producers), default=0)
    room = max(_AT_ONCE_BYTES, sum(tensor.nbytes for tensor in graph.weights))
    return min(max(room // max(largest, 1), 1), _AT_ONCE)


def culprit_model(
    runner: Runner, nodes: Group, feeds: Mapping[str, Value], expected: Mapping[str, Value]
) -> CulpritModel | None:
    written = [name for node in nodes for name in node.writes]
    outputs = [name for name in written if name in expected] or written[-1:]
    if not outputs:
        return None
    arrays = {name: runner.typed(name, computed(values)) for name, values in feeds.items()}
    graph = standalone_part(runner.graph, nodes, arrays, outputs)
    results = {name: runner.typed(name, computed(expected[name])) for name in outputs if name in expected}
    return CulpritModel(graph, {name: arrays[name] for name in graph.inputs}, results)
