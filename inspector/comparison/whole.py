"""The verdict on each model as a whole: from its own file, as its runtime's users call it.

Layers explain a verdict, and cannot give it alone. Runtimes go wrong where they fuse, which asking for a tensor in
between prevents; and some reject a lone op that they run rightly within a model.
"""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from inspector import runtimes
from inspector.base import limits
from inspector.base.errors import InputError, RunError, VersionError
from inspector.base.text import count
from inspector.comparison.diagnose.clues import explain
from inspector.comparison.diagnose.reduction import MOST_PATTERNS, Reducer, Subgraph
from inspector.comparison.execute.runner import Failure, Runner, Value
from inspector.comparison.findings import Clue, Verdict
from inspector.comparison.numerics.drift import COARSE_LIMIT, NOTABLE, DriftJudge, allowance
from inspector.comparison.numerics.metrics import Check
from inspector.comparison.segments import Link, Segment, paired
from inspector.graph import Graph
from inspector.graph.traversal import descendants
from inspector.runtimes.runtime import Arrays, Runtime, WholeModel
from inspector.workers.background import Submit

if TYPE_CHECKING:
    from inspector.comparison.comparator import Comparator

_BACKGROUND_BYTES = 1 << 24
"""A model with fewer bytes of tensors has run before a second process could start."""

_CHAOTIC = 1e-2
"""Where rounding alone moves the outputs by this much, they could hide a fault, so parts of the model are run too."""


def is_for_background(runner: Runner, inputs: Arrays) -> bool:
    """Whether a run of its model may go to a second thread, and is long enough to gain by that."""
    guess = max((getattr(values, "nbytes", 0) for values in inputs.values()), default=0)  # For dynamic shapes.
    nbytes = sum(tensor.nbytes if tensor.is_fixed else guess for tensor in runner.graph.tensors.values())
    return nbytes > _BACKGROUND_BYTES and runner.runtime.runs_in_background


@dataclass
class Outputs:
    """What one sample gave at the outputs while the layers were compared."""

    want: dict[Link, Value] = field(default_factory=dict)
    op_by_op: dict[Link, Value] = field(default_factory=dict)
    """Side b's, if it ran from its inputs."""
    undefined: set[str] = field(default_factory=set)
    """The reference's tensors that this made-up sample drove to NaN or overflow."""

    def defined(self, graph: Graph) -> "Outputs":
        """Only the outputs that no undefined tensor of the graph leads to."""
        reached = set(self.undefined if self.undefined <= graph.tensors.keys() else graph.tensors)
        reached.update(name for node in descendants(graph.nodes, reached) for name in node.writes)
        want, op_by_op = ({k: x for k, x in each.items() if k.a not in reached} for each in (self.want, self.op_by_op))
        return Outputs(want, op_by_op, self.undefined)


@dataclass(eq=False)
class _Model:
    """One side's file on one runtime."""

    side: str
    runner: Runner
    is_chosen: bool
    """Whether the user asked for this runtime."""
    notes: list[str]
    failure: tuple[int, str] | None = None
    """The first sample on which it is wrong, and how."""
    chaotic: int | None = None
    is_excused: bool = False
    _loaded: WholeModel | None = None
    _ahead: Future[dict[int, Mapping[str, Value]]] | None = None

    @property
    def title(self) -> str:
        return f"{self.side.upper()} as a whole on {self.runner.runtime.name}"

    def run_ahead(self, submit: Submit, samples: Mapping[int, Arrays]) -> None:
        """Start on these samples in the background. Only successes are kept: `run` meets any failure for itself."""

        def run_all() -> dict[int, Mapping[str, Value]]:
            done: dict[int, Mapping[str, Value]] = {}
            with suppress(RunError, InputError):
                loaded = self._load()
                for number, inputs in samples.items():
                    done[number] = loaded(self._typed(inputs))
            return done

        is_wanted = not self.failure and any(is_for_background(self.runner, inputs) for inputs in samples.values())
        self._ahead = submit(run_all) if is_wanted else None

    def run(self, number: int, inputs: Arrays) -> Mapping[str, Value]:
        if self._ahead and number in self._ahead.result():
            return self._ahead.result()[number]
        graph = self.runner.graph
        try:
            self._loaded = self._loaded or self._load()
            return self._loaded(self._typed(inputs))
        except (RunError, InputError) as error:
            failure = Failure(f"{str(error).rstrip('.')}.", "")
            return {name: failure for name in graph.outputs if name in graph.producers}

    def _typed(self, inputs: Arrays) -> Arrays:
        return {name: self.runner.typed(name, inputs[name]) for name in self.runner.graph.inputs}

    def _load(self) -> WholeModel:
        graph, runtime = self.runner.graph, self.runner.runtime
        try:
            return runtime.open_whole(replace(graph, files=()) if graph.is_edited else graph)
        except VersionError as error:
            if self.is_chosen:
                raise
            self.notes.append(f"{runtime.describe()} is too old for {self.side.upper()}'s file; a copy ran. {error}.")
            return runtime.open_whole(replace(graph, files=()))

    def close(self) -> None:
        self._loaded = self._ahead = None


class WholeModels:
    def __init__(self, comparator: "Comparator") -> None:
        self.comparator, self.results = comparator, comparator.results
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.subgraphs: list[Subgraph] = []
        self.flipped = 0
        """Output elements that rounding explains, and that differ visibly all the same."""
        self._drift: tuple[int, str] | None = None
        a, b = comparator.a.runner, comparator.b.runner
        self.a = _Model("a", a, comparator.a.is_chosen, self.notes)
        self.b = [_Model("b", b, comparator.b.is_chosen, self.notes)] if b else []
        if b and comparator.conversion and (usual := runtimes.choose(b.graph, None)).optimises:
            self.b += [_Model("b", Runner(b.graph, usual), False, self.notes)] * (usual.name != b.runtime.name)
        if b and comparator.conversion and (target := comparator.conversion.target).runtime:
            if absence := (own := runtimes.get(target.runtime)).absence():
                self.notes.append(
                    f"Not run on the runtime of {target.name}, so only its known faults are avoided. {absence}"
                )
            elif all(model.runner.runtime.name != own.name for model in self.b):
                self.b.append(_Model("b", Runner(b.graph, own), True, self.notes))

    def run_ahead(self, submit: Submit, numbers: range) -> None:
        """Let the whole models run on these samples while the layers are compared."""
        samples = {number: self.comparator.samples[number] for number in numbers}
        for model in self.b:
            # If the runtime fuses nothing, the layers of a plain sample make up a whole run.
            needed = {number: x for number, x in samples.items() if model.runner.runtime.optimises or not x.is_plain}
            model.run_ahead(submit, {number: self.comparator.b.inputs(x.arrays) for number, x in needed.items()})
        if self.a.runner.runtime.optimises:
            self.a.run_ahead(submit, {number: sample.arrays for number, sample in samples.items() if sample.is_plain})

    def check(self, number: int, outputs: Outputs) -> None:
        """Compare the outputs of each whole model with those of side a's ops."""
        sample = self.comparator.samples[number]
        stops = any(isinstance(want, Failure) for want in outputs.want.values())
        if stops or not (outputs := outputs.defined(self.comparator.a.runner.graph)).want:
            return
        judge = self._judge(self.comparator.a.runner, sample.arrays, [link.a for link in outputs.want])
        for model in (model for model in self.b if not model.failure):
            runtime = model.runner.runtime
            # Made-up edge cases are beyond the range of a coarse type.
            if (not runtime.optimises and outputs.op_by_op) or (runtime.precision is not None and sample.is_edge):
                continue
            got = model.run(number, self.comparator.b.inputs(sample.arrays))
            if outputs.undefined and any(isinstance(value, Failure) for value in got.values()):
                continue
            if self.results.has_faults and not runtime.needs_context:
                # The outputs differ, of course. What is left to ask is whether the runtime adds a fault of its own.
                model.failure = self._against_own_ops(model, number, got, outputs)
            elif reason := self._mismatch(_for(runtime, judge), outputs.want, _linked(outputs, got), number, model):
                model.failure = None if self._is_as_in_a(model, number, got, outputs) else (number, reason)
        is_faithful = not any(model.runner.runtime.needs_context for model in self.b[:1])
        if is_faithful and not (self.results.has_faults or self._drift):
            reason = self._mismatch(judge, outputs.want, outputs.op_by_op, number)
            self._drift = (number, reason) if reason else None
        if sample.is_plain and self.a.runner.runtime.optimises and not self.a.failure:
            self._check_reference(judge, number, outputs)

    def _check_reference(self, judge: DriftJudge, number: int, outputs: Outputs) -> None:
        want = {Link(link.a, link.a): value for link, value in outputs.want.items()}
        got = self.a.run(number, self.comparator.samples[number].arrays)
        if reason := self._mismatch(judge, want, {link: got[link.a] for link in want if link.a in got}, number):
            self.a.failure = number, reason

    def _judge(self, runner: Runner, inputs: Arrays, results: list[str]) -> DriftJudge:
        errors = self.results.errors if runner is self.comparator.a.runner else {}
        feeds = {name: runner.typed(name, inputs[name]) for name in runner.graph.inputs}
        return DriftJudge(runner, runner.graph.nodes, feeds, errors, self.comparator.tolerance, tuple(results))

    def _mismatch(
        self,
        judge: DriftJudge,
        want: Mapping[Link, Value],
        got: Mapping[Link, Value],
        number: int,
        model: _Model | None = None,
    ) -> str:
        """How the outputs differ by more than rounding explains, if they do."""
        flipped = 0
        for link, value in got.items():
            expected, value = paired(link, want[link], value)
            if isinstance(value, Failure):
                return f"it stops: {value.reason}"
            if isinstance(expected, np.ndarray):
                outcome = judge.check(link.a, expected, value)
                if not outcome.ok:
                    return f"the output {link.a!r} is wrong. {_described(outcome)}"
                flipped += outcome.flipped
                if model and outcome.metrics and outcome.metrics.max_rel > _CHAOTIC:
                    if model.runner.runtime.precision is None:
                        model.chaotic = number
                    elif expected.dtype.kind == "f":
                        self._check_coarse(model, link.a, outcome.metrics.max_rel, number)
        if self.comparator.samples[number].is_plain:
            self.flipped = max(self.flipped, flipped)
        return ""

    def _check_coarse(self, model: _Model, output: str, error: float, number: int) -> None:
        limit = COARSE_LIMIT if self.comparator.tolerance is None else self.comparator.tolerance
        if error > limit:
            label, precision = self.comparator.samples[number].label, model.runner.runtime.precision
            self.problems.append(
                f"{model.title}: on {label}, rounding to {precision} "
                f"moves the output {output!r} by {error:.2g} of its largest magnitude, and the limit is {limit:.2g}. "
                "Try real inputs, or a larger tolerance."
            )

    def _against_own_ops(
        self, model: _Model, number: int, got: Mapping[str, Value], outputs: Outputs
    ) -> tuple[int, str] | None:
        sample = self.comparator.samples[number]
        ends = [link for link, x in outputs.op_by_op.items() if isinstance(x, np.ndarray) and link.b in got]
        if not ends or len(ends) < len(outputs.want):
            return None
        want = {Link(k.b, k.b): k.layout.to_b(outputs.op_by_op[k]) for k in ends}  # type: ignore[arg-type]
        judge = self._judge(model.runner, self.comparator.b.inputs(sample.arrays), [link.b for link in ends])
        reason = self._mismatch(_for(model.runner.runtime, judge), want, {link: got[link.b] for link in want}, number)
        return (number, reason) if reason else None

    def _is_as_in_a(self, model: _Model, number: int, got: Mapping[str, Value], outputs: Outputs) -> bool:
        """Whether one runtime changes the outputs of both models alike, so that the two files still agree."""
        sample, runtime = self.comparator.samples[number], model.runner.runtime
        is_pair = model.runner.graph is not self.a.runner.graph and runtime.name == self.a.runner.runtime.name
        if not is_pair or any(isinstance(value, Failure) for value in got.values()):
            return False
        own = self.a.run(number, sample.arrays)
        want = {link: own.get(link.a, value) for link, value in outputs.want.items()}
        judge = self._judge(self.comparator.a.runner, sample.arrays, [])
        if any(isinstance(x, Failure) for x in want.values()) or self._mismatch(judge, want, _linked(outputs, got), 0):
            return False
        self.a.is_excused = True
        self.notes.append(f"Run whole, {runtime.name} gives other outputs than op by op, alike for both models.")
        return True

    # Explaining

    def explain(self) -> None:
        """Name the ops behind each model that fails as a whole."""
        for model in (self.a, *self.b):
            model.close()
            if self._is_spoilt(model) and (hazard := model.runner.runtime.hazard(model.runner.graph)):
                self.notes += [hazard] * (hazard not in self.notes)
        for model in self.b:
            if model.runner.runtime.needs_context and model.runner is self.comparator.b.runner:
                self._acquit_lone_ops(model)
            if model.failure or (model.chaotic is not None and model.runner.runtime.optimises):
                self._reduce(model)
        if self._drift and not (self.results.has_faults or self.problems):
            number, reason = self._drift
            if not self._blame_segments(number):
                self.problems.append(f"On {self.comparator.samples[number].label}, no layer is at fault, yet {reason}")
        if self.a.failure and not self.a.is_excused:
            if self.comparator.conversion or not self.b:
                self.notes.append(self._sentence(self.a))
            else:
                self._reduce(self.a)

    def _is_spoilt(self, model: _Model) -> bool:
        """Whether it gave other outputs as a whole than op by op."""
        return bool(model.failure) or model.is_excused

    def among(self, segments: Sequence[Segment]) -> list[Segment]:
        """The segments, with each group that fails only together after the last that has one of its ops."""
        places = {node: at for at, segment in enumerate(segments) for node in (*segment.a, *segment.b)}
        placed = [(float(at), segment) for at, segment in enumerate(segments)]
        placed += [(max(places.get(node, 0) for node in group.b) + 0.5, group) for group in self.subgraphs]
        return [segment for _, segment in sorted(placed, key=lambda item: item[0])]

    def _sentence(self, model: _Model) -> str:
        number, reason = model.failure or (0, "")
        return f"{model.title} fails on {self.comparator.samples[number].label}: {reason}"

    def _reducer(self, model: _Model, number: int) -> Reducer:
        comparator, graph = self.comparator, model.runner.graph
        reference = Runner(graph, runtimes.choose(graph, None))
        errors = self.results.errors if graph is comparator.a.runner.graph else self.results.errors_b
        sides = comparator.start(comparator.samples[number])
        return Reducer.of_runtime(reference, model.runner.runtime, sides, model.side, errors)

    def _acquit_lone_ops(self, model: _Model) -> None:
        """Take back the faults that the runtime has only with ops that are cut out of their model."""
        reducers: dict[int, Reducer] = {}
        is_one_model = model.runner.graph is self.comparator.a.runner.graph
        for segment, layer in list(self.results.faults()):
            if segment.known or not (is_one_model or layer.verdict is Verdict.STOPPED):
                continue
            is_gross = layer.isolated is not None and not layer.isolated.max_rel <= NOTABLE
            if model.failure or is_gross:  # Later ops may hide a gross error on these inputs, and not on others.
                reducer = reducers[layer.sample] = reducers.get(layer.sample) or self._reducer(model, layer.sample)
                if reducer.fails_in_context(reducer.segments_of(segment.b), reducer.segments):
                    continue
            name = model.runner.runtime.name
            self.results.acquit(segment, f"Within the model, {name} runs it rightly.")
            self.notes.append(f"Some ops fail on {name} only when cut out of the model: see the layers' notes.")

    def _reduce(self, model: _Model) -> None:
        number = model.failure[0] if model.failure else model.chaotic or 0
        faults = [(getattr(segment, model.side), layer.verdict) for segment, layer in self.results.faults()]
        known = {node for nodes, _ in faults for node in nodes}
        if not model.runner.runtime.needs_context:
            # The model's own NaN flows on from there, and a fused op need not treat it as a lone one does.
            origins = (name for nodes, verdict in faults if verdict is Verdict.NAN for n in nodes for name in n.writes)
            known.update(descendants(model.runner.graph.nodes, origins))
        reducer, before = self._reducer(model, number), len(self.subgraphs)
        if model.failure and self.comparator.conversion:
            reducer.deadline = time.monotonic() + limits.MAX_REDUCTION_SECONDS
        for subgraph in reducer.reduce(known, sweep_only=not model.failure):
            self._blame(self._renamed(subgraph, model.side), reducer, number, model.runner.runtime.name)
        if reducer.patterns == MOST_PATTERNS:
            self.notes.append(f"The search ended after {MOST_PATTERNS} kinds of fault. There may be more.")
        if reducer.is_late:
            late = f"The search for the ops at fault ended after {limits.MAX_REDUCTION_SECONDS:.0f} s."
            self.problems.append(f"{self._sentence(model)} {late}")
        if not model.failure or len(self.subgraphs) > before or known or reducer.is_late:
            return
        if model.side == "a" or not self._blame_segments(number):
            self.problems.append(f"{self._sentence(model)} No part of it fails, so the file itself is at fault.")

    def _blame_segments(self, number: int) -> bool:
        """Errors that are each within the tolerance may still add up, or turn into NaN."""
        comparator, before = self.comparator, len(self.subgraphs)
        if comparator.b.runner:
            segments = [s for s in comparator.segments if type(s) is Segment and not s.known and s.b]
            sides = comparator.start(comparator.samples[number])
            reducer = Reducer(comparator.b.runner, segments, sides, errors=self.results.errors)
            for subgraph in reducer.reduce():
                self._blame(subgraph, reducer, number, "")
        return len(self.subgraphs) > before

    def _renamed(self, subgraph: Subgraph, side: str) -> Subgraph:
        """With the names of the other side's ops that these stand for."""
        comparator, nodes, other = self.comparator, set(subgraph.b), "ab".replace(side, "")
        own, others = subgraph.names_b, subgraph.names_b
        touched = [segment for segment in comparator.segments if not nodes.isdisjoint(getattr(segment, side))]
        if comparator.graph_b is not comparator.a.runner.graph:
            others = tuple(dict.fromkeys(name for segment in touched for name in getattr(segment, f"names_{other}")))
        names = {f"names_{side}": own, f"names_{other}": others}
        return replace(subgraph, **names, step=touched[-1].step if touched else None, side=side)  # type: ignore[arg-type]

    def _blame(self, subgraph: Subgraph, reducer: Reducer, number: int, runtime: str) -> None:
        trial = subgraph.trial(reducer.sides)
        found = [row for row in trial.layers(subgraph, self.comparator.samples[number]) if row[1].verdict.is_fault]
        if not found:  # A runtime that reads memory which it never wrote does not fail every time.
            return
        link, layer, _ = found[0]
        ops = count(len(subgraph.b), "op")
        if not runtime:
            text = f"These {ops} fail only together: each alone is within the tolerance."
        elif len(subgraph.b) > 1:
            text = f"These {ops} of {subgraph.side.upper()} fail only together, as when {runtime} fuses them."
        else:
            text = f"This op of {subgraph.side.upper()} fails when {runtime} runs it with its default options."
        seen = explain(trial.judge.runner.graph, None, subgraph, layer, *trial.isolated[link])
        self.subgraphs.append(subgraph := replace(subgraph, results=(link,)))
        self.results.clues[subgraph] = (
            Clue("together", text),
            *(clue for clue in seen if clue.kind != "unknown" or layer.note),
        )
        self.results.add(subgraph, link, replace(layer, sample=number))


def _for(runtime: Runtime, judge: DriftJudge) -> DriftJudge:
    """The judge, with what the runtime's precision allows."""
    if runtime.precision is None:
        return judge
    errors, tolerance = allowance(runtime, judge.runner.graph, judge.errors, judge.tolerance)
    return replace(judge, errors=errors, tolerance=tolerance, _runs={})


def _linked(outputs: Outputs, got: Mapping[str, Value]) -> dict[Link, Value]:
    return {link: got[link.b] for link in outputs.want if link.b in got}


def _described(outcome: Check) -> str:
    if outcome.note or not outcome.metrics:
        return outcome.note
    return f"Its error of {outcome.metrics.max_rel:.2g} is more than rounding was measured to cause."
