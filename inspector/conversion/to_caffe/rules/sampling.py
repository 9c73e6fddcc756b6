"""GridSample: reading an image at places that are computed."""

import math
from functools import partial, reduce
from itertools import product
from typing import Any

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms import logic
from inspector.conversion.to_caffe.forms.arithmetic import absolute, add, affine, clip, multiply, subtract
from inspector.conversion.to_caffe.forms.indexing import pad
from inspector.conversion.to_caffe.forms.layout import reshape, split
from inspector.conversion.to_caffe.forms.tables import MANY_TERMS, check_indexable, lookup
from inspector.conversion.to_caffe.forms.transposition import transpose
from inspector.conversion.to_caffe.rules.support import is_float, rule, unsupported
from inspector.graph import Node, Tensor


@rule("GridSample")
def grid_sample(node: Node, b: CaffeBuilder) -> Tensor:
    """Each place is rounded to the numbers of the pixels around it. BatchReindex picks those, and they are weighed."""
    (x, grid), attrs = b.inputs(node), b.attrs(node)
    if "cubic" in attrs["mode"]:
        raise unsupported("mode", attrs["mode"], "which has no form here", "Use linear or nearest.")
    batch, channels, *sizes = x.dims
    if attrs["mode"] != "nearest" and 2 ** len(sizes) > MANY_TERMS:
        reason = f"which mixes {2 ** len(sizes):,} neighbours along {len(sizes)} axes"
        raise unsupported("mode", attrs["mode"], reason, "Use nearest, or fewer axes.")
    border = int(attrs["padding_mode"] == "zeros")
    x = pad(b, x, [(0, 0), (0, 0), *[(border, border)] * len(sizes)])
    pixels, points = math.prod(x.dims[2:]), math.prod(grid.dims[1:-1])
    check_indexable(b, batch * pixels)
    rows = reshape(b, transpose(b, reshape(b, x, [batch, channels, pixels])), [batch * pixels, channels])
    coordinates = split(b, b.computed(reshape(b, grid, [batch, points, len(sizes)])), 2, [1] * len(sizes))[::-1]
    neighbours = [_neighbours(b, attrs, *pair, border) for pair in zip(coordinates, sizes, strict=True)]
    terms = []
    for corner in product(*neighbours):
        index = logic.positions(b, (batch, 1, 1))
        for size, (place, _) in zip(x.dims[2:], corner, strict=True):
            index = add(b, place, multiply(b, index, size))
        values = reshape(b, lookup(b, rows, index), [batch, points, channels])
        terms.append(multiply(b, values, reduce(partial(multiply, b), [weight for _, weight in corner])))
    y = reshape(b, transpose(b, reduce(partial(add, b), terms)), b.output(node).dims)
    return y if is_float(b, node.outputs[0]) or attrs["mode"] == "nearest" else logic.truncate(b, y)


def _neighbours(
    b: CaffeBuilder, attrs: dict[str, Any], x: Tensor, size: int, border: int
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: the positions to read, counted within the padded image, and their weights."""
    low, high = (0.0, size - 1.0) if attrs["align_corners"] else (-0.5, size - 0.5)
    place = affine(b, affine(b, x, 1, 1), (high - low) / 2, low)
    if attrs["padding_mode"] == "reflection" and high > low:
        periods = affine(b, x, 0.25, 0.25)
        place = affine(b, absolute(b, subtract(b, periods, logic.round_half_even(b, periods))), 2 * (high - low), low)
    last = size - 1 + border
    place = clip(b, place, -border, last)
    # A NaN would make BatchReindex abort.
    known = logic.select(b, logic.is_number(b, place), place, 0)
    if attrs["mode"] == "nearest":
        return [(add(b, logic.round_half_even(b, known), border), Tensor.of(1))]
    first = logic.floor(b, known)
    share = subtract(b, place, first)
    second = clip(b, add(b, first, 1 + border), -math.inf, last + border)
    return [(add(b, first, border), subtract(b, 1, share)), (second, share)]
