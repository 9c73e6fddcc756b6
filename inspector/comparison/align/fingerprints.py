"""Finding the tensors of the reference that hold given values, in whatever layout."""

import bisect
import math
from collections.abc import Iterable
from typing import NamedTuple, TypeGuard

import numpy as np

from inspector.comparison.align.layouts import Layout, layouts
from inspector.comparison.execute.runner import Value
from inspector.comparison.numerics.metrics import STAND_IN, measure, tolerance_of
from inspector.comparison.numerics.tolerances import POINTWISE_FACTOR

_SLACK = 5e-3
_GLANCE = 256


class Fingerprint(NamedTuple):
    """A few figures that no rearrangement changes."""

    size: int
    norm: float
    low: float
    high: float

    @classmethod
    def of(cls, value: Value) -> "Fingerprint | None":
        if not _is_numeric(value):
            return None
        flat = value.reshape(-1).astype(np.float32, copy=False)
        with np.errstate(all="ignore"):
            if not math.isfinite(square := float(flat @ flat)):
                flat = np.where(np.abs(flat) < STAND_IN, flat, 0).astype(np.float64)
                square = float(flat @ flat)
        return cls(flat.size, math.sqrt(square), float(flat.min()), float(flat.max()))

    @property
    def is_flat(self) -> bool:
        """Whether it is one number repeated, which could be any tensor's."""
        return self.low == self.high and (self.size > 1 or self.low in (0, 1))

    def is_near(self, other: "Fingerprint", slack: float = _SLACK) -> bool:
        extremes = max(abs(self.low - other.low), abs(self.high - other.high)) <= slack * max(-self.low, self.high)
        return self.size == other.size and extremes and abs(self.norm - other.norm) <= _SLACK * self.norm


def _is_numeric(value: Value) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray) and value.size > 0 and value.dtype.kind not in "OSUc"


def is_saturated(value: Value) -> bool:
    """Whether nearly all of its elements are at its least or its greatest value."""
    if not _is_numeric(value):
        return False
    values = value.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        margins = np.minimum(values - values.min(), values.max() - values)
        return bool(np.mean(margins <= 1e-3 * np.ptp(values)) > 0.9)


class Index:
    """Tensors by their fingerprints."""

    def __init__(self, values: Iterable[tuple[str, Value]]) -> None:
        self.prints = {name: found for name, value in values if (found := Fingerprint.of(value))}
        self._entries = sorted((found.size, found.norm, name) for name, found in self.prints.items())

    def near(self, wanted: Fingerprint, *, exactly: bool = False) -> list[str]:
        edges = wanted.norm * (1 - _SLACK), math.nextafter(wanted.norm * (1 + _SLACK), math.inf)
        first, last = (bisect.bisect_left(self._entries, (wanted.size, edge, "")) for edge in edges)
        names = (name for _, _, name in self._entries[first:last])
        return [name for name in names if wanted.is_near(self.prints[name], 0 if exactly else _SLACK)]


def equal_layout(
    a: Value, b: Value, *, exactly: bool = False, any_order: bool = True, rtol: float = 0.0
) -> Layout | None:
    """The layout under which the two hold the same values, but for rounding or a larger `rtol`, or None."""
    if not (_is_numeric(a) and _is_numeric(b)):
        return None
    tolerance = 0 if exactly else max(rtol, POINTWISE_FACTOR * tolerance_of(a.dtype, b.dtype))
    # A glance at a few scattered elements rules most layouts out.
    picks = np.arange(min(_GLANCE, b.size)) * 1_000_003 % b.size
    for layout in layouts(a.shape, b.shape, any_order=any_order):
        moved = a if layout.axes is None else a.transpose(layout.axes)
        glance = measure(moved.flat[picks], b.flat[picks])
        if glance.max_rel <= max(1e-2, 10 * tolerance) or glance.scale == 0:
            metrics = measure(layout.to_b(a), b)
            if metrics.max_rel <= tolerance and not metrics.unmatched:
                return layout
    return None


def relative_l2_error(a: Value, b: Value, layout: Layout) -> float:
    """The error's energy as a share of the reference's: 0 for equal values, and about 1 for unrelated ones."""
    if not (_is_numeric(a) and _is_numeric(b)):
        return math.inf
    moved = layout.to_b(a)
    return 10 ** min(-measure(moved, b).snr_db / 20, 9) if moved.shape == b.shape else math.inf
