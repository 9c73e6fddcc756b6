"""Choosing the layers to put back in float32: by estimate first, and then by real runs."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from itertools import chain, combinations

import numpy as np

from inspector.base.errors import VerificationError
from inspector.base.progress import track
from inspector.comparison.precision.findings import Mix, Point
from inspector.comparison.precision.segments import RoundedSegment
from inspector.comparison.precision.snr import check_min_snr, decibels, snr_text
from inspector.comparison.precision.splicing import spliced, unrounded_result
from inspector.comparison.precision.study import Source, Study

Freed = frozenset[RoundedSegment]

_OPS_COST = 0.8
"""What all layers together cost beside their multiply-adds, as a share of those: each brings conversions with it."""

_DOUBT = 0.5
"""In dB, how far an estimate may fall short and still be worth a real run."""

_MOST_TRIES, _HOPEFUL_TRIES = 24, 2
_PAIRED = 6
"""Of so many of the dearest layers, two at a time are tried without."""


class Search:
    def __init__(self, study: Study, *, keeps_results: bool = False) -> None:
        """For `keeps_results`, see `spliced`."""
        self.study, self.pairing, self.keeps_results = study, study.pairing, keeps_results
        self._measured: dict[tuple[Freed, bool], float] = {}

    @cached_property
    def needs(self) -> Mapping[Source, Freed]:
        """The segments that must be in float32 for each source of noise to be gone."""
        return {source: self._needs(source) for source in self.study.noise}

    def _needs(self, source: Source) -> Freed:
        if isinstance(source, RoundedSegment):
            return frozenset([source])
        site = self.pairing.sites[source.rounding]
        if (writer := site.writer) is None:
            return frozenset(source.readers)
        is_shared = len(source.readers) < len(site.readers)
        if self.keeps_results or site.is_output:
            return frozenset((writer, *site.readers))
        holders = (link.b for link, roundings in writer.rounded.items() if source.rounding in roundings)
        can_stay = all(unrounded_result(self.pairing, writer, holder, is_shared) for holder in holders)
        return frozenset(source.readers if can_stay else (writer, *source.readers))

    def _noise(self, freed: Freed) -> tuple[float, dict[Source, float]]:
        """The noise that is left, and how much of it would go with each source alone."""
        left = {source: self.study.noise[source] for source, needs in self.needs.items() if not needs <= freed}
        segments, overlaps = self.study.overlaps
        is_rounded = np.array([segment not in freed for segment in segments], float)
        shared = overlaps @ is_rounded * is_rounded
        total = math.fsum(left.values()) + float(shared.sum())
        left.update(
            {s: max(left[s] + 2 * x, left[s] / 100) for s, x in zip(segments, shared, strict=True) if s in left}
        )
        return total, left

    def estimate(self, freed: Freed) -> float:
        return decibels(self._noise(freed)[0])

    @cached_property
    def _costs(self) -> Mapping[RoundedSegment, float]:
        moves = {segment: all(node.traits.copies for node in segment.a) for segment in self.pairing.segments}
        each = _OPS_COST / len(moves)
        return {s: share + each * (0.01 if moves[s] else 1) for s, share in self.study.costs.items()}

    def cost(self, segments: Freed) -> float:
        return math.fsum(map(self._costs.__getitem__, segments))

    def _greedy(self, freed: Freed, barred: Collection[RoundedSegment] = (), allowed: float = 0.0) -> Iterator[Freed]:
        """Ever larger sets. Each step removes the most noise for its cost; noise below what is `allowed` may stay."""
        left = dict(self.needs)
        while left := {source: rest for source, needs in left.items() if (rest := needs - freed)}:
            (total, noise), gains = self._noise(freed), dict[Freed, float]()
            for source, step in left.items():
                gains[step] = gains.get(step, 0.0) + noise[source]
            excess = total - allowed if allowed else math.inf
            by_member: dict[RoundedSegment, list[Freed]] = {}
            for step in gains:
                by_member.setdefault(next(iter(step)), []).append(step)
            worth = {
                step: min(math.fsum(gains[x] for s in step for x in by_member.get(s, ()) if x <= step), excess)
                / self.cost(step)
                for step in gains
                if step.isdisjoint(barred)
            }
            if not worth:
                return
            yield (freed := freed | max(worth, key=worth.__getitem__))

    @cached_property
    def path(self) -> list[Freed]:
        """From no layer in float32 to all."""
        nothing = frozenset[RoundedSegment]()
        return list(dict.fromkeys([nothing, *self._greedy(nothing), frozenset(self.pairing.segments)]))

    @cached_property
    def curve(self) -> tuple[Point, ...]:
        """A point for each step of the path."""
        return tuple(Point(self.study.share(freed), self.estimate(freed), len(freed)) for freed in self.path)

    def measured(self, freed: Freed, fused: bool = True) -> float:
        if (freed, fused) not in self._measured:
            graph = spliced(self.pairing, freed, keeps_results=self.keeps_results)
            self._measured[freed, fused] = self.study.measured(graph, fused=fused)
        return self._measured[freed, fused]

    def at(self, index: int) -> Mix:
        """The model at a point of the curve."""
        return self.study.mixed(self.path[index], self.measured(self.path[index]))

    def mix(self, min_snr: float) -> Mix:
        check_min_snr(min_snr)
        freed = self.freed_for(min_snr)
        return self.study.mixed(freed, self.measured(freed))

    def freed_for(self, min_snr: float) -> Freed:
        """Other devices fuse other ops, so the model must also reach the ratio with none fused."""

        def worse(freed: Freed) -> float:
            is_fusing = self.study.runtimes[1].optimises
            return min(self.measured(freed), self.measured(freed, False) if is_fusing else math.inf)

        freed = self._search(min_snr, self.measured)
        return freed if worse(freed) >= min_snr else self._search(min_snr, worse)

    def _search(self, min_snr: float, measure: Callable[[Freed], float]) -> Freed:
        if measure(nothing := frozenset[RoundedSegment]()) >= min_snr:
            return nothing
        path, estimates = self.path, [point.snr_db for point in self.curve]
        low, high, bias = 0, len(path), 0.0
        """The first falls short, and the second does not."""
        for turn in track(range(3 + len(path).bit_length()), "Searching for a mix"):
            if high - low > 1:
                guess = next((at for at in range(low + 1, high) if estimates[at] + bias >= min_snr), high - 1)
                at = guess if turn < 3 else (low + high) // 2
                low, high = (low, at) if measure(path[at]) >= min_snr else (at, high)
                bias = gap if math.isfinite(gap := measure(path[at]) - estimates[at]) else bias
        if high == len(path):
            best = snr_text(measure(path[-1]))
            raise VerificationError(f"No mix reaches {min_snr:g} dB: with every layer in float32 it is {best}.")
        return self._improved(path[high], min_snr, measure)

    def _improved(self, freed: Freed, min_snr: float, measure: Callable[[Freed], float]) -> Freed:
        """The last step usually overshoots. Cheaper neighbours are run for as long as one looks good enough."""
        failed, last = list[Freed](), freed
        for _ in track(range(_MOST_TRIES), "Trying cheaper mixes"):
            bias = gap if math.isfinite(gap := measure(last) - self.estimate(last)) else 0.0
            doubt = _DOUBT * (len(failed) < _HOPEFUL_TRIES)
            hopeful = (
                other
                for other in self._neighbours(freed, min_snr - bias - doubt)
                if not any(other <= known for known in failed)
            )
            if (best := min(hopeful, key=self.cost, default=None)) is None:
                break
            if measure(last := best) >= min_snr:
                freed = best
            else:
                failed.append(best)
        return freed

    def _neighbours(self, freed: Freed, least: float) -> Iterator[Freed]:
        """Cheaper sets with at least this estimate: a layer or two fewer, and perhaps others in their place."""
        order, cost = [s for s in self.pairing.segments if s in freed], self.cost(freed)
        dearest = sorted(order, key=lambda segment: -self.study.costs[segment])[:_PAIRED]
        for dropped in (*combinations(order, 1), *combinations(dearest, 2)):
            other = self._useful(freed.difference(dropped))
            for step in chain([other], self._greedy(other, dropped, 10 ** (-least / 10))):
                if self.cost(step) >= cost:
                    break
                if self.estimate(step) >= least:
                    yield step
                    break

    def _useful(self, freed: Freed) -> Freed:
        """Without the layers that remove no rounding."""
        return frozenset(segment for needs in self.needs.values() if needs <= freed for segment in needs)
