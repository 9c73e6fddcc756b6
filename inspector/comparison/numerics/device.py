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
from inspector.comparison.numerics.metrics import Check, distance, local_scale, measure, movement, tolerance_of
from inspector.comparison.numerics.number_formats import NumberFormat
from inspector.comparison.numerics.tolerances import Judge
from inspector.graph import Node, Tensor

if TYPE_CHECKING:
    from inspector.comparison.execute.samples import Sample

Rounding = Callable[[np.ndarray], np.ndarray]

FEWEST_LEVELS = 8
"""A tensor that is squeezed into fewer steps has a wrong scale, and that is not mere rounding."""

SATURATES = "saturates"

_WEAK, _RUINED = 0.1, 0.25
"""Relative L2 errors: from which rounding could hide a fault, and which no precision excuses."""

_CLIPPED_SHARE = 0.01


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
    """By tensor, how far writing its file has rounded it."""

    def step(self, name: str) -> float:
        return found.step if (found := self.formats.get(name)) else 0.0


@dataclass(frozen=True)
class DeviceJudge(Judge):
    precision: Precision = field(default_factory=Precision)

    def check(self, name: str, want: np.ndarray, got: np.ndarray, sample: "Sample | None" = None) -> Check:
        precision = self.precision
        is_plain = want.shape == got.shape and want.size and tolerance_of(want.dtype) and not self.detects
        is_smooth = not any(node.traits.ranking or node.traits.rounding for node in self.nodes)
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

    def _movements(self, name: str, want: np.ndarray) -> Iterator[np.ndarray]:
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
                values = dithered(values, precision.resolutions[key])
            is_multiplied = any(node.traits.heavy for node in readers[key] if node in self.nodes)
            if key in self.feeds and key in precision.formats:
                is_rounded = precision.name == "int8" and precision.step(key)
                return rounded(values) if is_multiplied and not is_rounded else values
            # Devices fold a normalization or an activation into the op before it, with no rounding in between.
            is_fused = key not in self.feeds and all(self._is_folded(node) for node in readers[key])
            return rounded(values) if (is_multiplied or precision.bits) and not is_fused else values

        for _ in range(2 if want.size > 1024 else 4):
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
        floor, margin = rtol * local_scale(want), 2 + 4 / math.sqrt(want.size)
        noise = peak = 0.0
        if np.any(errors > floor + 0.51 * step) and (moved := list(self._movements(name, want))):
            noise, peak = _rms(np.stack(moved)), float(max(x.max() for x in moved))
        signal = _rms(np.where(np.abs(want) <= metrics.scale, want, 0))
        if noise > _RUINED * signal:
            noise = peak = 0.0
            note = "Rounding alone would ruin this result. Dump the tensors in between, or keep these ops in float."
        # Rounding errors are spread evenly over a step, and over one to a side if the device truncates.
        expected = math.sqrt(step**2 / 12 * np.mean((want != 0) | (got != 0)) + noise**2)
        tolerance, beyond = rtol + (step + margin * peak) / metrics.scale, errors > floor + step + margin * peak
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
