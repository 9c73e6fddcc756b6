"""Where OpenCV 4 and PPQ read or compute a Caffe layer differently. Each was found by running them on random nets."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inspector.conversion.to_caffe.target import EVERY_LAYER, Fence, Limit

Fields = Mapping[str, Any]
Shapes = Sequence[tuple[int, ...]]


def images_only(*layers: str) -> list[Limit]:
    reason = "takes only blobs with four axes"
    return [Limit(layer, reason, lambda _, shapes: len(shapes[0]) == 4) for layer in layers]


def _numbers(fields: Fields, *names: str) -> list[int]:
    """What these fields hold; some are lists."""
    return [number for name in names for number in np.ravel(fields.get(name, []))]


def _kernel(fields: Fields) -> list[int]:
    return _numbers(fields, "kernel_size", "kernel_h", "kernel_w")


def _along(fields: Fields, side: int, name: str, default: int) -> int:
    """A window's setting for the height (0) or the width (1), in whichever way it is given."""
    values = _numbers(fields, f"{name.removesuffix('_size')}_{'hw'[side]}") or _numbers(fields, name) or [default]
    return values[side % len(values)]


def _room(fields: Fields, shapes: Shapes, side: int) -> int:
    """How far a window can move."""
    span = (_along(fields, side, "kernel_size", 1) - 1) * _along(fields, side, "dilation", 1) + 1
    return shapes[0][2 + side] + 2 * _along(fields, side, "pad", 0) - span


def _kernel_fits(fields: Fields, shapes: Shapes) -> bool:
    return all(_room(fields, shapes, side) >= 0 for side in (0, 1))


def _has_no_empty_window(fields: Fields, shapes: Shapes) -> bool:
    """Caffe drops an empty last window if either axis is padded. OpenCV and PPQ have other rules."""
    if fields.get("global_pooling") or not fields.get("ceil_mode", True):
        return True
    for side in (0, 1):
        stride = _along(fields, side, "stride", 1)
        last = math.ceil(_room(fields, shapes, side) / stride) * stride
        if not _along(fields, side, "pad", 0) and last >= shapes[0][2 + side]:
            return False
    return True


def _is_lightly_padded(fields: Fields, _: Shapes) -> bool:
    return "pad_h" not in fields and all(2 * fields.get("pad", 0) <= size for size in _kernel(fields))


def _has_kernel_or_no_pad(fields: Fields, _: Shapes) -> bool:
    return max(_kernel(fields), default=1) > 1 or not any(_numbers(fields, "pad", "pad_h", "pad_w"))


def _has_whole_sizes(fields: Fields, _: Shapes) -> bool:
    return all(float(size).is_integer() for size in _numbers(fields, "min_size", "max_size"))


def _has_own_size(fields: Fields, _: Shapes) -> bool:
    return set(fields) - {"tops"} in ({"height", "width"}, {"zoom_factor"})


_IN_BOTH = (
    *images_only("Convolution", "Deconvolution", "Pooling"),
    *(Limit(kind, "needs a kernel that fits its bottom", _kernel_fits) for kind in ("Convolution", "Pooling")),
    *(Limit(kind, "takes one bottom", lambda _, shapes: len(shapes) == 1) for kind in ("Convolution", "Deconvolution")),
    Limit(EVERY_LAYER, "needs its axis counted from the front", lambda fields, _: fields.get("axis", 0) >= 0),
    Limit("Pooling", "differs from Caffe's when the last window is empty", _has_no_empty_window),
    Limit("InnerProduct", "keeps the first axis", lambda fields, _: fields.get("axis", 1) > 0),
    Limit(
        "Scale",
        "takes a bias only with a stored scale",
        lambda fields, shapes: len(shapes) == 1 or not fields.get("bias_term"),
    ),
    Limit("Power", "multiplies by a scale of 0, which makes infinity NaN", lambda fields, _: fields.get("scale") != 0),
    Limit("PReLU", "needs a slope for each channel", lambda fields, _: not fields.get("channel_shared")),
    Limit("Scale", "needs at least one axis", lambda fields, _: fields.get("num_axes", 1) != 0),
)

OPENCV_LIMITS = (
    *_IN_BOTH,
    Limit("BatchNorm", "has no exact batch statistics", lambda fields, _: fields.get("use_global_stats", True)),
    Limit("Concat", "needs two bottoms or more", lambda _, shapes: len(shapes) > 1),
    Limit("Deconvolution", "ignores the pad of a 1×1 kernel", _has_kernel_or_no_pad),
    Limit("Eltwise", "takes at most five axes", lambda _, shapes: len(shapes[0]) <= 5),
    Limit(
        "Eltwise",
        "takes coeff only for SUM",
        lambda fields, _: fields.get("operation") != "MAX" or "coeff" not in fields,
    ),
    Limit("InnerProduct", "ignores transpose", lambda fields, _: not fields.get("transpose")),
    Limit("Interp", "takes only height and width, or zoom_factor", _has_own_size),
    Limit("LRN", "has another default for alpha", lambda fields, _: "alpha" in fields),
    Limit("PriorBox", "does not round its sizes down", _has_whole_sizes),
    Limit("Normalize", "works only across channels", lambda fields, _: not fields.get("across_spatial", True)),
    Limit("Normalize", "needs a scale for each channel", lambda fields, _: not fields.get("channel_shared", True)),
    Limit(
        "Permute",
        "needs every axis in its order",
        lambda fields, shapes: len(fields.get("order", ())) == len(shapes[0]),
    ),
)

OPENCV_FENCES = (
    # A BatchNorm or PReLU that follows is applied along its last axis.
    Fence("InnerProduct", "after", lambda fields: fields.get("axis", 1) != 1),
    # A scale or shift that follows is moved inside the power.
    Fence("Power", "after", lambda fields: fields.get("power", 1) != 1 and not fields.get("shift")),
    # Whatever its axes, it is folded into the layer before it as if they were the channels.
    Fence("Scale", "before", lambda fields: (fields.get("axis", 1), fields.get("num_axes", 1)) != (1, 1)),
)

PPL_LIMITS = (
    *_IN_BOTH,
    *images_only("BN"),
    Limit("ArgMax", "needs an axis", lambda fields, _: "axis" in fields),
    Limit("Concat", "takes at most 99 bottoms", lambda _, shapes: len(shapes) <= 99),
    Limit("Deconvolution", "needs one pad for both axes", lambda fields, _: "pad_h" not in fields),
    Limit("Flatten", "gives two axes, whatever its axis", lambda fields, _: fields.get("axis", 1) == 1),
    Limit("InstanceNorm", "needs num_features", lambda fields, _: "num_features" in fields),
    Limit("InstanceNorm", "needs several values a channel", lambda _, shapes: math.prod(shapes[0][2:]) > 1),
    Limit("Pooling", "has one top", lambda fields, _: fields.get("tops", 1) == 1),
    Limit("Pooling", "needs one pad for both axes, of at most half the kernel", _is_lightly_padded),
    Limit("Slice", "needs slice_point", lambda fields, _: "slice_point" in fields),
)
