"""Verifying a conversion: each step alone, the preparation before the steps, and the whole model that they make."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from inspector.base.errors import RunError
from inspector.base.text import count, shape_text
from inspector.comparison import ops
from inspector.comparison.bench import Bench
from inspector.comparison.detections import are_rows, measure_rows
from inspector.comparison.findings import Verdict
from inspector.comparison.judging import Judge
from inspector.comparison.metrics import measure
from inspector.comparison.options import Choice, check_tolerance, drift_notes, runner_for
from inspector.comparison.report import Report
from inspector.comparison.running import Failure, Flow, Runner, computed, reads_of
from inspector.comparison.samples import Sample, edge_samples, plain_samples, resized_sample
from inspector.comparison.segments import Link, Pair, Segment, Sides, Trial
from inspector.conversion.conversion import Conversion
from inspector.conversion.steps import Step
from inspector.graph import Graph, Node, Tensor
from inspector.runtimes.inputs import Inputs
from inspector.runtimes.seeding import free_sizes

_WHOLE_TOLERANCE = 1e-4


def compare_conversion(
    conversion: Conversion,
    inputs: Inputs | None = None,
    *,
    runtimes: tuple[Choice, Choice] = (None, None),
    tolerance: float | None = None,
    seed: int = 0,
) -> Report:
    """Hold a conversion's result to its source, step by step. With blockers, it goes as far as it can and is not ok.

    Without `inputs` it runs on seeded, all-zero and large ones. Where axes are free, it also runs at a second size.
    """
    check_tolerance(tolerance)
    source, result = conversion.source, conversion.result
    source.check_usable()
    a = runner_for(conversion.prepared, runtimes[0], strict=True, spare=True)
    b = runner_for(result, runtimes[1], strict=True)
    samples, notes = _samples(source, inputs, seed)
    segments = _Plan(conversion, Runner(source, a.runtime, a.spare)).segments()

    def start(sample: Sample) -> Sides:
        reference = Flow(a, sample.arrays)
        given = {name: values for name, values in sample.arrays.items() if name in result.inputs}
        converted = Flow(b, given, (step.emitted for step in conversion.steps), fill=reference.__getitem__)
        return Sides(reference, converted, tolerance)

    problems = list(_port_problems(conversion, segments))
    if any(name not in conversion.prepared.tensors for name in result.inputs):
        segments = []  # Nothing can feed it; the problems say so.
    bench = Bench(a, b, segments, samples, start, keeps_outputs=True)
    layers, culprits = bench.run()
    if not (problems or culprits or any(layer.verdict is Verdict.NOT_COMPARED for layer in layers)):
        problems += _whole_model_problems(bench)
    bench.outputs_b.clear()
    if folded := sum(segment.is_quiet for segment in segments):
        notes.append(f"{count(folded, 'op')} that became constants were held to the runtime's own values.")
    return Report(
        source,
        result,
        (source.title, f"its conversion to {conversion.target.name}"),
        (a.describe(), b.describe()),
        tuple(sample.label for sample in samples),
        layers,
        culprits,
        bench,
        tuple(problems),
        (*notes, *drift_notes(source, layers)),
        conversion,
    )


def _samples(source: Graph, inputs: Inputs | None, seed: int) -> tuple[list[Sample], list[str]]:
    samples, notes = plain_samples(source, inputs, seed), []
    if resized := resized_sample(source, samples, seed):
        samples.append(resized)
    elif free_sizes(source):
        notes.append("The free axes were tried at one size only: the source took none of the others that were tried.")
    return samples + (edge_samples(source, seed) if inputs is None else []), notes


@dataclass(frozen=True, eq=False)
class _Constant(Segment):
    """An op whose results were worked out while converting."""

    values: Mapping[str, Tensor] = field(default_factory=dict)

    def trial(self, sides: Sides) -> Trial:
        feeds = sides.a.feeds(self.a)
        want = sides.a.runner.run(self.a, feeds, self.values)
        pairs = {link: (want[link.a], self.values[link.a].read()) for link in self.results}
        types = frozenset(tensor.dtype for tensor in self.values.values() if tensor.dtype is not None)
        return Trial(Judge(sides.a.runner, self.a, feeds, (), types, sides.tolerance), pairs, pairs)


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


class _Plan:
    """Turns the record of the steps into segments, in the running order of the source."""

    def __init__(self, conversion: Conversion, source: Runner) -> None:
        self.conversion, self.source = conversion, source
        self.prepared, self.result = conversion.prepared, conversion.result
        self.writers = {name: step for step in conversion.steps for name in step.tensors}
        self.became = {name: name for name in self.result.inputs}
        self.became.update((name, step.tensors[name]) for name, step in self.writers.items())

    def segments(self) -> list[Segment]:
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
        results = tuple(Link(name, name) for name in values)
        return _Constant((node,), (), (), results, (node.name,), (), step.index, is_quiet=True, values=values)

    def _converted(self, step: Step) -> Iterator[Segment]:
        names = step.origins, tuple(node.name for node in step.emitted)
        if not step.status.converted:
            result = (*step.consumed[0].writes, "")[0]
            known = Verdict.NOT_COMPARED, f"It was not converted: {step.reason}"
            yield Segment(step.consumed, (), (), (Link(result, ""),), *names, step.index, known)
            return
        if step.constants:
            results = tuple(Link(name, name) for name in step.constants)
            yield _Constant(step.consumed, (), (), results, *names, step.index, values=step.constants)
        written = {name for node in step.emitted for name in node.writes}
        results = tuple(Link(*names) for names in step.tensors.items())
        if step.kind == "finish":
            results = tuple(Link(name, name) for name in self.prepared.outputs if name in written)
        needed = [*reads_of(self.result, step.emitted), *(link.b for link in results if link.b not in written)]
        feeds = tuple(Link(step.inputs[name], name) for name in dict.fromkeys(needed) if name in step.inputs)
        segment = Segment(step.consumed, step.emitted, feeds, results, *names, step.index)
        # A step alone is fed by the record. That proves something only if the model is wired as the record says.
        for name in needed:
            if name not in step.inputs or not self._stands_for(name, step.inputs[name]):
                reason = f"It reads {name!r}, which does not stand for any operand of the source op."
                segment = replace(segment, known=(Verdict.WIRING, reason))
        yield segment

    def _stands_for(self, name: str, source: str) -> bool:
        if name == self.became.get(source):
            return True
        # An output that had to be copied has two tensors. Later ops read the one that the copy was made from.
        step = self.writers.get(source) if source in self.prepared.outputs else None
        return step is not None and any(name in node.inputs for node in step.emitted)


def _port_problems(conversion: Conversion, segments: list[Segment]) -> Iterator[str]:
    """A conversion keeps the names and shapes of the model's inputs and outputs."""
    source, result = conversion.source, conversion.result
    if conversion.blockers:
        yield f"The conversion has {count(len(conversion.blockers), 'blocker')}, so its result is not the whole model."
        return
    yield from (f"The result lacks the input {name!r}." for name in source.inputs if name not in result.inputs)
    yield from (f"The result has an extra input, {name!r}." for name in result.inputs if name not in source.inputs)
    # In Caffe an input is an output exactly when nothing reads it, whatever the source says.
    ours, theirs = ([name for name in graph.outputs if name not in source.inputs] for graph in (source, result))
    compared = {link for segment in segments if type(segment) is Segment for link in segment.results}
    for name in ours:
        if name not in theirs:
            yield f"The result lacks the output {name!r}."
        elif Link(name, name) not in compared:
            yield f"No step accounts for the output {name!r}."
    yield from (f"The result has an extra output, {name!r}." for name in theirs if name not in ours)
    for name in (*source.inputs, *ours):
        if name in result.tensors and _conflict(source.tensors[name], result.tensors[name], name in source.inputs):
            shapes = shape_text(result.tensors[name].shape), shape_text(source.tensors[name].shape)
            yield f"The result declares {name!r} as {shapes[0]}, not {shapes[1]}."


def _conflict(ours: Tensor, theirs: Tensor, is_input: bool) -> bool:
    if ours.shape is None or theirs.shape is None:
        return False
    sizes = zip(ours.shape, theirs.shape, strict=False)
    return len(ours.shape) != len(theirs.shape) or any(
        isinstance(b, int) and a != b and (is_input or isinstance(a, int)) for a, b in sizes
    )


def _whole_model_problems(bench: Bench) -> list[str]:
    """The whole model must give what its steps gave one after another. Memory that layers share can break that."""
    graph = bench.b.graph
    detects = ops.any_of(ops.DETECTING, graph.nodes)
    try:
        session = bench.b.runtime.open(graph)
        for sample, stepwise in zip(bench.samples, bench.outputs_b, strict=True):
            if sample.limit < np.inf or any(isinstance(want, Failure) for want, _ in stepwise.values()):
                continue
            whole = dict(session({name: bench.b.typed(name, sample.arrays[name]) for name in graph.inputs}))
            for name, pair in stepwise.items():
                want, got = map(computed, pair)
                # Rounding that differs between the two runs is magnified no more than that between the two models.
                error = _error(got, whole[name], detects)
                if error > _WHOLE_TOLERANCE and (error > 10 * _error(want, got, detects) or error == np.inf):
                    return [f"Run as a whole on {sample.label}, the result gives another {name!r} than its steps do."]
    except RunError as error:
        return [f"The result does not run as a whole: {error}"]
    return []


def _error(want: np.ndarray, got: np.ndarray, detects: bool) -> float:
    if detects and are_rows(want, got):
        return measure_rows(want, got, _WHOLE_TOLERANCE).unmatched
    if want.shape != got.shape:
        return np.inf
    metrics = measure(want, got)
    return np.inf if metrics.unmatched else metrics.max_rel
