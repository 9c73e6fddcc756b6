"""Values for blobs that no file holds: what Caffe's filler gives, or seeded random ones."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from inspector.base.errors import InputError
from inspector.base.limits import MAX_GENERATED_BYTES
from inspector.formats.caffe.layers import Filler, LayerError
from inspector.formats.caffe.problems import UNSHAPED_WEIGHTS
from inspector.graph import Computed

Dims = tuple[int, ...]

_RANDOM_RANGES = {"variance": (0.5, 1.5), "factor": (1.0, 1.0), "scale": (0.7, 1.3), "slope": (0.05, 0.45)}


@dataclass(frozen=True, slots=True)
class Pending:
    """Values that can be made once the blob's shape is known."""

    make: Callable[[Dims], Computed]

    is_seeded: bool = False

    def read(self) -> np.ndarray:
        raise InputError(str(UNSHAPED_WEIGHTS))


def is_usable(fillers: list[Filler]) -> bool:
    """Whether a layer means something with only these in its blobs: nothing random, and not zero for its main one."""
    fixed = all(filler.type in ("constant", "bilinear") for filler in fillers)
    return fixed and (fillers[0].type == "bilinear" or fillers[0].value != 0)


def filled(filler: Filler) -> Pending:
    def make(shape: Dims) -> Computed:
        if 4 * math.prod(shape) > MAX_GENERATED_BYTES:
            raise LayerError(
                f"It has no stored weights, and filling them would take over {MAX_GENERATED_BYTES:,} bytes."
            )
        if filler.type == "constant":
            return Computed(partial(np.full, shape, filler.value, np.float32))
        if len(shape) != 4 or shape[2] != shape[3]:
            raise LayerError("Its bilinear filler needs a square 2-D kernel.")
        return Computed(partial(_bilinear, shape))

    return Pending(make)


def _bilinear(shape: Dims) -> np.ndarray:
    factor = math.ceil(shape[3] / 2)
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    ramp = 1 - np.abs(np.arange(shape[3]) / factor - centre)
    return np.broadcast_to(np.outer(ramp, ramp), shape).astype(np.float32)


def seeded(seed: int, name: str, role: str) -> Pending:
    """Random values for the blob `name`, in a range that suits its `role` and keeps activations alive."""

    def values(shape: Dims) -> np.ndarray:
        is_matrix = role.endswith("weight") and len(shape) > 1
        limit = math.sqrt(6 / max(math.prod(shape[1:]), 1)) if is_matrix else 0.2
        low, high = _RANDOM_RANGES.get(role.rpartition("_")[2], (-limit, limit))
        generator = np.random.default_rng([abs(seed), zlib.crc32(name.encode())])
        array = generator.random(shape, np.float32)
        array *= high - low
        array += low
        return array

    return Pending(lambda shape: Computed(partial(values, shape)), is_seeded=True)
