"""Cutting two models that were made apart into segments. This is the way in to the rest of the package."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from inspector.comparison.align.alignment import Alignment
from inspector.comparison.align.by_names import named_pairs
from inspector.comparison.align.by_structure import op_by_op
from inspector.comparison.align.by_values import Pairing
from inspector.comparison.align.ports import pair_outputs
from inspector.comparison.diagnose.static import static_differences
from inspector.comparison.segments import Link, Segment, Sides
from inspector.graph import Graph


class AlignedModels(NamedTuple):
    segments: list[Segment]
    """In side a's topological order."""
    lacking: list[str]
    """The outputs of side a that side b has nothing for."""
    looks_back: bool
    """Whether the segments may ask for a tensor again after its last reader has run."""


def align_models(sides: Sides, inputs: Sequence[Link], given: Mapping[str, str]) -> AlignedModels:
    """Pair the tensors of two models. `given` comes from `given_pairs`. `sides` is run only if that is needed."""
    a, b = sides.a.graph, sides.b.graph
    twins = op_by_op(a, b, inputs)
    partners = {link.b: link.a for link in (*inputs, *(link for segment in twins or () for link in segment.results))}
    if twins and any(partners[theirs] != ours for theirs, ours in given.items()):
        twins, partners = None, {link.b: link.a for link in inputs}
    # Two ops that differ may make up for each other, as after weight equalization. Only their values can tell.
    if twins is not None and (a is b or not _several_differ(a, b, twins)):
        return AlignedModels(twins, [], looks_back=False)
    alignment = Alignment(sides, inputs, given)
    named = named_pairs(alignment.a, alignment.b, {link.b: link.a for link in inputs})
    Pairing(alignment, partners | named).run()
    lacking = list(pair_outputs(alignment))
    merged: dict[object, Segment] = {}
    for segment in alignment.segments:  # The results of one op were found one by one.
        key = (segment.a, segment.b) if segment.a and segment.b else segment
        merged[key] = replace(segment, results=merged[key].results + segment.results) if key in merged else segment
    segments = sorted(merged.values(), key=lambda segment: alignment.a.place(segment.results[0].a))
    return AlignedModels(segments, lacking, looks_back=True)


def _several_differ(a: Graph, b: Graph, twins: Sequence[Segment]) -> bool:
    differing = (segment for segment in twins if static_differences(a, b, segment, weights=True))
    return len(list(islice(differing, 2))) > 1
