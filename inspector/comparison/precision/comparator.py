"""The comparator for a side b of lower precision, whose outputs are held to a signal-to-noise ratio."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from inspector import runtimes
from inspector.comparison.comparator import Comparator
from inspector.comparison.execute.runner import Failure, Runner, Value
from inspector.comparison.findings import Layer, Verdict
from inspector.comparison.precision.advice import Usage, advise
from inspector.comparison.precision.clues import misfit, rounding_clues
from inspector.comparison.precision.findings import Precision
from inspector.comparison.precision.pairing import Pairing, half_types, is_quantized
from inspector.comparison.precision.search import Search
from inspector.comparison.precision.segments import RoundedSegment, RoundingJudge
from inspector.comparison.precision.snr import DEFAULTS, OutputNoise, decibels, snr_text
from inspector.comparison.precision.study import Study
from inspector.comparison.report import Report
from inspector.comparison.segments import Link, Segment, Trial, paired
from inspector.comparison.whole import Outputs, WholeModels, _Model
from inspector.graph import FORMATS
from inspector.graph.quantization import Rounding
from inspector.runtimes.headroom import SEEDED

_APART = 6.0
"""In dB. Two runs of a rounded model differ by chance, and by far less than this."""

_NOISIER = 1.0
"""In dB. A whole model that loses this much beside its ops is worth explaining."""

_AMPLE = 20.0
"""So far above a type's default ratio, a single value that rounds the other way makes a gap of many dB."""

_FLOAT32_SNR = 80.0
_HARMFUL = 20.0
"""A range that does not fit its values is a fault if it alone brings the outputs below this many dB."""

_MUCH_CLIPPED, _LITTLE_HELD = 0.25, 2 / 3
"""A range is far too short if it clips this fraction of the values, and holds only this much of their span."""

_HARDLY_USED = 1 / 64

_UNCONFIRMED = "Or else seeded inputs are unlike those that it was calibrated on: give real ones."


class RoundedModels(WholeModels):
    """Drift is expected here. What counts is how much noise there is, op by op and in each model as a whole."""

    comparator: "RoundedComparator"

    def __init__(self, comparator: "RoundedComparator") -> None:
        super().__init__(comparator)
        graph, own = self.b[0].runner.graph, self.b[0].runner.runtime
        self.usual = None
        """Side b on the runtime that users have, where another had to round for it."""
        if own.name == FORMATS[graph.format].rounding_runtime:
            usual = runtimes.get(FORMATS[graph.format].runtimes[0])
            self.b[1:] = [model for model in self.b[1:] if model.runner.runtime is not usual]
            if usual.supports(graph):
                self.b.append(model := _Model("b", Runner(graph, usual), False, self.notes))
                self.usual = model
            else:
                self.notes.append(f"{usual.describe()} cannot run B itself, for it lacks these ops in such a type.")
        self.noise: dict[_Model | None, OutputNoise] = defaultdict(lambda: OutputNoise(self.a.runner.graph))
        """None stands for side b op by op."""

    def run_ahead(self, *_: Any) -> None:
        """Nothing does: side a is not run whole, and side b is quick."""

    def check(self, number: int, outputs: Outputs) -> None:
        sample = self.comparator.samples[number]
        if not outputs.want or any(isinstance(want, Failure) for want in outputs.want.values()):
            return
        want: dict[str, Value] = {link.a: value for link, value in outputs.want.items()}
        is_known = len(outputs.op_by_op) == len(want) and not any(
            isinstance(x, Failure) for x in outputs.op_by_op.values()
        )
        if is_known:
            self.noise[None].add(
                {link.a: paired(link, x, x)[0] for link, x in outputs.want.items()},
                {k.a: x for k, x in outputs.op_by_op.items()},
            )
        for model in self.b:
            if model.failure or (is_known and not model.runner.runtime.optimises):
                continue
            got = model.run(number, self.comparator.b.inputs(sample.arrays))
            if failure := next((value for value in got.values() if isinstance(value, Failure)), None):
                model.failure = number, f"it stops: {failure.reason}"
            elif sample.is_plain:
                pairs = {link.a: paired(link, x, got[link.b]) for link, x in outputs.want.items() if link.b in got}
                self.noise[model].add(*({name: pair[side] for name, pair in pairs.items()} for side in (0, 1)))

    @property
    def snr_db(self) -> float:
        return min((noise.snr_db for noise in self.noise.values()), default=-math.inf)

    def _is_spoilt(self, model: _Model) -> bool:
        is_noisier = {model, None} <= self.noise.keys() and self.noise[model].snr_db < self.noise[
            None
        ].snr_db - _NOISIER
        return is_noisier or super()._is_spoilt(model)

    def explain(self) -> None:
        super().explain()
        least, own = self.comparator.least_snr, self.noise[None].snr_db if None in self.noise else math.nan
        if self.noise and (self.snr_db == -math.inf or (least is not None and self.snr_db < least)):
            name = max(noise.worst for noise in self.noise.values())[1]
            wanted = "" if least is None else f", and must reach {least:g} dB"
            self.problems.append(f"The output {name!r} has {snr_text(self.snr_db)}{wanted}.")
        for model, noise in self.noise.items():
            if model and noise.snr_db < min(own - _APART, DEFAULTS[self.comparator.kind] + _AMPLE):
                self.problems.append(f"{model.title} has {snr_text(noise.snr_db)}, and op by op {snr_text(own)}.")
            elif model and model is self.usual and own + _APART / 2 < noise.snr_db and own < _FLOAT32_SNR:
                self.notes.append(
                    f"{model.runner.runtime.describe()} hides damage, as it skips the rounding between ops: it gives "
                    f"{snr_text(noise.snr_db)}. A GPU or an NPU gives {snr_text(own)}."
                )


@dataclass
class RoundedComparator(Comparator):
    pairing: Pairing | None = None
    min_snr: float | None = None
    is_seeded: bool = False
    usage: dict[Rounding, Usage] = field(default_factory=lambda: defaultdict(Usage))

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.graph_b is not None
        # Made-up edge cases lie beyond the range of a narrow type.
        self.samples = [sample for sample in self.samples if sample.is_resized or not sample.is_edge]
        halves = [self.conversion.target.precision] if self.conversion else half_types(self.graph_b)
        self.kind = "quantized" if is_quantized(self.graph_b) and not self.conversion else min(map(str, halves))
        self.whole: RoundedModels = RoundedModels(self)
        self._seen: set[tuple[Rounding, int]] = set()
        self._last: Segment | None = None

    @property
    def least_snr(self) -> float | None:
        """Seeded inputs are not what a quantizer was calibrated for, so they are held to no default."""
        if self.min_snr is not None or (self.is_seeded and self.kind == "quantized"):
            return self.min_snr
        return DEFAULTS[self.kind]

    def release(self, segment: Segment | None = None) -> None:
        super().release(segment)
        for other in [segment] if segment else self.segments:
            if isinstance(other, RoundedSegment):
                other.runners.clear()

    def add(self, segment: Segment, link: Link, layer: Layer, trial: Trial) -> None:
        if self._last is not segment and isinstance(self._last, RoundedSegment):
            self._last.runners.clear()
        self._last = segment
        if isinstance(judge := trial.judge, RoundingJudge):
            if not self.samples[layer.sample].is_edge:
                self._record_usage(judge, link, layer.sample, trial.isolated[link][0])
            if layer.verdict.is_fault and segment not in self.results.clues:
                b = self.pairing.dequantized.graph if self.pairing else self.b.runner.graph  # type: ignore[union-attr]
                self.results.clues[segment] = rounding_clues(judge, b, link, layer, *trial.isolated[link])
        super().add(segment, link, layer, trial)

    def _record_usage(self, judge: RoundingJudge, link: Link, sample: int, result: Value) -> None:
        segment, sites = judge.segment, self.pairing.sites if self.pairing else {}
        seen = [(chain, judge.feeds.get(name)) for name, chain in segment.operands.items()]
        for chain, values in (*seen, (segment.rounded.get(link, ()), result)):
            for rounding in chain:
                is_new = rounding in sites and rounding.quantizer.is_scaled and (rounding, sample) not in self._seen
                if is_new and isinstance(values, np.ndarray):
                    self._seen.add((rounding, sample))
                    name = sites[rounding].tensor
                    readers = self.a.runner.graph.readers[name]
                    if readers and all(node.op == "Relu" for node in readers):
                        values = np.maximum(values, 0)
                    self.usage[rounding].add(rounding.quantizer, values, name in segment.masked)

    def report(
        self,
        titles: tuple[str, str],
        problems: Sequence[str] = (),
        notes: Sequence[str] = (),
        *args: Any,
        **kwargs: Any,
    ) -> Report:
        study, damage, snr_db = None, {}, self.whole.snr_db
        if self.pairing and self.b.runner:
            samples = [sample.arrays for sample in self.samples if sample.is_plain]
            study = Study(self.pairing, samples, (self.a.runner.runtime, self.b.runner.runtime), self.is_seeded)
        runs = bool(self.whole.noise) and not any(
            layer.verdict is Verdict.STOPPED for _, layer in self.results.faults()
        )
        is_ranked = study is not None and self.kind == "quantized" and runs
        if study and is_ranked:
            damage = study.damage({rounding: usage.clipped for rounding, usage in self.usage.items()})
            self._blame_ranges(study)
        report = super().report(titles, problems, [*notes, *[SEEDED] * self.is_seeded], *args, **kwargs)
        places = {segment: index for index, (segment, _) in reversed(list(enumerate(self.results.places)))}
        by_layer = {places[segment]: found for segment, found in damage.items()}
        advice = (
            advise(study, self.usage, snr_db, self.least_snr) if study and is_ranked and snr_db < _FLOAT32_SNR else ()
        )
        return replace(
            report,
            precision=Precision(
                self.kind, snr_db, self.least_snr, by_layer, advice, Search(study) if study else None, self._ranges()
            ),
        )

    def _ranges(self) -> dict[int, tuple[float, float]]:
        sites, ranges = self.pairing.sites if self.pairing else {}, {}
        quantizers = {site.tensor: r.quantizer for r, site in sites.items() if not r.quantizer.is_dynamic}
        for index, (segment, link) in enumerate(self.results.places):
            own = segment.rounded.get(link, ()) if isinstance(segment, RoundedSegment) else ()
            quantizer = own[0].quantizer if own else quantizers.get(link.a)
            if quantizer and (quantizer.is_per_tensor or not quantizer.is_scaled):
                low, high = quantizer.bounds(np.zeros(()))
                ranges[index] = float(low), float(high)
        return ranges

    def _blame_ranges(self, study: Study) -> None:
        """Seeded inputs cannot show that a range is wrong. One that ruins them has not been shown to be right."""
        total = sum(study.noise.values())
        for rounding, usage in self.usage.items():
            site, noise = study.pairing.sites[rounding], study.noise_of(rounding)
            segment, name = site.writer or site.readers[0], site.tensor
            clue = misfit(name, rounding.quantizer, usage, name in segment.masked)
            if clue is None or segment in self.results.clues:
                continue
            low, high = rounding.quantizer.bounds(np.zeros(()))
            span, held = usage.high - usage.low, np.minimum(high, usage.high) - np.maximum(low, usage.low)
            is_cut = usage.clipped > _MUCH_CLIPPED and held < _LITTLE_HELD * span
            is_harmful = decibels(noise) < _HARMFUL
            if not self.is_seeded and (is_harmful or (is_cut and noise > total / 2)):
                self.results.blame(segment, clue)
            elif self.least_snr is None and is_harmful and (is_cut or span < _HARDLY_USED * (high - low)):
                self.results.leave_uncompared(segment, f"{clue.text} {_UNCONFIRMED}")
