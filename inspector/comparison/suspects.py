"""Paired ops that differ in type, attributes or constants, and agreed on every sample all the same.

Inputs of the model are searched for one that shows the difference. Feeding the ops directly would prove nothing: the
ops before them may never give such values. What no input shows is listed in the report.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from inspector.base.progress import track
from inspector.comparison.comparator import Comparator
from inspector.comparison.diagnose.static import static_differences
from inspector.comparison.execute.probing import landmarks, probes, shrunk
from inspector.comparison.execute.runner import reads_of
from inspector.comparison.execute.samples import Sample
from inspector.comparison.findings import Clue, Verdict
from inspector.comparison.numerics.tolerances import float_types
from inspector.comparison.segments import Segment
from inspector.conversion.steps import Step
from inspector.graph import FORMATS, Graph, Node, Tensor
from inspector.graph.traversal import ancestors
from inspector.runtimes.runtime import Arrays

_LARGEST = 1e12
_APPROXIMATE = 1e-4
_MOST_SEARCHED = 16
"""Of the ops that differ alike, as in every block of a transformer, the first stands for all. So many kinds are."""


def unshown_differences(comparator: Comparator, *, search: bool) -> list[str]:
    """With `search`, a difference that some input shows becomes a fault, and that input a further sample."""
    a, b = comparator.a.runner.graph, comparator.graph_b
    assert b is not None

    def samples(segment: Segment) -> Iterable[Sample]:
        held = {*float_types(a, segment.a), *(a.tensors[link.a].dtype for link in segment.feeds)}
        is_narrower = not float_types(b, segment.b) <= {*held, np.dtype(np.float64)}  # It would only overflow.
        return () if is_narrower else probing_samples(comparator, b, segment)

    return unshown(comparator, lambda segment: _differences(a, b, segment), samples if search else None)


def try_own_rules(comparator: Comparator, steps: Sequence[Step]) -> None:
    """A user's rule has not been through the op lab, so its steps are searched as two models' differing ops are."""
    a, b = comparator.a.runner.graph, comparator.graph_b
    assert b is not None
    own = {step.index for step in steps if step.rule and not step.rule.builtin}

    def kinds(segment: Segment) -> Iterator[Clue]:
        if type(segment) is Segment and segment.step in own and not any(node.traits.heavy for node in segment.a):
            yield Clue("op", f"{[node.op for node in (*segment.a, *segment.b)]} {landmarks(a, segment.a)}")

    if own:
        unshown(comparator, kinds, partial(probing_samples, comparator, b))


def unshown(
    comparator: Comparator,
    differences: Callable[[Segment], Iterable[Clue]],
    samples: Callable[[Segment], Iterable[Sample]] | None,
) -> list[str]:
    """The differences that none of a segment's `samples` shows. The others become faults."""
    faulty = {segment for segment, _ in comparator.results.faults()}
    kinds: dict[str, list[Segment]] = {}
    for segment in comparator.segments:
        if segment not in faulty and not segment.known and (clues := list(differences(segment))):
            kinds.setdefault(" ".join(clue.text for clue in clues), []).append(segment)
    if samples:
        for segments in track(list(kinds.values())[:_MOST_SEARCHED], "Trying other inputs"):
            found = next((sample for sample in samples(segments[0]) if _shows(comparator, segments[0], sample)), None)
            segments[:] = [other for other in segments if not (found and _shows(comparator, other, found, keep=True))]
    comparator.release()
    return [f"{_title(segments)}: {text}" for text, segments in kinds.items() if segments]


def _differences(a: Graph, b: Graph, segment: Segment) -> tuple[Clue, ...]:
    """Every sample meets all of a filter's weights, and perhaps only a few rows of a table."""
    return static_differences(a, b, segment, weights=not any(node.traits.heavy for node in segment.a))


def _title(segments: list[Segment]) -> str:
    layer = segments[0].blank_layer(segments[0].results[0], Verdict.OK, "")
    return layer.name + (f" and {len(segments) - 1:,} more" if len(segments) > 1 else "")


def probing_samples(comparator: Comparator, b: Graph, segment: Segment) -> Iterator[Sample]:
    """They start from each seeded sample, as each takes other branches; and from a small one, which is all border."""
    a = comparator.a.runner.graph
    names = [*reads_of(a, segment.a), *(link.a for link in segment.results)]
    nodes = tuple(reversed(ancestors(a.nodes, names)))
    is_lenient = a.format != b.format or comparator.conversion is not None
    starts = [sample for sample in comparator.samples if sample.is_plain]
    small = (Sample(f"{x.label} at a small size", less) for x in starts if (less := shrunk(a, x.arrays)))
    for number, start in enumerate(chain(starts, small)):
        found = chain(_changed_rows(a, b, segment, start.arrays), probes(a, nodes, start.arrays, (b, segment.b)))
        for label, arrays in found:
            if FORMATS[b.format].only_float32 and any(map(_is_long, arrays.values())):
                continue
            label += f", in {start.label}" * bool(number)
            yield Sample(label, arrays, False, True, _LARGEST, is_lenient, is_lenient)  # type: ignore[arg-type]


def _changed_rows(a: Graph, b: Graph, segment: Segment, inputs: Arrays) -> Iterator[tuple[str, Arrays]]:
    """Indices of the rows in which two tables differ, for each input that may hold such indices."""
    for (ours, axis), (theirs, _) in zip(_tables(a, segment.a), _tables(b, segment.b), strict=False):
        if ours.shape == theirs.shape:
            rows = np.unique(np.nonzero(ours.read() != theirs.read())[axis])
            for name, values in inputs.items() if rows.size else ():
                if values.dtype.kind in "iu":
                    changed = np.resize(rows, values.shape).astype(values.dtype)
                    yield f"{name!r} pointing at the rows that differ", {**inputs, name: changed}


def _tables(graph: Graph, nodes: Iterable[Node]) -> Iterator[tuple[Tensor, int]]:
    """The constants that these ops look rows up in, in their bodies too, each with the axis of its rows."""
    for node in nodes:
        is_lookup = node.traits.roles.get(1) == "index" and not node.traits.tables
        if is_lookup and (table := graph.tensors[node.inputs[0]]).is_constant:
            yield table, node.attrs.get("axis", 0)
        for _, body in sorted(FORMATS[graph.format].bodies(graph, node).items()):
            yield from _tables(body, body.nodes)


def _shows(comparator: Comparator, segment: Segment, sample: Sample, *, keep: bool = False) -> bool:
    """Whether the segment is at fault on the sample. With `keep`, the report gets that finding."""
    sides = comparator.start(sample)
    trial = segment.again(sides)
    comparator.bodies.record(segment, trial, sample)
    if trial.exceeds(sample.limit) or any(_is_nan(value) for value in trial.judge.feeds.values()):
        return False
    # An input that one model rejects, such as one of another size, may be none that it was made for.
    rows = [row for row in trial.layers(segment, sample) if row[1].verdict in _SHOWN]
    if comparator.conversion:  # A runtime's own functions lose a digit on such values, which is no fault of a rule.
        rows = [row for row in rows if not (row[1].isolated and row[1].isolated.max_rel <= _APPROXIMATE)]
    if keep and rows and not any(sample is known for known in comparator.samples):
        comparator.samples.append(sample)
    for link, layer, _ in rows if keep else ():
        number = next(number for number, known in enumerate(comparator.samples) if known is sample)
        comparator.add(segment, link, replace(layer, sample=number), trial)
    return bool(rows)


_SHOWN = (Verdict.DIFFERS, Verdict.NAN, Verdict.SHAPE)


def _is_long(value: object) -> bool:
    """Whether these are integers with about as many digits as float32 has, or more."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu" and bool((np.abs(value / 2**23) > 1).any())


def _is_nan(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())
