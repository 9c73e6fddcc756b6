"""Error metrics of two tensors, and the relative tolerance (rtol) of each type."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from inspector.base.text import count, shape_text
from inspector.comparison.findings import Metrics, Verdict
from inspector.comparison.numerics.scales import scale_by_group

_TOLERANCES = {"float64": 1e-12, "complex128": 1e-12, "float32": 1e-5, "complex64": 1e-5}
_TOLERANCES |= {"float16": 4e-3, "bfloat16": 3e-2}

STAND_IN = 1e30
"""From this magnitude on, a value stands for infinity, as -FLT_MAX does."""

MASK = 1e4
"""The least magnitude of an attention mask."""

_BLOCK = 1 << 16
"""So many elements of both tensors, and their difference, fit in the processor's cache."""

UNBOUNDED = Metrics(math.inf, math.inf, 0.0, -math.inf, 1.0)
"""The figures of an error that has no finite size, such as NaN against a number."""


def tolerance_of(*dtypes: DTypeLike) -> float:
    """The rtol of one op: the error that rounding may cause, relative to the result's scale.

    The coarsest of the types decides. Whole numbers, and floats of eight bits or fewer, must be exact.
    """
    return max((_tolerance(np.dtype(dtype)) for dtype in dtypes), default=0.0)


@cache
def _tolerance(dtype: np.dtype) -> float:
    return _TOLERANCES.get(dtype.name, 0.0)  # Cached, because `dtype.name` is slow.


@dataclass(frozen=True, slots=True)
class Check:
    """A verdict on one tensor."""

    verdict: Verdict
    metrics: Metrics | None = None
    tolerance: float = 0.0
    note: str = ""
    weak: bool = False
    flipped: int = 0
    """Elements or detections that differ only because a tie or a rounding went the other way."""
    undefined: int = 0
    """Elements that differ and were left out, because the reference's own value means nothing there."""
    summation_error: float = 0.0
    """The relative error beyond the tolerance that long sums were measured to explain."""

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.OK


def check(want: ArrayLike, got: ArrayLike, tolerance: float | None = None) -> Check:
    """Compare `got` with `want`, relative to its largest magnitude. By default the types decide the tolerance.

    A caller that can rerun the reference, and so measure cancellation, should also hold each element to `local_scale`.

    >>> check([1.0, 100.0], [1.0, 100.1], 1e-4).verdict
    <Verdict.DIFFERS: 'differs'>
    """
    want, got = np.asarray(want), np.asarray(got)
    if want.shape != got.shape:
        return Check(Verdict.SHAPE, note=f"The shape is {shape_text(got.shape)}, not {shape_text(want.shape)}.")
    if tolerance is None:
        tolerance = tolerance_of(want.dtype) and tolerance_of(want.dtype, got.dtype)
    return verdict_on(measure(want, got), tolerance)


def verdict_on(metrics: Metrics, tolerance: float) -> Check:
    if not metrics.unmatched and metrics.max_rel <= tolerance:
        return Check(Verdict.OK, metrics, tolerance, weak=metrics.scale == 0)
    if metrics.unmatched and (metrics.nan_a or metrics.nan_b or metrics.inf_a or metrics.inf_b):
        sides = (
            f"A has {metrics.nan_a:,} NaN and {metrics.inf_a:,} infinite; B has {metrics.nan_b:,} and {metrics.inf_b:,}"
        )
        note = f"NaN or infinity is on one side only in {count(metrics.unmatched, 'element')}: {sides}."
        return Check(Verdict.NAN, metrics, tolerance, note)
    return Check(Verdict.DIFFERS, metrics, tolerance)


def measure(want: np.ndarray, got: np.ndarray) -> Metrics:
    """The errors of `got`, which has the shape of `want`."""
    if want.dtype.kind in "OSU" or got.dtype.kind in "OSU":
        unequal = int(np.count_nonzero(want != got))
        return replace(UNBOUNDED, unmatched=unequal) if unequal else Metrics(0.0, 0.0, 1.0, math.inf, 1.0)
    if _are_long(want, got) and (largest := float(distance(want, got).max())):
        rounded = measure(want.astype(np.float64), got.astype(np.float64))
        return replace(rounded, max_abs=largest, max_rel=largest / (rounded.scale or 1))
    a, b = (values.reshape(-1) for values in _as_floats(want, got))
    with np.errstate(all="ignore"):
        sums = _Sums.of(a, b)
        if _ordinary_limit(sums.low, sums.high) == math.inf and (metrics := sums.metrics(a.dtype)):
            return metrics
        ordinary = _ordinary(a, b)
        unmatched = ~ordinary & ~_same_special(a, b, want.dtype)
        kept_a, kept_b = (values[ordinary | unmatched].astype(np.float64) for values in (a, b))
        errors = _Sums.of(kept_a, kept_b).metrics(kept_a.dtype) or UNBOUNDED
    scale = float(np.abs(a).max(initial=0, where=_ordinary(a, a)))
    counts = (int(np.count_nonzero(x)) for x in (np.isnan(a), np.isnan(b), np.isinf(a), np.isinf(b), unmatched))
    return Metrics(errors.max_abs, errors.max_abs / (scale or 1), errors.cosine, errors.snr_db, scale, *counts)


def _are_long(want: np.ndarray, got: np.ndarray) -> bool:
    """Whether they are integers of one type with more digits than a float64 holds."""
    is_wide = want.dtype == got.dtype and want.dtype.kind in "iu" and want.dtype.itemsize == 8
    return is_wide and max(int(want.max(initial=0)), -int(want.min(initial=0))) >= 2**53


def _as_floats(want: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both in one real type that holds them. A complex number becomes two."""
    if want.dtype.kind == "c" or got.dtype.kind == "c":
        want, got = np.stack([want.real, want.imag], -1), np.stack([got.real, got.imag], -1)
    is_narrow = all(x.dtype == np.float32 or x.dtype.itemsize <= 2 for x in (want, got))
    kind = np.float32 if is_narrow else np.float64
    return want.astype(kind, copy=False), got.astype(kind, copy=False)


def distance(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Each element's absolute error: 0 where both have the same NaN, infinity or stand-in for infinity.

    It is infinite exactly where only one side has a NaN or an infinity.
    """
    if want.dtype.kind == "c" or got.dtype.kind == "c":
        return np.maximum(distance(want.real, got.real), distance(want.imag, got.imag))
    if _are_long(want, got):
        high, low = (np.asarray(pick(want, got)).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return np.asarray(np.subtract(high, low), np.float64)
    a, b = _as_floats(want, got)
    with np.errstate(all="ignore"):
        errors = np.asarray(np.abs(b - a))
        if _ordinary_limit(a.min(initial=0), a.max(initial=0)) == math.inf and np.isfinite(errors.max(initial=0)):
            return errors
        errors = np.where(np.isfinite(a) & np.isfinite(b), np.minimum(errors, np.finfo(a.dtype).max), np.inf)
        return np.where(~_ordinary(a, b) & _same_special(a, b, want.dtype), 0, errors)


def movement(want: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How far each element moved in another run of the reference. Turning into NaN or infinity counts as not at all."""
    moved = distance(want, other)
    return np.where(np.isfinite(moved), moved, 0)


def local_scale(want: np.ndarray, even_axes: int = 0) -> np.ndarray:
    """The magnitude that each element's error is relative to, as an array that broadcasts to `want`.

    It is the tensor's largest magnitude, but less in a channel, row or range that is far smaller than that, and no
    mask counts for any element but its own. The last `even_axes` share one scale.

    >>> local_scale(np.array([[640.0] * 16, [0.5] * 16]))[:, 0].tolist()
    [640.0, 4.0]
    """
    if want.dtype.kind == "c":
        want = np.abs(want)
    values = _as_floats(want, want)[0]
    if even_axes:
        axes = tuple(range(values.ndim))[-even_axes:]
        largest = np.abs(values).max(axes, keepdims=True, initial=0, where=np.isfinite(values))
        values = np.broadcast_to(largest, want.shape)
    magnitudes = np.asarray(np.abs(values))
    if _ordinary_limit(values.min(initial=0), values.max(initial=0)) == math.inf:
        return scale_by_group(magnitudes)
    ordinary = _ordinary(values, values)
    return np.where(ordinary | ~np.isfinite(values), scale_by_group(np.where(ordinary, magnitudes, 0)), magnitudes)


@dataclass(frozen=True, slots=True)
class _Sums:
    """All that the figures need of two flat tensors."""

    low: float
    high: float
    """The reference's extremes, with zero between them."""
    largest: float
    """The largest error."""
    signal: float
    cross: float
    noise: float
    """The products of the reference with itself, of it with the errors, and of the errors with themselves."""

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray) -> "_Sums":
        """A block at a time, so that memory is read once."""
        rows = [(0.0,) * 7]
        for start in range(0, a.size, _BLOCK):
            want = a[start : start + _BLOCK]
            error = b[start : start + _BLOCK] - want
            rows.append((-want.min(), want.max(), -error.min(), error.max(), want @ want, want @ error, error @ error))
        table = np.array(rows, np.float64)
        below, high, *errors = np.abs(table[:, :4].max(axis=0)).tolist()
        return cls(-below, high, float(np.max(errors)), *table[:, 4:].sum(axis=0).tolist())

    def metrics(self, dtype: np.dtype) -> Metrics | None:
        """None when something is not finite, or too large or small to square in this type."""
        scale, signal, noise = max(-self.low, self.high), self.signal, self.noise
        if self.largest == 0:
            return Metrics(0.0, 0.0, 1.0, math.inf, scale)
        if not math.isfinite(signal + self.cross + noise) or (dtype == np.float32 and self.largest < 1e-18):
            return None
        norms = math.sqrt(signal) * math.sqrt(max(signal + 2 * self.cross + noise, 0))
        cosine = min(max((signal + self.cross) / norms, -1.0), 1.0) if norms else 0.0
        return Metrics(self.largest, self.largest / (scale or 1), cosine, _decibels(signal, noise), scale)


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def _ordinary_limit(low: float, high: float) -> float:
    """The magnitude from which values are stand-ins for infinity: -FLT_MAX in an empty window, or an attention mask.

    They would swamp the scale, and hide every error in the other elements.
    """
    if not (low > -STAND_IN and high < STAND_IN):
        return STAND_IN
    return -low / 2 if -low >= max(MASK * 0.99, 100 * high) and high > 0 else math.inf


def _ordinary(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    usual = np.abs(a) < STAND_IN
    limit = _ordinary_limit(float(a.min(initial=0, where=usual)), float(a.max(initial=0, where=usual)))
    return usual & (np.abs(a) < limit) & np.isfinite(b)


def _same_special(a: np.ndarray, b: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.isclose(b, a, rtol=min(tolerance_of(dtype), _TOLERANCES["float32"]), atol=0, equal_nan=True)
