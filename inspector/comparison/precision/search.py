"""Choosing the layers to put back in float32: by estimate first, and then by real runs."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

from inspector.base.errors import VerificationError
from inspector.base.progress import track
from inspector.comparison.precision.findings import Mix, Point
from inspector.comparison.precision.segments import RoundedSegment
from inspector.comparison.precision.snr import check_min_snr, decibels, snr_text
from inspector.comparison.precision.splicing import spliced, unrounded_result
from inspector.comparison.precision.study import Source, Study

Freed = frozenset[RoundedSegment]

_OP_COST = 0.002
"""What a layer costs beside its multiply-adds, as a share of them all: each brings conversions in and out."""

_DOUBT = 0.5
"""In dB, how far an estimate may fall short and still be worth a real run."""

_MOST_PRUNED = 24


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
        site = self.pairing.sites[source]
        if (writer := site.writer) is None:
            return frozenset(site.readers)
        holders = (link.b for link, chain in writer.rounded.items() if source in chain)
        can_stay = not (self.keeps_results or site.is_output) and all(
            unrounded_result(self.pairing, writer, h) for h in holders
        )
        return frozenset(site.readers if can_stay else (writer, *site.readers))

    def estimate(self, freed: Freed) -> float:
        return decibels(
            math.fsum(self.study.noise[source] for source, needs in self.needs.items() if not needs <= freed)
        )

    def cost(self, segments: Freed) -> float:
        return sum(self.study.costs[s] + _OP_COST * (not all(n.traits.copies for n in s.a)) + 1e-6 for s in segments)

    @cached_property
    def path(self) -> list[Freed]:
        """From no layer to all. Each step removes the most noise for its cost."""
        noise, left, path = self.study.noise, dict(self.needs), [frozenset[RoundedSegment]()]
        touching: dict[RoundedSegment, list[Source]] = {}
        for source, needs in left.items():
            for segment in needs:
                touching.setdefault(segment, []).append(source)

        def worth(step: Freed) -> float:
            gone = {
                source for segment in step for source in touching[segment] if source in left and left[source] <= step
            }
            return math.fsum(noise[source] for source in gone) / self.cost(step)

        while left := {source: rest for source, needs in left.items() if (rest := needs - path[-1])}:
            path.append(path[-1] | max(dict.fromkeys(left.values()), key=worth))
        everything = frozenset(self.pairing.segments)
        return path if path[-1] == everything else [*path, everything]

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
        return self._pruned(path[high], min_snr, measure)

    def _pruned(self, freed: Freed, min_snr: float, measure: Callable[[Freed], float]) -> Freed:
        """The last step usually overshoots, and then some earlier layers can go back to low precision."""
        order = sorted((s for s in self.pairing.segments if s in freed), key=lambda s: -self.cost(frozenset([s])))
        runs = 0
        for segment in track(order, "Trying without each layer"):
            fewer = self._useful(freed - {segment})
            bias = gap if math.isfinite(gap := measure(freed) - self.estimate(freed)) else 0.0
            if segment in freed and runs < _MOST_PRUNED and self.estimate(fewer) + bias >= min_snr - _DOUBT:
                runs += 1
                freed = fewer if measure(fewer) >= min_snr else freed
        return freed

    def _useful(self, freed: Freed) -> Freed:
        """Without the layers that remove no rounding."""
        return frozenset(segment for needs in self.needs.values() if needs <= freed for segment in needs)
