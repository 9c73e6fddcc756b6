"""Which elements each result of ONNX's Resize is made of, along one axis."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from inspector.conversion.to_caffe.forms.tables import check_countable

_TIE = 1e-6
"""A place this near to halfway counts as halfway, as in onnxruntime."""

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Taps:
    """Result `i` is the sum of `weights[:, i]` times the elements at `index[:, i]`."""

    size: int
    index: np.ndarray
    weights: np.ndarray
    inside: np.ndarray
    """False for a result that lies beyond the input, and takes the extrapolation value."""

    @property
    def count(self) -> int:
        return int(self.index.shape[1])

    def matrix(self) -> np.ndarray:
        dense = np.zeros((self.count, self.size), np.float32)
        np.add.at(dense, (np.arange(self.count), self.index), self.weights)
        return dense

    def matches(self, other: "Taps") -> bool:
        """Whether both sample the same places with two taps or fewer."""
        ours, theirs = ((taps.index * taps.weights).sum(axis=0) for taps in (self, other))
        return len(self.index) <= 2 and bool(self.inside.all()) and np.allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def taps_of(attrs: Mapping[str, Any], size: int, count: int, scale: float, roi: tuple[float, float] = (0, 1)) -> Taps:
    check_countable(4 * max(size, count))
    transformation = attrs["coordinate_transformation_mode"]
    places = _places(transformation, size, count, np.float32(scale), roi).astype(np.float64)
    inside = (places >= 0) & (places <= size - 1) | (transformation != "tf_crop_and_resize")
    if attrs["mode"] == "nearest":
        index = _ROUNDINGS[attrs["nearest_mode"]](places).astype(np.int64).clip(0, size - 1)
        return Taps(size, index[None], np.ones((1, count)), inside)
    squeeze = min(scale, 1) if attrs.get("antialias") else 1
    reach = math.ceil((2 if attrs["mode"] == "cubic" else 1) / squeeze)
    index = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = abs(index - places) * squeeze
    weights = _cubic(distance, attrs["cubic_coeff_a"]) if attrs["mode"] == "cubic" else np.maximum(1 - distance, 0)
    if attrs.get("exclude_outside"):
        weights = weights * ((index >= 0) & (index < size) | ~inside)
    used = (weights != 0).any(axis=1)
    return Taps(size, index.clip(0, size - 1)[used], (weights / weights.sum(axis=0))[used], inside)


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.select([distance <= 1, distance < 2], [near, far])


def _places(mode: str, size: int, count: int, scale: np.float32, roi: tuple[float, float]) -> np.ndarray:
    """Where each result lies in the input. It is computed in float32, as runtimes do, so that ties fall alike."""
    steps, (start, end) = np.arange(count, dtype=np.float32), np.array(roi, np.float32)
    half_pixel = (steps + 0.5) / scale - 0.5
    match mode:
        case "half_pixel":
            return half_pixel
        case "pytorch_half_pixel":
            return half_pixel * (count > 1)
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - count / (scale * size))
            return (offset + (steps.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "tf_half_pixel_for_nn":
            return steps if scale == 1 else (steps + 0.5) / scale  # Or it would shift the batch and the channels.
        case "asymmetric":
            return steps / scale
        case "align_corners":
            return steps * (size - 1) / max(count - 1, 1)
    # That leaves tf_crop_and_resize.
    if count > 1:
        return start * (size - 1) + steps * (end - start) * (size - 1) / (count - 1)
    return steps + 0.5 * (start + end) * (size - 1)
