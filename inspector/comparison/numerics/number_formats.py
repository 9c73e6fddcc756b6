"""The number format that a device computed a tensor in, told from its values alone and never from their errors."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

FORMATS_BY_COARSENESS = ("int8", "bfloat16", "float16", "int16", "float32")

_SURVEYED = 1 << 16
_CHANCE = 1e-5
"""A format is taken as shown if values that are not in it would fit it no more often than this."""


class NumberFormat(NamedTuple):
    name: str
    step: float = 0.0
    """Between neighbouring values of an integer format."""


class Digits(NamedTuple):
    """How a tool prints numbers: to so many decimals, or so many significant digits. The coarser of the two holds."""

    decimals: int
    significant: int

    @classmethod
    def of(cls, arrays: Iterable[np.ndarray]) -> "Digits | None":
        """The most that any of the numbers has. None if they are as exact as float32, or too plain to tell."""
        decimals, significant, are_plain = 0, 0, True
        for array in arrays:
            values = _distinct(array, 64)
            are_plain &= not np.any(values * 4 % 1)  # Halves and quarters were not rounded.
            for value in values:
                digits, exponent = np.format_float_scientific(abs(value), trim="-").replace(".", "").split("e")
                decimals, significant = max(decimals, len(digits) - 1 - int(exponent)), max(significant, len(digits))
        return cls(decimals, significant) if not are_plain and min(decimals, significant) < 9 else None

    def resolution(self, values: np.ndarray) -> float:
        """The place of the last digit, at the largest magnitude."""
        largest = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
        return float(self.places(np.array(largest)))

    def places(self, values: np.ndarray) -> np.ndarray:
        """The place of each value's last digit."""
        magnitudes = np.where(np.isfinite(values), np.abs(values), 0).astype(np.float64)
        return 10.0 ** np.maximum(-self.decimals, np.floor(np.log10(magnitudes + 1e-300)) + 1 - self.significant)


def number_format(values: np.ndarray, resolution: float = 0.0, chance: float = _CHANCE) -> NumberFormat | None:
    """None where there are too few different values to tell. `resolution` is how far printing has rounded them."""
    distinct = _distinct(values, _SURVEYED)
    if not distinct.size:
        return None
    largest = float(np.abs(distinct).max())
    points, slack = np.union1d(distinct, [0.0]), resolution + 4e-7 * largest
    with np.errstate(all="ignore"):
        half = distinct.astype(np.float16)
        is_half = bool(np.all(np.abs(half - distinct) <= 0.51 * resolution + 1e-7 * np.abs(distinct)))
    # A tool may turn its integers into float16 before it saves them.
    step = _coarse_step(points, slack, chance)
    if step := step or (is_half and _coarse_step(points, slack + largest / 1024, _CHANCE)):
        return NumberFormat("int8", step)
    single = distinct.astype(np.float32)
    if distinct.size > 2 and not np.any(single.view(np.uint32) & 0xFFFF):
        return NumberFormat("bfloat16")
    if is_half:
        chances = (resolution + np.spacing(np.abs(single))) / np.spacing(np.abs(half)).astype(np.float64)
        return NumberFormat("float16") if np.log(np.minimum(chances, 1)).sum() < math.log(_CHANCE) else None
    if step := _fine_step(points, slack):
        return NumberFormat("int16", step)
    return NumberFormat("float32") if distinct.size > 3 else None


def _distinct(values: np.ndarray, most: int) -> np.ndarray:
    """Different finite values other than zero, from about `most` scattered elements."""
    flat = values.reshape(-1)
    flat = flat[:: flat.size // most | 1].astype(np.float64)
    return np.unique(flat[(np.abs(flat) < 1e30) & (flat != 0)])


def _fits(points: np.ndarray, steps: np.ndarray, slack: float, chance: float = _CHANCE) -> float:
    """The first of the steps of which all the points are multiples, unless that could be chance."""
    counts = points / steps[:, None]
    fitting = steps[(np.abs(counts - np.rint(counts)).max(axis=1) * steps <= slack)]
    if not fitting.size:
        return 0.0
    odds = (points.size - 2) * math.log(min(2 * slack / fitting[0], 1)) + math.log(steps.size)
    return float(fitting[0]) if odds < math.log(chance) else 0.0


def _coarse_step(points: np.ndarray, slack: float, chance: float) -> float:
    steps = np.ptp(points) / np.arange(points.size - 1, 256)
    return _fits(points, steps, slack, chance) if steps.size else 0.0


def _fine_step(points: np.ndarray, slack: float) -> float:
    if points.size <= 32:
        return _fits(points, np.ptp(points) / np.arange(256, 65536), slack)
    gaps = np.sort(np.diff(points))
    for parts in range(1, 9):  # The least gap is a few steps. Each longer one then tells the step more exactly.
        step = gaps[0] / parts
        if np.ptp(points) / step > 70_000:
            break
        for end in np.unique(np.geomspace(1, gaps.size, 24).astype(int)):
            step = gaps[:end].sum() / np.rint(gaps[:end] / step).sum()
        if found := _fits(points, np.ptp(points) / np.rint(np.ptp(points) / np.array([step])), slack):
            return found
    return 0.0
