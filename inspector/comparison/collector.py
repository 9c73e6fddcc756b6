"""Gathering what every sample showed into a report's layers and culprits."""

from collections.abc import Iterable
from dataclasses import replace

from inspector.comparison import ops
from inspector.comparison.findings import Clue, Culprit, Layer, Verdict
from inspector.comparison.report import badness
from inspector.comparison.segments import Link, Segment

_NAMED_OPS = 4


class ResultCollector:
    def __init__(self) -> None:
        self.clues: dict[Segment, tuple[Clue, ...]] = {}
        """For each segment at fault, the evidence from the first sample that showed it."""
        self.places: list[tuple[Segment, Link]] = []
        """What each gathered layer was made from."""
        self._rows: dict[tuple[Segment, Link], Layer] = {}

    def add(self, segment: Segment, link: Link, layer: Layer, *, is_edge: bool = False) -> None:
        known = self._rows.get((segment, link))
        self._rows[segment, link] = _worse(known, layer, is_edge) if known else layer

    def gather(self, segments: Iterable[Segment]) -> tuple[tuple[Layer, ...], tuple[Culprit, ...]]:
        layers: list[Layer] = []
        culprits = []
        for segment in segments:
            first = len(layers)
            for link in segment.results:
                layer = self._rows[segment, link]
                if not (segment.is_quiet and layer.verdict is Verdict.OK):
                    layers.append(replace(layer, index=len(layers)))
                    self.places.append((segment, link))
            if faults := [layer for layer in layers[first:] if layer.verdict.is_fault]:
                worst = max(faults, key=badness)
                culprits.append(Culprit(segment.names_a, segment.names_b, worst, self.clues[segment]))
        return tuple(layers), tuple(_merged(culprits))


def blank_layer(segment: Segment, link: Link, verdict: Verdict, note: str) -> Layer:
    """A layer without figures. It is named after the first of its ops that does more than rearrange."""
    nodes, names = (segment.a, set(segment.names_a)) if segment.a else (segment.b, set(segment.names_b))
    named = [node for node in nodes if node.name in names] or nodes
    working = [node for node in named if node.op not in ops.MOVES] or named
    name = working[0].name if working else link.a
    op = " + ".join(node.op for node in named[:_NAMED_OPS]) + " + …" * (len(named) > _NAMED_OPS)
    return Layer(0, name, op, segment.names_a, segment.names_b, link.a, link.b, verdict, note=note, step=segment.step)


def _worse(known: Layer, new: Layer, is_edge: bool) -> Layer:
    """One row for a layer that has now been seen on another sample."""
    if is_edge:
        # A reference that cannot take an edge case says nothing about the other side.
        worse = new if new.verdict.is_fault and not known.verdict.is_fault else known
    else:
        worse = max(known, new, key=badness)
    drifts = [layer.accumulated for layer in (known, new) if layer.accumulated]
    drift = max(drifts, key=lambda metrics: (metrics.unmatched, metrics.max_rel), default=None)
    return replace(worse, accumulated=drift, weak=known.weak and new.weak)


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
