"""Where runtimes and importers read or compute a Caffe layer differently. Each was found by running them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inspector.conversion.to_caffe.floats import FLOAT_MAX
from inspector.conversion.to_caffe.target import EVERY_LAYER, Fence, Limit, Respelling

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


_NO_MASK = Limit("Pooling", "has one top", lambda fields, _: fields.get("tops", 1) == 1)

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
    Limit("DetectionOutput", "is SSD's, with three bottoms or more", lambda _, shapes: len(shapes) >= 3),
    Limit("DetectionOutput", "cannot parse CORNER_SIZE", lambda fields, _: fields["code_type"] != "CORNER_SIZE"),
    Limit(
        "DetectionOutput",
        "takes no variances with variance_encoded_in_target",
        lambda fields, shapes: not fields.get("variance_encoded_in_target") or shapes[2][1] == 1,
    ),
    Limit("DetectionOutput", "ignores eta", lambda fields, _: fields["nms_param"].get("eta", 1) == 1),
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


def _detection_output_for_opencv(fields: Fields, shapes: Shapes) -> Fields:
    """OpenCV has none of SSD's defaults, and misreads the -1 that stands for "all" or "none"."""
    full = {"share_location": True, "background_label_id": 0, "code_type": "CORNER", "keep_top_k": -1, **fields}
    full.setdefault("confidence_threshold", -FLOAT_MAX)
    full["nms_param"] = {"nms_threshold": 0.3, **fields.get("nms_param", {})}
    if full["keep_top_k"] < 0 and len(shapes) > 1:
        full["keep_top_k"] = math.prod(shapes[1][1:])
    if full["background_label_id"] < 0:
        full["background_label_id"] = fields.get("num_classes", 0)
    return full


OPENCV_RESPELLINGS = (
    Respelling("PriorBox", lambda fields, _: {"variance": [0.1], **fields}),
    Respelling("DetectionOutput", _detection_output_for_opencv),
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
    _NO_MASK,
    Limit("Pooling", "needs one pad for both axes, of at most half the kernel", _is_lightly_padded),
    Limit("Slice", "needs slice_point", lambda fields, _: "slice_point" in fields),
)


def _overhangs(fields: Fields, shapes: Shapes) -> list[int]:
    """Along each axis, how far a pooling's last window reaches past the padding, as its size is rounded up."""
    if fields.get("global_pooling"):
        return [0, 0]
    return [-_room(fields, shapes, side) % _along(fields, side, "stride", 1) for side in (0, 1)]


def _ends_in_the_image(fields: Fields, shapes: Shapes) -> bool:
    beyond = (_along(fields, side, "pad", 0) + overhang for side, overhang in enumerate(_overhangs(fields, shapes)))
    return "global_pooling" in fields or all(
        n < _along(fields, side, "kernel_size", 1) for side, n in enumerate(beyond)
    )


def _counts_its_padding(fields: Fields, _: Shapes) -> bool:
    """Rockchip's average leaves the padding out unless the columns have some."""
    return fields.get("pool") != "AVE" or _along(fields, 1, "pad", 0) > 0 or not _along(fields, 0, "pad", 0)


def _has_no_lists(fields: Fields, _: Shapes) -> bool:
    return all(len(_numbers(fields, name)) < 2 for name in ("kernel_size", "stride", "pad", "dilation"))


def _is_plain_deconvolution(fields: Fields, _: Shapes) -> bool:
    return all(
        _along(fields, side, "stride", 1) > 1
        and _along(fields, side, "pad", 0) < _along(fields, side, "kernel_size", 1)
        for side in (0, 1)
    )


def _is_plain_eltwise(fields: Fields, shapes: Shapes) -> bool:
    if fields.get("operation") == "MAX":
        return "coeff" not in fields
    return len(shapes) == 2 and _numbers(fields, "coeff") in ([], [1, -1])


def window_limit(largest: int) -> Limit:
    """For a target whose pooling windows are at most this wide and high. Larger ones are split."""

    def allows(fields: Fields, shapes: Shapes) -> bool:
        return max(shapes[0][2:] if fields.get("global_pooling") else _kernel(fields), default=0) <= largest

    return Limit("Pooling", f"has windows of at most {largest}×{largest}", allows)


# What Rockchip's toolkit 2.5 or MNN 3.6 rejects, aborts on or misreads.
NPU_LIMITS = (
    *images_only("Convolution", "Crop", "Deconvolution", "LRN", "Pooling"),
    *(
        Limit(kind, "takes one bottom", lambda _, shapes: len(shapes) == 1)
        for kind in ("Convolution", "Deconvolution", "Scale")
    ),
    *(Limit(kind, "needs a kernel that fits its bottom", _kernel_fits) for kind in ("Convolution", "Pooling")),
    *(Limit(kind, "reads only the first value of a list", _has_no_lists) for kind in ("Convolution", "Deconvolution")),
    Limit(EVERY_LAYER, "needs its axis counted from the front", lambda fields, _: fields.get("axis", 0) >= 0),
    Limit("BatchNorm", "uses only stored statistics", lambda fields, _: fields.get("use_global_stats", True)),
    Limit("Concat", "needs two bottoms or more", lambda _, shapes: len(shapes) > 1),
    Limit("Deconvolution", "needs a stride above 1, and a pad below its kernel", _is_plain_deconvolution),
    Limit("Eltwise", "only adds, subtracts or multiplies two bottoms, or takes a maximum", _is_plain_eltwise),
    Limit("InnerProduct", "ignores transpose", lambda fields, _: not fields.get("transpose")),
    Limit("InnerProduct", "keeps the first axis", lambda fields, _: fields.get("axis", 1) > 0),
    Limit("LRN", "works only across channels", lambda fields, _: fields.get("norm_region") != "WITHIN_CHANNEL"),
    _NO_MASK,
    Limit("Pooling", "differs from Caffe's when the last window starts past the image", _ends_in_the_image),
    Limit(
        "Pooling",
        "has another divisor for a window that overhangs",
        lambda fields, shapes: fields.get("pool") != "AVE" or not any(_overhangs(fields, shapes)),
    ),
    Limit("Pooling", "has another divisor when only the rows are padded", _counts_its_padding),
    Limit(
        "Power",
        "may compute in float16, which ends at 65,504",
        lambda fields, _: all(abs(n) <= 65504 or math.isinf(n) for n in _numbers(fields, "scale", "shift")),
    ),
    Limit("PReLU", "takes two axes or four", lambda _, shapes: len(shapes[0]) in (2, 4)),
    Limit(
        "Scale",
        "works only along the channels",
        lambda fields, shapes: len(shapes[0]) > 1 and fields.get("axis", 1) == fields.get("num_axes", 1) == 1,
    ),
    Limit("Slice", "needs slice_point", lambda fields, _: bool(_numbers(fields, "slice_point"))),
    Limit("Softmax", "needs two axes or more", lambda _, shapes: len(shapes[0]) > 1),
)

NPU_RESPELLINGS = (Respelling("Crop", lambda fields, _: {"offset": [0], **fields}),)

# From users' reports. They give no size for the windows, and splitting one changes nothing, so it is a small one.
NNIE_LIMITS = (
    *(limit for limit in NPU_LIMITS if limit is not _NO_MASK),  # Its Upsample takes the mask.
    Limit("Permute", "only moves the channels last", lambda fields, _: _numbers(fields, "order") == [0, 2, 3, 1]),
    Limit("Reshape", "gives four axes", lambda fields, _: len(fields["shape"]["dim"]) == 4),
    window_limit(16),
)
