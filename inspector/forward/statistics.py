"""The figures that describe one tensor's values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

BINS = 48

_CHUNK = 1 << 20


@dataclass(frozen=True, slots=True)
class Statistics:
    """The least, greatest, mean, deviation and histogram are those of the finite values: NaN or empty with none."""

    size: int
    nans: int
    infinities: int
    zeros: int = 0
    least: float = math.nan
    greatest: float = math.nan
    mean: float = math.nan
    deviation: float = math.nan
    histogram: tuple[int, ...] = ()
    """Counts in equal bins from the least to the greatest."""

    @property
    def is_finite(self) -> bool:
        return not (self.nans or self.infinities)

    @property
    def magnitude(self) -> float:
        return max(abs(self.least), abs(self.greatest))


def is_numeric(values: object) -> bool:
    """Whether it is an array of real numbers or booleans, and so no sequence, map or text."""
    return isinstance(values, np.ndarray) and values.dtype.kind not in "OSUc"


def statistics_of(values: np.ndarray) -> Statistics:
    """Computed a piece at a time, so that a large tensor needs no copy of itself in float64."""
    flat = values.reshape(-1)

    def pieces() -> Iterator[tuple[np.ndarray, int]]:
        for start in range(0, flat.size, _CHUNK):
            piece = flat[start : start + _CHUNK].astype(np.float64)
            is_finite = np.isfinite(piece)
            yield (piece, 0) if is_finite.all() else (piece[is_finite], int(np.isnan(piece).sum()))

    nans = finite = zeros = 0
    low, high, total, squares, counts = math.inf, -math.inf, 0.0, 0.0, np.zeros(BINS, np.int64)
    with np.errstate(all="ignore"):
        for piece, its_nans in pieces():
            nans, finite, zeros = nans + its_nans, finite + piece.size, zeros + int(np.count_nonzero(piece == 0))
            low, high, total = piece.min(initial=low), piece.max(initial=high), total + piece.sum()
        if not finite:
            return Statistics(flat.size, nans, flat.size - nans)
        mean, width = total / finite, high / BINS - low / BINS
        for piece, _ in pieces():
            bins = (piece / width - low / width).astype(np.intp) if width else np.full(piece.size, BINS // 2)
            counts += np.bincount(bins.clip(0, BINS - 1, out=bins), minlength=BINS)
            piece -= mean
            squares += np.square(piece, out=piece).sum()
    figures = float(low), float(high), float(mean), math.sqrt(squares / finite)
    return Statistics(flat.size, nans, flat.size - nans - finite, zeros, *figures, tuple(counts.tolist()))
