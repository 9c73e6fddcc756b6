"""ONNX's convolution, pooling and resizing."""

from math import inf

from inspector.oplab.catalog.entry import IMAGE, NOT_FINITE, TIES, onnx
from inspector.oplab.grid import Choices
from inspector.oplab.operands import tensor

PICTURE = (1, 4, 7, 8)
AUTO_PADS = ["SAME_UPPER", "SAME_LOWER", "VALID"]
SPACINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]

POOLINGS: list[Choices] = [
    {
        "X": [(1, 2, 8, 8), (2, 1, 7, 6)],
        "kernel_shape, strides, pads": [
            ([2, 2], [2, 2], None),
            ([3, 3], [2, 2], [1, 1, 1, 1]),
            ([3, 2], [1, 3], [0, 1, 2, 0]),
            ([1, 1], [3, 2], None),
            ([3, 3], [3, 3], [0, 0, 1, 1]),
        ],
        "ceil_mode": [None, 1],
    },
    {"X": (1, 2, 7, 6), "kernel_shape": [[3, 2]], "strides": [None, [2, 2]], "auto_pad": AUTO_PADS},
    {"X": (1, 2, 7, 6), "kernel_shape": [[2, 2]], "dilations": [[2, 1]], "pads": [None, [1, 0, 1, 1]]},
    {"X": (2, 2, 7), "kernel_shape": [[3]], "strides": [[2]], "pads": [None, [1, 2]], "ceil_mode": [None, 1]},
    {"X": (1, 2, 4, 5, 4), "kernel_shape": [[2, 3, 2]], "strides": [[2, 2, 1]], "pads": [None, [1, 1, 0, 0, 1, 1]]},
]

TABLE = [
    onnx(
        "Conv",
        {
            "X": PICTURE,
            "W, group": [((6, 4, 3, 3), None), ((4, 1, 3, 2), 4), ((6, 2, 1, 1), 2)],
            "pads": [[1, 1, 1, 1], None, [0, 2, 1, 0]],
            "strides, dilations": [(None, None), ([2, 3], None), ([2, 1], [2, 3])],
        },
        {"X": PICTURE, "W": [(2, 4, 2, 3), (2, 4, 4, 1)], "strides": [None, [2, 3]], "auto_pad": AUTO_PADS},
        {"X": (2, 2, 7), "W": (3, 2, 3), "B": (3,), "pads": [None, [2, 0]], "strides": [None, [2]], "constant": "W B"},
        {"X": (1, 2, 4, 5, 4), "W": (3, 2, 2, 3, 1), "pads": [None, [1, 1, 0, 0, 1, 1]], "strides": [None, [2, 1, 2]]},
        {"X": PICTURE, "W": (2, 4, 3, 3), "B": (2,), "constant": ["W B", "W", "B", "X", None]},
        {"X": PICTURE, "W": (2, 4, 3, 3), "B": (2,), "constant": "W B", "quantized": True},
        constant="W",
    ),
    onnx(
        "ConvTranspose",
        {
            "X": (1, 4, 3, 4),
            "W, group": [((4, 3, 3, 3), None), ((4, 1, 2, 3), 4)],
            "strides, output_padding": [([2, 2], None), ([2, 3], [1, 2]), (None, None)],
            "pads": [[1, 1, 1, 1], None, [0, 2, 1, 0]],
        },
        {
            "X": (1, 2, 3, 4),
            "W": (2, 2, 3, 2),
            "strides": [[2, 2]],
            "auto_pad": AUTO_PADS,
            "output_padding": [None, [1, 0]],
        },
        {"X": (1, 2, 3, 4), "W": (2, 2, 3, 3), "strides": [[2, 2]], "output_shape": [[6, 8], [7, 9], [8, 10], [4, 6]]},
        {"X": (1, 2, 3, 4), "W": (2, 2, 2, 2), "B": (2,), "dilations": [[2, 3]], "constant": ["W B", "W"]},
        {"X": (2, 2, 4), "W": (2, 3, 3), "B": (3,), "strides": [[2]], "output_padding": [None, [1]], "constant": "W B"},
        {"X": (1, 2, 2, 3, 2), "W": (2, 1, 2, 2, 3), "strides": [[2, 1, 2]], "pads": [None, [0, 1, 1, 1, 0, 1]]},
        constant="W",
    ),
    onnx("MaxPool", *POOLINGS, range=(-3, -1)),
    onnx(
        "MaxPool",
        {"X": IMAGE, "kernel_shape": [[2, 2]], "strides": [[2, 2]], "Indices": True},
        {"X": (2, 2, 4, 4), "kernel_shape": [[3, 3]], "pads": [[1, 1, 1, 1]], "Indices": True, "range": [TIES]},
        {"X": IMAGE, "kernel_shape": [[2, 2]], "pads": [[1, 0, 0, 1]], "range": [[inf, 1.0, -2.0, -1e30, 3.0]]},
        {"X": IMAGE, "kernel_shape": [[2, 2]], "dtype, quantized": [("int8", None), ("float32", True)]},
    ),
    onnx("AveragePool", *POOLINGS, count_include_pad=[None, 1]),
    onnx("LpPool", *POOLINGS[:1], p=[None, 3]),
    onnx("LpPool", *POOLINGS[1:], p=1),
    onnx("GlobalAveragePool GlobalMaxPool", {"X": [IMAGE, (2, 3, 5), (2, 2, 3, 2, 2), (1, 3, 1, 1)], "range": (-3, 1)}),
    onnx("GlobalLpPool", {"X": [IMAGE, (2, 3, 5)], "p": [None, 1, 3]}),
    onnx(
        "Resize",
        {"X": (1, 2, 3, 4), "scales": [[1, 1, 2, 2]], "coordinate_transformation_mode": "asymmetric"}
        | {"nearest_mode": "floor", "range": [(-2, 2), NOT_FINITE]},
        {
            "X": (1, 2, 4, 5),
            "scales, sizes": [([1, 1, 2, 3], None), ([1, 1, 0.5, 1.4], None), (None, [1, 2, 1, 7])],
            "mode": ["nearest", "linear", "cubic"],
            "coordinate_transformation_mode": SPACINGS,
        },
        {
            "X": (1, 1, 4, 6),
            "sizes": [[1, 1, 8, 3], [1, 1, 6, 4]],
            "nearest_mode": ["round_prefer_ceil", "floor", "ceil"],
        },
        {"X": (1, 2, 4, 5), "scales": [[1, 1, 0.6, 1.7]], "mode": ["nearest", "linear"]}
        | {"coordinate_transformation_mode": [each for each in SPACINGS if each != "align_corners"]},
        {"X": (1, 1, 8, 6), "scales": [[1, 1, 0.5, 0.7]], "mode": ["linear", "cubic"], "antialias": 1},
        {
            "X": (1, 1, 4, 4),
            "scales": [[1, 1, 2, 2]],
            "mode": "cubic",
            "cubic_coeff_a": -0.5,
            "exclude_outside": [0, 1],
        },
        {
            "X": (1, 1, 4, 6),
            "sizes": [[7, 8]],
            "axes": [[2, 3]],
            "keep_aspect_ratio_policy": ["not_larger", "not_smaller"],
        },
        {"X, scales": [((1, 2, 5), [1, 1, 2]), ((3, 4), [2, 1.5]), ((1, 1, 2, 3, 2), [1, 1, 2, 2, 2])]}
        | {"mode": ["nearest", "linear"]},
        {"X": (1, 1, 4, 5), "roi": [[0, 0, 0.2, 0.3, 1, 1, 1.3, 0.9]], "sizes": [[1, 1, 3, 4]], "mode": "linear"}
        | {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": [None, 5.0]},
        {"X": (1, 2, 3, 4), "scales": [[1, 1, 2, 2], [1, 1, 0.7, 1.5]], "mode": ["nearest", "linear"], "opset": 10},
    ),
    onnx(
        "Upsample",
        {"X": (1, 2, 3, 4), "scales": [[1, 1, 2, 2], [1, 1, 1.5, 3]], "mode": [None, "linear"]},
        opset=[9, 7],
    ),
    onnx(
        "GridSample",
        {"X": (2, 2, 4, 5), "grid": tensor((2, 3, 3, 2), range=(-1.4, 1.4), constant=True)},
        mode=[None, "nearest"],
        padding_mode=[None, "border", "reflection"],
        align_corners=[None, 1],
    ),
    onnx(
        "Col2Im",
        {"input": (1, 8, 12), "image_shape": [[4, 5]], "block_shape": [[2, 2]]},
        {
            "input": (2, 6, 6),
            "image_shape": [[4, 5]],
            "block_shape": [[3, 2]],
            "strides": [[2, 2]],
            "pads": [[1, 0, 0, 1]],
        },
        {"input": (1, 4, 6), "image_shape": [[4, 5]], "block_shape": [[2, 2]], "dilations": [[2, 2]]},
        {"input": (1, 4, 8), "image_shape": [[2, 3, 3]], "block_shape": [[1, 2, 2]]},
    ),
    onnx(
        "MaxUnpool",
        {"X": (1, 1, 2, 2), "I": [[[[[5, 7], [8, 15]]]]], "kernel_shape": [[2, 2]], "strides": [[2, 2]]},
        refusal="indices that do not come straight from a MaxPool",
    ),
    onnx("Resize", {"X": IMAGE, "scales": tensor([1, 1, 2, 2], constant=False)}, refusal="computed sizes"),
    onnx(
        "Resize",
        {"X": IMAGE, "scales": [[1, 1, 0.7, 1.7]], "coordinate_transformation_mode": "align_corners"},
        refusal="aligned corners with scales that give no whole size",
    ),
    onnx("GridSample", {"X": IMAGE, "grid": (1, 3, 3, 2), "mode": "cubic", "constant": "grid"}, refusal="cubic"),
    onnx(
        "MaxPool",
        {"X": IMAGE, "kernel_shape": [[2, 2]], "Indices": True, "storage_order": 1},
        refusal="indices by column",
    ),
]
