"""Pooling a whole image, also for a target that limits the size of a window."""

import math
from bisect import bisect_left
from functools import partial

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import weighted_sum
from inspector.conversion.to_caffe.forms.layout import split
from inspector.conversion.to_caffe.forms.windows import Window, window_fields
from inspector.graph import Tensor

LONGEST_MEAN = 32 * 32
"""For a target that may compute in float16. A mean of means keeps the digits that one long sum loses."""


def is_too_large(b: CaffeBuilder, pool: str, kernel: int) -> bool:
    """Whether the target takes a small window, but not one of this size."""

    def objects(size: int) -> bool:
        return bool(b.target.objection("Pooling", {"pool": pool, "kernel_size": size}, [(1, 1, size, size)]))

    return objects(kernel) and not objects(2)


def global_pooling(b: CaffeBuilder, x: Tensor, pool: str) -> Tensor:
    """The maximum or the mean of each image. One that is too large a window is pooled in tiles first."""
    sizes = x.dims[2:]
    is_long = b.target.float16 and pool == "AVE" and math.prod(sizes) > LONGEST_MEAN
    if not (is_long or is_too_large(b, pool, max(sizes))):
        return b.layer("Pooling", [x], pool=pool, global_pooling=True)
    b.explain(f"The image is too large a window for {b.target.name}, so it is pooled in equal tiles first.")
    most = bisect_left(range(max(sizes)), True, lo=2, key=partial(is_too_large, b, pool)) - 1
    most = min(most, math.isqrt(LONGEST_MEAN)) if is_long else most
    tiles = [max(side for side in range(1, most + 1) if size % side == 0) for size in sizes]
    if tiles[sizes.index(max(sizes))] > 1:
        windows = [Window(size, size // side, side, side) for size, side in zip(sizes, tiles, strict=True)]
        return global_pooling(b, b.layer("Pooling", [x], pool=pool, **window_fields(windows, [0, 0])), pool)
    # No tile divides the longer side, so its remainder is pooled apart.
    size, rest = max(sizes), max(sizes) % most
    parts = [global_pooling(b, part, pool) for part in split(b, x, 2 + sizes.index(size), [size - rest, rest])]
    if pool == "MAX":
        return b.layer("Eltwise", parts, operation="MAX")
    return weighted_sum(b, parts, [1 - rest / size, rest / size])
