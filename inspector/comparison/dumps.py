"""Comparing a model with the tensors that a device dumped while running it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.files import PathLike
from inspector.base.text import count
from inspector.comparison.align.by_dump_fusion import resolve_fused_names
from inspector.comparison.align.by_dump_names import name_entries
from inspector.comparison.align.by_dump_values import pair_by_values
from inspector.comparison.align.fingerprints import relative_l2_error
from inspector.comparison.align.topology import Topology
from inspector.comparison.align.transposed import drop_unproven_layouts
from inspector.comparison.comparator import Comparator
from inspector.comparison.dump_precision import (
    DeviceSegment,
    adopt_rounded_inputs,
    check_scaled,
    described,
    shown_precision,
    with_weights,
)
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.dump_files import dump_names
from inspector.comparison.execute.dump_side import DumpSide, forms_of
from inspector.comparison.execute.dump_tools import open_dump
from inspector.comparison.execute.runner import reads_of
from inspector.comparison.execute.samples import only_sample
from inspector.comparison.numerics.device import SATURATES, DeviceJudge, Precision
from inspector.comparison.numerics.drift import NOTABLE
from inspector.comparison.numerics.metrics import distance, local_scale, measure
from inspector.comparison.options import Choice, check_tolerance, side_for
from inspector.comparison.report import Report, some
from inspector.comparison.segments import Link, Segment, Sides
from inspector.graph import Graph
from inspector.graph.traversal import ancestors
from inspector.runtimes.filling import FilledInputs
from inspector.runtimes.inputs import Inputs
from inspector.runtimes.runtime import Arrays

_FEW_DIGITS = 4


def compare_dump(
    graph: Graph,
    dump: PathLike | Mapping[str, ArrayLike],
    inputs: Inputs | None = None,
    *,
    runtime: Choice = None,
    tolerance: float | None = None,
) -> Report:
    """Compare dumped tensors with the model's. `inputs` are those that the device had, unless the dump holds them too.

    For the isolated error, the ops between two dumped tensors are fed the device's own values. Unless a `tolerance` is
    given, they are judged at the precision that the dump shows.
    """
    check_tolerance(tolerance)
    graph.check_usable()
    title = "the dump" if isinstance(dump, Mapping) else Path(dump).name
    side, opened = side_for(graph, runtime), open_dump(dump)
    side.looks_back = True
    entries, keys, unread = name_entries(graph, opened.entries, title)
    store = DumpSide(graph, entries, keys)
    if not entries or (keys.keys() <= set(graph.inputs) and not store.spare):
        raise _unrelated(graph, title)
    sample = only_sample(graph, store.dumped_inputs(title, graph.inputs) if inputs is None else inputs)
    if isinstance(sample.arrays, FilledInputs) and (dumped := sample.arrays.filled.keys() & keys.keys()):
        given = {name: values for name, values in sample.arrays.items() if name not in sample.arrays.filled}
        sample = only_sample(graph, {**given, **store.dumped_inputs(title, dumped)})
    running = partial(ActivationCache, side.runner, sample.arrays)
    store.find_layouts(running())
    check_scaled(store, running(), title)
    resolve_fused_names(store, running())
    pair_by_values(store, side.runner, sample.arrays)
    drop_unproven_layouts(store, running())
    if keys.keys() <= set(graph.inputs):
        raise _unrelated(graph, title)
    notes = [*opened.notes, *unread, *_input_notes(store, sample.arrays)]
    precision = shown_precision(store, running()) if tolerance is None else Precision()
    if precision.bits:
        adopt_rounded_inputs(store, sample.arrays)
    segments = list(_segments(store))
    if tolerance is None:
        reference = running()
        precision = with_weights(precision, segments, Sides(reference, store.activations({}, reference), None))
        store.title = f"the device in {described(precision)}"
    store.title += f" (dumped by {opened.tool})" if opened.tool else ""
    comparator = Comparator(side, store, [replace(s, precision=precision) for s in segments], [sample], tolerance)
    # The usual check of the outputs' drift knows only relative errors, and a step or a last digit is an absolute one.
    has_steps = bool(precision.bits or precision.resolutions)
    comparator.run(whole=not has_steps)
    problems = list(_drifted(store, running(), precision)) if has_steps and not comparator.results.has_faults else []
    report = comparator.report((graph.title, title), problems, (*notes, *_notes(store), *_coverage(store, segments)))
    flipped = _changed_outputs(store, running()) if report.ok and has_steps else report.flipped
    caveats = ("the dump lacks an output",) * (not keys.keys() >= set(graph.outputs))
    notes = [*report.notes, *_precision_notes(report, precision)]
    return replace(report, notes=tuple(notes), flipped=flipped, caveats=caveats)


def _drifted(store: DumpSide, cache: ActivationCache, precision: Precision) -> Iterator[str]:
    """Errors that each pass for rounding may add up to a wrong output. One that follows a ranking may jump at a tie."""
    graph = store.graph
    precision = replace(precision, has_half_weights=precision.has_half_weights or precision.name.endswith("float16"))
    for name in (name for name in graph.outputs if name in store.keys and name in graph.producers):
        nodes, want = tuple(ancestors(graph.nodes, [name])), cache[name]
        is_smooth = not any(node.traits.ranking or node.traits.detecting for node in nodes)
        if is_smooth and isinstance(want, np.ndarray) and want.dtype.kind == "f" and want.size:
            got, judge = (
                store.read(name, want),
                DeviceJudge(cache.runner, nodes, cache.feeds(nodes), precision=precision),
            )
            if got.shape == want.shape and judge.drifts(name, want, got):
                yield (
                    f"No layer alone is at fault, yet the output {name!r} is off by {measure(want, got).max_rel:.2g} "
                    "of its largest magnitude, which is more than rounding was measured to cause."
                )


def _changed_outputs(store: DumpSide, cache: ActivationCache) -> int:
    """How many output elements differ visibly, so that a rounded result is not called the same."""
    changed = 0
    for name in (name for name in store.graph.outputs if name in store.keys):
        if isinstance(want := cache[name], np.ndarray) and (got := store.read(name, want)).shape == want.shape:
            changed += int(np.count_nonzero(distance(want, got) > NOTABLE * local_scale(want)))
    return changed


def _unrelated(graph: Graph, title: str) -> InputError:
    example = next((name for tensor, name in dump_names(graph).items() if tensor not in graph.inputs), "conv1")
    return InputError(
        f"{title}: nothing in it is named after a layer of {graph.title}, as {example}.npy would be, or holds the "
        "values of one on these inputs."
    )


def _input_notes(store: DumpSide, inputs: Arrays) -> Iterator[str]:
    for name, want in inputs.items():
        if name in store.keys and want.any() and want.dtype.kind in "fiu":
            got = store.raw(name, want.shape)
            if min((relative_l2_error(want, got, form) for form in forms_of(want, got)), default=np.inf) > 0.05:
                yield f"The dump's own {name!r} is not the given input. Check the device's preprocessing."


def _notes(store: DumpSide) -> Iterator[str]:
    for key, other in store.passed_over.items():
        yield f"{other!r} was compared in place of {key!r}, which seems to hold only a part of that op's work."
    if unused := [repr(store.entries[key].source.removesuffix(".npy")) for key in store.spare]:
        yield f"{count(len(unused), 'dumped tensor')} matched no layer, or repeated another: {some(unused)}."
    if absent := [name for name in store.graph.outputs if name not in store.keys]:
        yield f"The dump lacks the output {absent[0]!r}: the ops after its last tensors were not compared."
    if any(layout.axes for layout in store.layouts.values()):
        yield "The dump holds tensors with their channels in another place than the model does."


def _coverage(store: DumpSide, segments: Sequence[Segment]) -> Iterator[str]:
    nodes = Topology(store.graph).nodes
    dumped = sum(any(name in store.keys for name in node.writes) for node in nodes)
    grouped = len({node for segment in segments for node in segment.a} & set(nodes)) - dumped
    if dumped < len(nodes):
        rest = {"compared only together with a later one": grouped, "not compared": len(nodes) - dumped - grouped}
        fates = " and ".join(f"{n:,} {'was' if n == 1 else 'were'} {fate}" for fate, n in rest.items() if n)
        yield f"The dump covers {dumped:,} of {count(len(nodes), 'layer')}; {fates}."


def _precision_notes(report: Report, precision: Precision) -> Iterator[str]:
    if (name := described(precision)) != "float32":
        yield f"By its values, the device computes in {name}. An error within that rounding is no fault."
    elif len(report.culprits) > 2 and all(c.layer.isolated and c.layer.isolated.snr_db > 25 for c in report.culprits):
        yield "The dump's values show no rounding. If the device rounds inside its layers, give a tolerance."
    if (digits := precision.digits) and min(digits) < _FEW_DIGITS:
        unit = "decimal" if digits.decimals <= digits.significant else "significant digit"
        yield f"The dump's numbers have {count(min(digits), unit)}. A fault below their last digit cannot be seen."
    if clipped := [layer.name for layer in report.layers if SATURATES in layer.note and not layer.verdict.is_fault]:
        yield f"A few values lie beyond the range that the device was calibrated for, in {some(clipped)}."


def _segments(store: DumpSide) -> Iterator[DeviceSegment]:
    graph, keys, topology = store.graph, store.keys, Topology(store.graph, everything=True)
    for name in [name for node in topology.nodes for name in node.writes if name in keys]:
        nodes = store.behind(topology, name)
        reads = (read for read in reads_of(graph, nodes) if read in graph.producers or read in store.rounded_inputs)
        feeds = tuple(Link(read, keys[read]) for read in reads if read in keys)
        names = tuple(node.name for node in nodes)
        yield DeviceSegment(nodes, (), feeds, (Link(name, keys[name]),), names, (keys[name],))
