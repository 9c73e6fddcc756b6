"""What to do about a quantized model's noise. Each remedy is tried, and comes with the gain that it gave."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from inspector.comparison.precision.findings import Advice
from inspector.comparison.precision.search import Search
from inspector.comparison.precision.simulation import Change
from inspector.comparison.precision.snr import OutputNoise, snr_text
from inspector.comparison.precision.study import Study
from inspector.graph.quantization import Quantizer, Rounding
from inspector.runtimes.headroom import MASK

_WORTHWHILE = 1.0
"""In dB."""

_AIM = 3.0
"""With no ratio to reach, layers are excluded until half of the noise is gone."""

_FURTHER = (0, 1, 3, 7)
"""How many more steps of the search are tried where a real run gains less than the estimate."""


@dataclass
class Usage:
    """How a tensor's values lie in its quantizer's range, over all samples. Masks are left out."""

    low: float = math.inf
    high: float = -math.inf
    beyond: float = 0.0
    size: int = 0

    def add(self, quantizer: Quantizer, values: np.ndarray, is_masked: bool) -> None:
        values = np.where(values > -MASK, values, 0) if is_masked else values
        self.low, self.high = min(self.low, float(values.min(initial=0))), max(self.high, float(values.max(initial=0)))
        self.beyond += 0 if quantizer.is_dynamic else quantizer.clipped(values) * values.size
        self.size += values.size

    @property
    def clipped(self) -> float:
        return self.beyond / max(self.size, 1)


def advise(study: Study, usage: Mapping[Rounding, Usage], snr_db: float, min_snr: float | None) -> tuple[Advice, ...]:
    found = [*_requantized(study, usage), *_excluded(study, snr_db, min_snr)]
    return tuple(advice for advice in found if advice.gain_db >= _WORTHWHILE or (advice.nodes and advice.gain_db > 0))


def _requantized(study: Study, usage: Mapping[Rounding, Usage]) -> Iterator[Advice]:
    """The float model runs with all the roundings as they are, and again with some made anew."""
    weights = [weight for segment in study.pairing.segments for weight in segment.weights]
    refitted = {
        r: r.quantizer.fitted(
            seen.low, seen.high, symmetric=r.quantizer.dtype.kind == "i" and not np.any(r.quantizer.zero)
        )
        for r, seen in usage.items()
        if r.quantizer.is_per_tensor and "int" in r.quantizer.dtype.name and math.isfinite(seen.high - seen.low)
    }
    is_per_tensor = any(weight.could_be_per_channel for weight in weights)
    if not (is_per_tensor or refitted):
        return
    simulator = study.simulator()

    def snr_with(change: Change) -> float:
        total = OutputNoise(study.pairing.a)
        for inputs, want in zip(study.samples, study.reference, strict=True):
            total.add(want, simulator.run(inputs, change))
        return total.snr_db

    before = snr_with(study.change(study.sources))
    if is_per_tensor:
        change = study.change(study.activations)
        for weight in weights:
            tensor = weight.per_channel if weight.could_be_per_channel else weight.rounded
            change.weights.setdefault(weight.op.name, []).append(tensor)
        gain = snr_with(change) - before
        yield Advice(
            "per-channel", f"Give the weights a scale for each channel (per_channel=True): {gain:+.1f} dB.", gain
        )
    if refitted and not study.is_seeded:
        gain = snr_with(study.change(study.sources, refitted)) - before
        yield Advice(
            "calibration", f"Calibrate on other data. Ranges that just fit these inputs give {gain:+.1f} dB.", gain
        )


def _excluded(study: Study, snr_db: float, min_snr: float | None) -> Iterator[Advice]:
    search = Search(study, keeps_results=True)
    if min_snr is not None and snr_db < min_snr:
        aim = min_snr + (max(search.curve[0].snr_db - snr_db, 0) if math.isfinite(snr_db) else 0)
    else:
        aim = search.curve[0].snr_db + _AIM
    first = next((at for at, point in enumerate(search.curve) if at and point.snr_db >= aim), len(search.path))
    # A runtime may quantize an excluded op by itself, between quantized neighbours. Then these must go too.
    tried = [freed for step in _FURTHER for freed in search.path[:-1][first + step :][:1]]
    if tried:
        readers = (
            reader for site in study.pairing.sites.values() if site.writer in tried[0] for reader in site.readers
        )
        tried = sorted(dict.fromkeys([*tried, tried[0].union(readers), search.path[-2]]), key=search.cost)
        tried = [freed for freed in tried if freed != search.path[-1]]
    wanted = min_snr if min_snr is not None and snr_db < min_snr else snr_db + _AIM / 2
    if tried:
        freed = next((freed for freed in tried if search.measured(freed) >= wanted), None) or max(
            tried, key=search.measured
        )
        ops = (node for segment in study.pairing.segments if segment in freed for node in segment.a)
        nodes, gain = tuple(dict.fromkeys(node.file_name or node.name for node in ops)), search.measured(freed) - snr_db
        gained = f"{gain:+.1f} dB" if math.isfinite(gain) else snr_text(search.measured(freed))
        cost = f"{gained}, with {study.share(freed):.0%} of the multiply-adds still quantized"
        yield Advice("exclude", f"Leave these ops in float32: {cost}.\nnodes_to_exclude={list(nodes)}", gain, nodes)
