"""Gathering what every sample showed into a report's layers and culprits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from inspector.comparison.findings import Clue, Culprit, Layer, Verdict
from inspector.comparison.report import badness
from inspector.comparison.segments import Link, Segment


class ResultCollector:
    def __init__(self) -> None:
        self.clues: dict[Segment, tuple[Clue, ...]] = {}
        """For each segment at fault, the evidence from the first sample that showed it."""
        self.places: list[tuple[Segment, Link]] = []
        """What each gathered layer was made from."""
        self._rows: dict[tuple[Segment, Link], Layer] = {}
        self.errors: dict[str, float] = {}
        """By side a's tensor, the largest relative error that was put down to rounding."""
        self.errors_b: dict[str, float] = {}
        """The same, by side b's tensor."""
        self.has_faults = False

    def add(self, segment: Segment, link: Link, layer: Layer, *, is_edge: bool = False) -> None:
        known = self._rows.get((segment, link))
        self._rows[segment, link] = _worse(known, layer, is_edge) if known else layer
        self.has_faults |= layer.verdict.is_fault
        if layer.verdict is Verdict.OK and layer.isolated and layer.isolated.max_abs:
            largest = layer.tolerance or float(layer.isolated.max_abs == 1)  # A tie moves an integer by one step.
            self.add_rounding(link, min(10 ** min(-layer.isolated.snr_db / 20, 0), largest))

    def add_rounding(self, link: Link, error: float) -> None:
        if error > self.errors.get(link.a, 0.0):
            self.errors[link.a] = self.errors_b[link.b] = error

    def faults(self) -> Iterator[tuple[Segment, Layer]]:
        return ((segment, layer) for (segment, _), layer in self._rows.items() if layer.verdict.is_fault)

    def acquit(self, segment: Segment, note: str) -> None:
        """Take back a segment's faults. What its figures were stays in the note."""
        for link in segment.results:
            if (layer := self._rows[segment, link]).verdict.is_fault:
                alone = f"{note} Alone, its verdict is '{layer.verdict}'. {layer.note}".strip()
                cleared = replace(layer, verdict=Verdict.OK, isolated=None, accumulated=None)
                self._rows[segment, link] = replace(cleared, note=alone)
        self.has_faults = any(self.faults())

    def blame(self, segment: Segment, clue: Clue) -> None:
        """Make a fault of a segment whose figures were within the tolerance."""
        key = segment, segment.results[0]
        self._rows[key] = replace(self._rows[key], verdict=Verdict.DIFFERS, tolerance=0.0, note=clue.text)
        self.clues[segment], self.has_faults = (clue,), True

    def leave_uncompared(self, segment: Segment, reason: str) -> None:
        for link in segment.results:
            if (layer := self._rows[segment, link]).verdict is Verdict.OK:
                self._rows[segment, link] = replace(layer, verdict=Verdict.NOT_COMPARED, note=reason)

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


def _worse(known: Layer, new: Layer, is_edge: bool) -> Layer:
    """One row for a layer that has now been seen on another sample."""
    if {known.verdict, new.verdict} == {Verdict.OK, Verdict.NOT_COMPARED} and (known.weak or new.weak):
        # A tensor that is all NaN on one sample has still been compared if another gave it telling values.
        good, other = (known, new) if known.verdict is Verdict.OK else (new, known)
        worse = good if (other.weak and not good.weak) or (is_edge and other is new) else other
    elif is_edge:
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
