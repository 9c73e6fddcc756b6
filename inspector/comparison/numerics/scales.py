"""A scale for each element of a tensor, so that large values do not hide the errors of small ones.

An element's own magnitude will not do: any sum may land near zero, and keeps the rounding error of its terms. So an
element takes the scale of the smallest group that it belongs to. The groups assume no layout.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

HEADROOM = 8
"""A group gets a scale of its own once it is this many times smaller than the tensor."""

_FLOOR = 2.0**-6
"""The least scale, as a part of 1 or of a smaller tensor's scale. Times rtol, it is about one rounding of 1."""

_GROUP = 16
"""The fewest elements whose largest is unlikely to be small by chance."""

_GAP = 6
"""So many powers of two without a value separate two populations, such as a mask and the scores under it."""

_DECILE_TO_LARGEST = 8
"""With the headroom, this is above the ratio of the largest of normal values to their first decile."""

_SURVEYED = 1 << 13


def least_scale(largest: float) -> float:
    """No element has a smaller scale, in a tensor with this largest magnitude."""
    return min(largest, 1) * _FLOOR


def scale_by_group(magnitudes: np.ndarray) -> np.ndarray:
    """For finite magnitudes, each one's scale, as an array that broadcasts to them. All zeros have the scale 1."""
    profiles = list(_profiles(magnitudes)) if magnitudes.size > 1 else []
    largest = (profiles[0] if profiles else magnitudes).max(initial=0)
    if not largest or not profiles:
        return np.asarray(largest or 1, magnitudes.dtype)
    unit = min(largest, 1)
    groups = [np.where(profile > 0, profile, unit) for profile in profiles]
    groups += _populations(magnitudes, largest)
    small = [group for group in groups if group.min() < largest / HEADROOM]
    if not small:
        return np.asarray(largest)
    return np.clip(reduce(np.minimum, small), least_scale(largest) / HEADROOM, largest / HEADROOM) * HEADROOM


def _profiles(magnitudes: np.ndarray) -> Iterator[np.ndarray]:
    """The largest magnitude of each slice along each axis, and of each item's channels and rows."""
    rest = magnitudes
    for axis, size in enumerate(magnitudes.shape):
        if size == 1:
            continue
        later = tuple(range(axis + 1, magnitudes.ndim))
        profile = rest.max(later, keepdims=True)
        width = -(-_GROUP * size // magnitudes.size)
        yield _closed(profile.reshape(-1), width).reshape(profile.shape) if width > 1 else profile
        if rest is not magnitudes and np.prod(magnitudes.shape[axis + 1 :]) >= _GROUP**2:
            yield magnitudes.max(later, keepdims=True)
        rest = rest.max(axis, keepdims=True)


def _closed(profile: np.ndarray, width: int) -> np.ndarray:
    """For slices too thin to be groups: the largest value in the quietest window of `width` that holds each."""
    if len(profile) <= width:
        return np.full_like(profile, profile.max())
    windows = reduce(np.maximum, sliding_window_view(profile, width).T)
    return reduce(np.minimum, sliding_window_view(np.pad(windows, width - 1, "edge"), width).T)


def _populations(magnitudes: np.ndarray, largest: float) -> Iterator[np.ndarray]:
    """Scales for small values that are scattered among large ones, as under a causal mask or in flattened rows."""
    flat = magnitudes.reshape(-1)
    if flat.size > _SURVEYED:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_SURVEYED)]
    ordered = np.sort(flat[flat > 0])
    if not ordered.size:
        return
    if ordered[0] > 2**_GAP and ordered.size < flat.size:  # Zeros beside a mask.
        yield np.where(magnitudes == 0, 1, largest)
    for below in ordered[:-1][ordered[:-1] < ordered[1:] / 2**_GAP]:
        # A few stragglers near zero are the tail of the population above them.
        is_population = np.searchsorted(ordered, below, "right") > ordered.size / _GROUP**2
        if is_population and below > least_scale(largest) / _SURVEYED:
            yield np.where(magnitudes <= HEADROOM * below, below, largest)
    if magnitudes.size < _GROUP * max(magnitudes.shape):  # Vectors, in which rows of any length may lie end to end.
        decile = min(ordered[ordered.size // 10], largest / _DECILE_TO_LARGEST)
        yield np.maximum(magnitudes, decile * _DECILE_TO_LARGEST)
