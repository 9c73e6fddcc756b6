"""Judging a device's layer by what its precision does to these ops on these inputs.

The reference runs again with its weights, and the tensors that were not dumped, rounded as the device would round
them. A result may be off by one step of its own format, and by twice what that rounding moves it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from inspector.base.text import count
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Runner, Value, reads_of
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.drift import COARSE_LIMIT
from inspector.comparison.numerics.metrics import Check, distance, local_scale, measure, movement, tolerance_of
from inspector.comparison.numerics.number_formats import Digits, NumberFormat
from inspector.comparison.numerics.tolerances import Judge
from inspector.graph import Graph, Node, Tensor

if TYPE_CHECKING:
    from inspector.comparison.execute.samples import Sample

Rounding = Callable[[np.ndarray], np.ndarray]

FEWEST_LEVELS = 8
"""A tensor that is squeezed into fewer steps has a wrong scale, and that is not mere rounding."""

SATURATES = "saturates"

_WEAK, _RUINED = 0.1, 0.25
"""Relative L2 errors: from which rounding could hide a fault, and which no precision excuses."""

_CLIPPED_SHARE = 0.01
_DRIFT_RUNS = 8


@dataclass(frozen=True)
class Precision:
    """What a device is taken to compute in."""

    name: str = "float32"
    bits: int = 0
    """Of the integers that hold the weights, and the tensors within a layer. 0 for floats."""
    is_per_channel: bool = False
    """Whether each channel of a weight has a scale of its own."""
    has_half_weights: bool = False
    """Whether a float32 device rounds the operands of its products to 11 bits, as float16 and TF32 do."""
    formats: Mapping[str, NumberFormat | None] = field(default_factory=dict)
    resolutions: Mapping[str, float] = field(default_factory=dict)
    """By tensor, how far writing its file has rounded its largest values."""
    digits: Digits | None = None

    def resolution(self, name: str, values: np.ndarray) -> float | np.ndarray:
        """How far writing the tensor's file has rounded each of these values."""
        largest = self.resolutions.get(name, 0.0)
        return self.digits.places(values) if self.digits and largest and not self.bits else largest

    def step(self, name: str) -> float:
        return found.step if (found := self.formats.get(name)) else 0.0


@dataclass(frozen=True)
class DeviceJudge(Judge):
    precision: Precision = field(default_factory=Precision)

    def check(self, name: str, want: np.ndarray, got: np.ndarray, sample: "Sample | None" = None) -> Check:
        precision = self.precision
        is_plain = want.shape == got.shape and want.size and tolerance_of(want.dtype) and not self.detects
        is_smooth = not any(node.traits.ranking or node.traits.rounding for node in self.nodes)
        if is_plain and precision.bits and (note := self._wiped_out(name)):
            return Check(Verdict.DIFFERS, measure(want, got), note=note)
        if is_plain and precision.bits and (coarse := self._within_noise(name, want, got)) and (coarse.ok or is_smooth):
            return coarse
        outcome = super().check(name, want, got, sample)
        is_rounded = precision.resolutions or precision.has_half_weights
        if is_plain and is_rounded and not precision.bits and outcome.verdict is Verdict.DIFFERS:
            return coarse if (coarse := self._within_noise(name, want, got)) and coarse.ok else outcome
        return outcome

    def rerun(self, name: str, weights: Rounding, tensors: Callable[[str, np.ndarray], np.ndarray]) -> Value:
        """The result with the weights of products, the feeds and the tensors between the ops changed."""
        part = self.runner.graph.part(self.nodes, [name])
        changed = dict(part.tensors)
        for node in (node for node in self.nodes if node.traits.heavy or node.traits.family in ("Mul", "Gather")):
            for tensor in (part.tensors[read] for read in node.inputs[:2] if read):
                if tensor.is_constant and tensor.size > 1 and tensor.dtype is not None and tensor.dtype.kind == "f":
                    rounded = weights(tensor.read()).astype(tensor.dtype)
                    changed[tensor.name] = replace(tensor, data=Tensor.of(rounded).data)

        def adjust(key: str, value: Value) -> Value:
            is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size
            return tensors(key, value) if is_float and isinstance(value, np.ndarray) and key != name else value

        runner = Runner(replace(part, tensors=changed), self.runner.runtime)
        return ActivationCache(runner, {key: adjust(key, x) for key, x in self.feeds.items()}, adjust=adjust)[name]

    def drifts(self, name: str, want: np.ndarray, got: np.ndarray) -> bool:
        """Whether the result of many layers is far off, and by more than rounding or truncating them all explains."""
        scale = local_scale(want)
        step = np.minimum(self.precision.step(name) + self.precision.resolution(name, got), scale)
        error = _rms(np.maximum(distance(want, got) - step, 0) / scale)
        if error <= COARSE_LIMIT * _rms(np.nan_to_num(want / scale, posinf=0, neginf=0)):
            return False
        if any(error <= 4 * _rms(moved / scale) for moved in self._movements(name, want, _DRIFT_RUNS)):
            return False
        return not any(error <= 2 * _rms(moved / scale) for moved in self._movements(name, want, 1, truncates=True))

    def _wiped_out(self, name: str) -> str:
        """Says so if an output joins values so unlike that its step erases some, as it does scores beside boxes."""
        graph, step = self.runner.graph, self.precision.step(name)
        if step < 1 / FEWEST_LEVELS or not _is_copied_out(graph, name):
            return ""
        for node in reversed(self.nodes):
            operands = reads_of(graph, (node,))
            if node.traits.copies and len(operands) > 1 and _is_copied_out(graph, node.writes[0]):
                cache = ActivationCache(self.runner, self.feeds)
                for operand in operands:
                    values = cache[operand]
                    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
                        continue
                    if 0 < (largest := np.abs(values).max(initial=0)) < 2 * step:
                        return (
                            f"The result's step of {step:.3g} wipes out {operand!r}, which reaches {largest:.3g}. "
                            "Make that an output of its own, or keep this op in float."
                        )
        return ""

    def _movements(self, name: str, want: np.ndarray, runs: int, *, truncates: bool = False) -> Iterator[np.ndarray]:
        """How far rounding moves each element. It is drawn at random, as the device's own scales are not known."""
        precision, random = self.precision, np.random.default_rng(0)
        readers = self.runner.graph.readers

        def dithered(values: np.ndarray, step: float | np.ndarray) -> np.ndarray:
            return values + (random.random(values.shape, np.float32) - 0.5) * step * (values != 0)

        def rounded(values: np.ndarray) -> np.ndarray:
            if precision.bits:
                largest = np.abs(values).max(initial=0, where=np.abs(values) < 1e30)
                return dithered(values, largest / (2 ** (precision.bits - 1) - 1))
            return dithered(values, values / 1024) if precision.has_half_weights else values

        def weights(values: np.ndarray) -> np.ndarray:
            is_deconvolution = any(node.traits.family == "ConvTranspose" for node in self.nodes)
            if precision.is_per_channel and not is_deconvolution:
                return dithered(values, channel_ranges(values) / (2 ** (precision.bits - 1) - 1))
            return rounded(values)

        def tensors(key: str, values: np.ndarray) -> np.ndarray:
            if key in precision.resolutions:
                # Unlike a quantized zero, a printed one may stand for a small number.
                values = values + (random.random(values.shape, np.float32) - 0.5) * precision.resolution(key, values)
            if key not in self.feeds and precision.step(key):
                values = dithered(values, precision.step(key)) - truncates * precision.step(key) / 2 * (values != 0)
            is_multiplied = any(node.traits.heavy for node in readers[key] if node in self.nodes)
            if key in self.feeds and key in precision.formats:
                is_rounded = precision.name == "int8" and precision.step(key)
                return rounded(values) if is_multiplied and not is_rounded else values
            # Devices fold a normalization or an activation into the op before it, with no rounding in between.
            is_fused = key not in self.feeds and all(self._is_folded(node) for node in readers[key])
            return rounded(values) if (is_multiplied or precision.bits) and not is_fused else values

        for _ in range(runs):
            if isinstance(other := self.rerun(name, weights, tensors), np.ndarray) and other.shape == want.shape:
                yield movement(want, other)

    def _is_folded(self, node: Node) -> bool:
        return node.traits.rearranges or node.traits.family in ("Relu", "Clip", "BatchNormalization")

    def _step(self, name: str, want: np.ndarray, largest: float) -> float:
        """The distance between the values that the device can give for this result."""
        precision, found = self.precision, self.precision.formats.get(name)
        resolution = precision.resolutions.get(name, 0.0)
        if not precision.bits:
            return resolution
        levels = 2**7 if precision.name == "int8" else 2**15
        # Pooling keeps its operand's scale, and a Softmax's is fixed, however small the results are.
        inherited = [precision.step(key) for key in self.feeds if not any(n.traits.heavy for n in self.nodes)]
        fixed = 1 / (levels - 1) if self.nodes[-1].traits.approximated and largest <= 1 else 0.0
        if found is None or (want.size < 1024 and found.name == "float32" and precision.name == "int16"):
            return resolution + max(4 * largest / levels, fixed / 2)
        return resolution + min(found.step, max([largest / FEWEST_LEVELS, fixed, *inherited]))

    def _within_noise(self, name: str, want: np.ndarray, got: np.ndarray) -> Check | None:
        """None where the tensors hold more than ordinary numbers."""
        metrics, errors = measure(want, got), distance(want, got).astype(np.float64)
        if metrics.unmatched or metrics.nan_a or not metrics.scale:
            return None
        step, found, note = self._step(name, want, metrics.scale), self.precision.formats.get(name), ""
        step *= 2 if self.precision.bits and any(node.traits.approximated for node in self.nodes) else 1
        clipped = np.zeros(want.shape, bool)
        if self.precision.step(name):
            clipped = ((got == got.max()) & (want > got + step)) | ((got == got.min()) & (want < got - step))
            for end in (clipped & (want > got), clipped & (want < got)):
                if end.any() and self._is_unseen(name, want, np.where(end, got, want), step):
                    errors[end], clipped[end] = 0, False
        if clipped.any():
            note = f"The device {SATURATES} in {count(int(clipped.sum()), 'element')}, beyond its calibrated range."
            errors[clipped] *= not _is_slight(clipped, want, got, step)
        rtol = max(self._rtol(want, got), tolerance_of(np.float16) if found and found.name == "float16" else 0)
        scale = local_scale(want)
        floor, margin = rtol * scale, 2 + 4 / math.sqrt(want.size)
        steps = step if self.precision.bits else self.precision.resolution(name, got)
        noise, peaks = 0.0, np.zeros(())
        runs = 2 if want.size > 1024 and self.precision.bits else 4
        if np.any(errors > floor + 0.51 * steps) and (moved := list(self._movements(name, want, runs))):
            noise, most = _rms(np.stack(moved)), np.max(moved, axis=0)
            peaks = most.max() if self.precision.bits else _local_peaks(most, scale)
        signal = _rms(np.where(np.abs(want) <= metrics.scale, want, 0))
        if noise > _RUINED * signal:
            noise, peaks = 0.0, np.zeros(())
            note = "Rounding alone would ruin this result. Dump the tensors in between, or keep these ops in float."
        # Rounding errors are spread evenly over a step, and over one to a side if the device truncates.
        expected = math.sqrt(step**2 / 12 * np.mean((want != 0) | (got != 0)) + noise**2)
        beyond = errors > floor + steps + margin * peaks
        allowed = np.broadcast_to(steps + margin * peaks, want.shape)[np.abs(want) <= metrics.scale]
        tolerance = rtol + float(allowed.max(initial=0)) / metrics.scale
        if beyond.any():
            is_explained = SATURATES not in note or not np.any(beyond & ~clipped)
            return Check(Verdict.DIFFERS, metrics, tolerance, note * is_explained)
        if _rms(errors) > margin * expected + _rms(floor):
            note = f"No element is far off, yet the RMS error is {_rms(errors):.2g}, and rounding gives {expected:.2g}."
            return Check(Verdict.DIFFERS, metrics, tolerance, note)
        return Check(Verdict.OK, metrics, tolerance, note, weak=expected > _WEAK * signal)

    def _is_unseen(self, name: str, want: np.ndarray, clipped: np.ndarray, step: float) -> bool:
        """Whether the activation that follows gives the same either way. Quantizers spend no range on such values."""
        graph, known = self.runner.graph, {name}
        nodes: list[Node] = []
        for node in graph.nodes[graph.order[self.nodes[-1].name] + 1 :]:
            if node.traits.pointwise and known.issuperset(reads := reads_of(graph, (node,))) and reads:
                nodes.append(node)
                known.update(node.writes)
        if name in graph.outputs or not nodes or not set(nodes).issuperset(graph.readers[name]):
            return False
        before, after = (self.runner.run(tuple(nodes), {name: values}) for values in (want, clipped))
        return all(
            isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and distance(a, b).max() <= _shift(a, want, step)
            for a, b in zip(before.values(), after.values(), strict=True)
        )


def channel_ranges(weights: np.ndarray) -> np.ndarray:
    """The largest magnitude in each weight's output channel. In a matrix, that may be its row or its column."""
    magnitudes = np.abs(weights)
    if weights.ndim == 2:
        return np.maximum(magnitudes.max(0, keepdims=True), magnitudes.max(1, keepdims=True))
    return magnitudes.max(tuple(range(weights.ndim > 2, weights.ndim)), keepdims=True)


def _local_peaks(moved: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """How far rounding may move each float, from how far it was seen to. A large channel has no say in the others."""
    shares = np.asarray(moved / scale)[moved > 0]
    usual = np.quantile(shares, 0.9) if shares.size else 0.0
    return np.minimum(moved.max(), 2 * usual * scale + 8 * moved)


def _is_copied_out(graph: Graph, name: str) -> bool:
    """Whether the tensor's values reach an output as they are."""
    copies = (result for node in graph.readers[name] if node.traits.copies for result in node.writes)
    return name in graph.outputs or any(_is_copied_out(graph, result) for result in copies)


def _shift(result: np.ndarray, operand: np.ndarray, step: float) -> float:
    """About what two steps of the operand are worth in the result."""
    return 2 * step * min(1.0, 4 * float(np.abs(result).max() / np.abs(operand).max()))


def _is_slight(clipped: np.ndarray, want: np.ndarray, got: np.ndarray, step: float) -> bool:
    """Whether only a few elements lie a little beyond the device's range. An end at 0 or 6 is a ReLU's doing."""
    ends, span = got[clipped], float(np.ptp(got))
    is_near = np.abs(want[clipped] - ends).max() < span / 2 and span > 100 * step
    is_relu = np.any((ends == 0) | (np.abs(ends - 6) <= step / 2))
    return bool(is_near and not is_relu and ends.size <= max(3 if want.size > 32 else 1, _CLIPPED_SHARE * want.size))


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))
