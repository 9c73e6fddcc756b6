"""Verifying a conversion: each step alone, the preparation before the steps, and the whole model that they make."""

from collections.abc import Iterator

import numpy as np

from inspector.base.errors import RunError
from inspector.base.text import count, shape_text
from inspector.comparison import ops
from inspector.comparison.align.by_provenance import Plan
from inspector.comparison.comparator import Comparator, Outputs
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Failure, Runner, computed
from inspector.comparison.execute.samples import Sample, edge_samples, plain_samples, resized_samples
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.detections import are_rows, measure_rows
from inspector.comparison.numerics.metrics import measure
from inspector.comparison.options import Choice, check_tolerance, drift_notes, runner_for
from inspector.comparison.report import Report
from inspector.comparison.segments import Link, Segment, Sides
from inspector.conversion.conversion import Conversion
from inspector.graph import Graph, Tensor
from inspector.runtimes.inputs import Inputs
from inspector.runtimes.sizing import free_sizes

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

    Without `inputs` it runs on seeded, all-zero and large ones. Where axes are free, it also runs at other sizes.
    """
    check_tolerance(tolerance)
    source, result = conversion.source, conversion.result
    source.check_usable()
    a = runner_for(conversion.prepared, runtimes[0], strict=True)
    b = runner_for(result, runtimes[1], strict=True)
    samples, notes = _samples(source, inputs, seed)
    is_expanded = any(step.kind == "expand" for step in conversion.steps)
    unexpanded = runner_for(source, runtimes[0], strict=True) if is_expanded else Runner(source, a.runtime)
    segments = Plan(conversion, unexpanded).segments()

    def start(sample: Sample) -> Sides:
        reference = ActivationCache(a, sample.arrays, looks_back=False)
        given = {name: values for name, values in sample.arrays.items() if name in result.inputs}
        groups = (step.emitted for step in conversion.steps)
        converted = ActivationCache(b, given, groups, fill=reference.__getitem__, looks_back=False)
        return Sides(reference, converted, tolerance)

    problems = list(_port_problems(conversion, segments))
    if any(name not in conversion.prepared.tensors for name in result.inputs):
        segments = []  # Nothing can feed it; the problems say so.
    comparator, outputs = Comparator(a, b, segments, samples, start), Outputs()
    layers, culprits = comparator.run(outputs)
    if not (problems or culprits or any(layer.verdict is Verdict.NOT_COMPARED for layer in layers)):
        problems += _whole_model_problems(b, samples, outputs)
    ran_a = " with ".join(dict.fromkeys(runner.runtime.describe() for runner in (a, unexpanded)))
    if folded := sum(segment.is_quiet for segment in segments):
        notes.append(f"{count(folded, 'op')} that became constants were held to the runtime's own values.")
    return Report(
        source,
        result,
        (source.title, f"its conversion to {conversion.target.name}"),
        (ran_a, b.runtime.describe()),
        tuple(sample.label for sample in samples),
        layers,
        culprits,
        comparator,
        tuple(problems),
        (*notes, *drift_notes(source, layers)),
        conversion,
    )


def _samples(source: Graph, inputs: Inputs | None, seed: int) -> tuple[list[Sample], list[str]]:
    plain = plain_samples(source, inputs, seed)
    edges = edge_samples(source, seed) if inputs is None else []
    resized, notes = resized_samples(source, plain[0], seed), []
    if free_sizes(source) and not resized:
        notes.append("The free axes were tried at one size only: the source took none of the others that were tried.")
    # Real Caffe loads a layer again whenever the size changes.
    is_same_size = all(sample.shapes == plain[-1].shapes for sample in edges)
    return plain + (edges + resized if is_same_size else resized + edges), notes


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


def _whole_model_problems(runner: Runner, samples: list[Sample], outputs: Outputs) -> list[str]:
    """The whole model must give what its steps gave one after another. Memory that layers share can break that.

    How layers share memory depends on neither the sizes nor the values, so the plain samples are enough.
    """
    graph = runner.graph
    detects = ops.any_of(ops.DETECTING, graph.nodes)
    try:
        session = runner.runtime.open(graph)
        for number, sample in enumerate(samples):
            stepwise = outputs.get(number, {})
            if not sample.is_plain or any(isinstance(want, Failure) for want, _ in stepwise.values()):
                continue
            whole = dict(session({name: runner.typed(name, sample.arrays[name]) for name in graph.inputs}))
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
