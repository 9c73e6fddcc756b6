"""Comparing two models of any formats, or one model on two runtimes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from inspector.base.errors import InputError
from inspector.comparison.align.by_names import given_pairs
from inspector.comparison.align.layouts import SAME
from inspector.comparison.align.merging import without_false_pairs
from inspector.comparison.align.models import align_models
from inspector.comparison.align.ports import input_layout, input_names
from inspector.comparison.comparator import Comparator
from inspector.comparison.diagnose.constants import traced
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.samples import Sample, plain_samples, samples_for
from inspector.comparison.interface import OTHER_INTERFACE, interface_notes, lost_inputs, output_links, type_problems
from inspector.comparison.options import Choice, check_tolerance, side_for
from inspector.comparison.precision.comparator import RoundedComparator
from inspector.comparison.precision.pairing import is_lowered, pair_models, runtime_for
from inspector.comparison.precision.suspects import rounded_differences
from inspector.comparison.report import Report
from inspector.comparison.segments import Link, Sides, laid_out
from inspector.comparison.suspects import unshown_differences
from inspector.graph import Graph
from inspector.runtimes.inputs import Inputs, read_inputs

_UNPAIRED = (
    "B has a lower precision, but not A's ops, so rounding counts as a difference. For damage and advice, compare it "
    "with the float32 model that it was made from."
)


def compare_graphs(
    a: Graph,
    b: Graph,
    inputs: Inputs | None = None,
    *,
    runtimes: tuple[Choice, Choice] = (None, None),
    tolerance: float | None = None,
    seed: int = 0,
    pairs: Mapping[str, str] | None = None,
    min_snr: float | None = None,
) -> Report:
    """Compare `b` with `a`, by layer and whole. They may differ in format, names, fusing and the order of their axes.

    `inputs` are for either, and default to seeded ones. Give one graph twice, and two `runtimes`, to compare those.
    `pairs` maps tensor or op names of `a` to those of `b`, and overrides the pairing by names and values.
    Where `b` has a lower precision, `min_snr` is what its outputs must reach, in dB.
    """
    check_tolerance(tolerance)
    a.check_usable()
    b.check_usable()
    is_lower = is_lowered(a, b)
    side_a, side_b = side_for(a, runtimes[0]), side_for(b, runtime_for(b, runtimes[1]) if is_lower else runtimes[1])
    given, is_given = given_pairs(a, b, pairs), inputs is not None
    names = input_names(a, b, given)
    samples = _samples(a, b, names, inputs, seed)
    first = samples[0].arrays
    links = [Link(ours, theirs, input_layout(b, theirs, first[ours].shape)) for theirs, ours in names.items()]
    side_b.adapt = lambda arrays: {link.b: cast(np.ndarray, laid_out(link, arrays[link.a])) for link in links}
    titles = _titles(a, b, (side_a.runner.runtime.name, side_b.runner.runtime.name))
    if is_lower and all(link.layout == SAME for link in links) and (pairing := pair_models(a, b, names, given)):
        side_a.looks_back = side_b.looks_back = True
        options: dict[str, Any] = {"pairing": pairing, "min_snr": min_snr, "is_seeded": not is_given}
        rounded = RoundedComparator(side_a, side_b, pairing.segments, samples, tolerance, **options)
        rounded.run()
        report = rounded.report(titles, differences=rounded_differences(rounded, pairing, search=not is_given))
        ports = [Link(link.a, link.b) for link in output_links(a, b, pairing.segments)]
        return _with_interface(report, b, links, ports)
    if min_snr is not None:
        raise InputError(f"--min-snr is for a float32 model and its own form in a lower precision. {b.title} is not.")
    caches = (ActivationCache(side.runner, side.inputs(first)) for side in (side_a, side_b))
    segments, lacking, looks_back = align_models(Sides(next(caches), next(caches), tolerance), links, given)
    side_a.looks_back = side_b.looks_back = looks_back
    while True:
        comparator = Comparator(side_a, side_b, segments, samples, tolerance, is_about_given_inputs=a is b and is_given)
        comparator.run()
        differences = unshown_differences(comparator, search=not is_given)
        if pairs or (merged := without_false_pairs(comparator)) is None:
            break
        segments = merged
    lacking += lost_inputs(a, b, names)
    problems = [f"B has no output for {name!r}." for name in lacking]
    report = comparator.report(titles, problems, [_UNPAIRED] * is_lower, differences)
    report = _with_interface(report, b, links, output_links(a, b, segments))
    if inputs is None and any(clue.kind == "quantization" for culprit in report.culprits for clue in culprit.clues):
        notes = ["Seeded inputs may lie outside the range that the model was calibrated for. Give real ones."]
        report = replace(report, notes=(*report.notes, *notes))
    return replace(report, culprits=tuple(traced(a, b, culprit) for culprit in report.culprits))


def _samples(a: Graph, b: Graph, names: Mapping[str, str], inputs: Inputs | None, seed: int) -> list[Sample]:
    """Samples for side a, from inputs that are named and shaped for either side."""
    if inputs is None:
        return samples_for(a, None, seed, None if a is b else b, names)
    try:
        return plain_samples(a, inputs, seed)
    except InputError as error:
        try:
            turned = [
                {ours: input_layout(a, ours, s[theirs].shape).to_b(s[theirs]) for theirs, ours in names.items()}
                for s in read_inputs(b, inputs)
            ]
            return plain_samples(a, turned, seed)
        except InputError:
            raise error from None


def _with_interface(report: Report, b: Graph, inputs: Sequence[Link], outputs: Sequence[Link]) -> Report:
    a, compared = report.a, {*b.inputs, *(link.b for link in outputs)}
    notes = [*interface_notes(a, b, inputs, outputs)]
    notes += [f"B has a further output, {name!r}." for name in b.outputs if name not in compared]
    return replace(
        report,
        problems=(*report.problems, *type_problems(a, b, outputs)),
        notes=(*notes, *report.notes),
        caveats=(*report.caveats, *[OTHER_INTERFACE] * bool(notes)),
    )


def _titles(a: Graph, b: Graph, runtimes: tuple[str, str]) -> tuple[str, str]:
    if a is b:
        return f"{a.title} on {runtimes[0]}", f"{b.title} on {runtimes[1]}"
    if a.title == b.title and a.files and b.files:
        first, second = (graph.files[0].absolute().parent for graph in (a, b))
        if first.name != second.name:
            return f"{first.name}/{a.title}", f"{second.name}/{b.title}"
    return a.title, b.title
