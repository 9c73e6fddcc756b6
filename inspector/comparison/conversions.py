"""Verifying a conversion: each step alone, the preparation before the steps, and the whole model that they make."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import count, shape_text
from inspector.comparison.align.by_provenance import Plan
from inspector.comparison.comparator import Comparator
from inspector.comparison.execute.runner import Runner
from inspector.comparison.execute.samples import samples_for
from inspector.comparison.interface import type_problems
from inspector.comparison.options import Choice, check_tolerance, side_for
from inspector.comparison.precision.comparator import RoundedComparator
from inspector.comparison.precision.pairing import runtime_for
from inspector.comparison.precision.segments import as_rounded
from inspector.comparison.report import Report
from inspector.comparison.segments import Link, Segment
from inspector.comparison.suspects import try_own_rules
from inspector.conversion.conversion import Conversion
from inspector.graph import Graph, Tensor
from inspector.runtimes.inputs import Inputs, fit_inputs
from inspector.runtimes.runtime import Arrays
from inspector.runtimes.sizing import free_sizes


def compare_conversion(
    conversion: Conversion,
    inputs: Inputs | None = None,
    *,
    runtimes: tuple[Choice, Choice] = (None, None),
    tolerance: float | None = None,
    seed: int = 0,
    min_snr: float | None = None,
) -> Report:
    """Compare a conversion's result with its source, step by step and as a whole. With blockers, it is not ok.

    Without `inputs` it runs on seeded, zero, large and small ones. With dynamic axes, it also runs at other sizes.
    """
    check_tolerance(tolerance)
    source, result = conversion.source, conversion.result
    source.check_usable()
    target = conversion.target.with_data(min_snr=min_snr)
    for_b = runtimes[1] if target.precision is None else runtime_for(result, runtimes[1])
    a, b = side_for(conversion.prepared, runtimes[0], strict=True), side_for(result, for_b, strict=True)
    b.adapt = partial(_inputs_of, result)
    b.groups = [step.emitted for step in conversion.steps]
    samples, notes, caveats = samples_for(source, inputs, seed), [], []
    if free_sizes(source) and len({tuple(sample.shapes) for sample in samples}) == 1:
        notes.append("The dynamic axes were tried at one size only: the source took none of the others tried.")
        caveats.append("only one size was tried")
    is_expanded = any(step.kind == "expand" for step in conversion.steps)
    unexpanded = side_for(source, runtimes[0], strict=True).runner if is_expanded else Runner(source, a.runner.runtime)
    segments = Plan(conversion, unexpanded).segments()
    problems = list(_port_problems(conversion, segments))
    if any(name not in conversion.prepared.tensors for name in result.inputs):
        segments = []  # Nothing can feed it; the problems say so.
    if target.precision is None:
        comparator = Comparator(a, b, segments, samples, tolerance, conversion)
    else:
        segments = as_rounded(segments, conversion.prepared, result)
        comparator = RoundedComparator(
            a, b, segments, samples, tolerance, conversion, min_snr=target.min_snr, is_seeded=inputs is None
        )
    comparator.whole.a.runner = unexpanded
    comparator.run(whole=not problems)
    if inputs is None and target.precision is None and not problems:
        try_own_rules(comparator, conversion.steps)
    if folded := sum(segment.is_quiet for segment in segments):
        notes.append(f"{count(folded, 'constant-folded op')} were compared with the runtime's own values.")
    report = comparator.report((source.title, f"its conversion to {conversion.target.name}"), problems, notes)
    ran_a = " with ".join(dict.fromkeys(runner.runtime.describe() for runner in (a.runner, unexpanded)))
    whole = (model.runner.runtime for model in comparator.whole.b if model.is_chosen)
    ran_b = ", and whole on ".join(dict.fromkeys((b.describe(), *(runtime.describe() for runtime in whole))))
    if target.runtime and all(model.runner.runtime.name != target.runtime for model in comparator.whole.b):
        caveats.append(f"it was not run on {target.runtime}")
    return replace(report, runtimes=(ran_a, ran_b), caveats=(*report.caveats, *caveats))


def _port_problems(conversion: Conversion, segments: list[Segment]) -> Iterator[str]:
    """A conversion keeps the names and shapes of the model's inputs and outputs, and the outputs' types."""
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
    yield from type_problems(source, result, [Link(name, name) for name in ours if name in theirs])
    for name in (*source.inputs, *ours):
        if name in result.tensors and _conflict(source.tensors[name], result.tensors[name], name in source.inputs):
            shapes = shape_text(result.tensors[name].shape), shape_text(source.tensors[name].shape)
            yield f"The result declares {name!r} as {shapes[0]}, not {shapes[1]}."


def _inputs_of(result: Graph, arrays: Arrays) -> Arrays:
    """Those of the source's inputs that the result has. One that does not fit is left for its ops to fail on."""
    taken = {name: values for name, values in arrays.items() if name in result.inputs}
    try:
        return taken | fit_inputs(result, {name: x for name, x in taken.items() if not np.ndim(x)}, partial=True)
    except InputError:
        return taken


def _conflict(ours: Tensor, theirs: Tensor, is_input: bool) -> bool:
    if ours.shape is None or theirs.shape is None:
        return False
    if is_input and (ours.shape, theirs.shape) == ((), (1,)):  # It takes a scalar: see `fit_inputs`.
        return False
    sizes = zip(ours.shape, theirs.shape, strict=False)
    return len(ours.shape) != len(theirs.shape) or any(
        isinstance(b, int) and a != b and (is_input or isinstance(a, int)) for a, b in sizes
    )
