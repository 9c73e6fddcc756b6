"""Caffe's activations, arithmetic, normalizations, recurrent layers and losses."""

import numpy as np

from inspector.oplab.catalog.entry import CUBE, FAINT, FAR, HALVES, IMAGE, RANKS, TIES, caffe
from inspector.oplab.operands import tensor

BATCH = (2, 4, 3, 2)

CONTINUES = [[[0, 0], [1, 1], [1, 1]], [[0, 0], [1, 0], [0, 1]]]

CLASSES = {
    "scores, labels": [((4, 3), tensor((4,), range=[0, 1, 2])), ((2, 3, 2, 2), tensor((2, 1, 2, 2), range=[0, 1, 2]))]
}
NORMALIZATIONS = [None, "FULL", "VALID", "BATCH_SIZE", "NONE"]

TABLE = [
    caffe("ReLU ELU Sigmoid TanH AbsVal BNLL Threshold Dropout Swish ReLU6 Mish HSwish HSigmoid", {"x": RANKS}),
    caffe("ReLU ELU Sigmoid TanH BNLL Threshold Swish ReLU6 Mish HSwish", {"x": (25,), "range": [HALVES, FAR]}),
    caffe("ReLU", {"x": IMAGE, "negative_slope": [0.1, -2.0, 3.0]}),
    caffe("ReLU6", {"x": IMAGE, "negative_slope": [0.1, -2.0], "range": (-9, 9)}),
    caffe("ELU", {"x": IMAGE, "alpha": [0.3, 0.0, -1.0]}, {"x": IMAGE, "lambda": 1.05, "dialect": "nvcaffe"}),
    caffe("Threshold", {"x": IMAGE, "threshold": [1.0, -0.5], "range": [TIES]}),
    caffe("Swish", {"x": IMAGE, "beta": [2.0, 0.0, -1.0]}),
    caffe("Dropout", {"x": IMAGE, "dropout_ratio": 0.3, "scale_train": [None, False], "dialect": "frcnn"}),
    caffe("Clip", {"x": [IMAGE, ()], "min, max": [(0.0, 6.0), (-1.0, 0.5), (1.0, 1.0)]}),
    caffe("PReLU", {"x": [IMAGE, (2, 3), (3, 3, 3)], "channel_shared": [None, True]}),
    caffe(
        "Power",
        {"x": IMAGE, "power": [2, None, 0, -1, 3], "scale": [None, -0.5, 0], "shift": [None, 3]},
        {"x": [(8,), ()], "power": [0.5, 1.5], "range": [(0, 9), (-2, 2)]},
    ),
    caffe("Power", {"x": IMAGE, "power": -0.5, "range": (0.1, 9)}, expect=lambda x: 1 / np.sqrt(x)),
    caffe(
        "Exp Log", {"x": IMAGE, "base": [None, 2, 0.3], "scale": [None, 0.5], "shift": [None, 1.5], "range": (0.1, 3)}
    ),
    caffe(
        "Eltwise",
        {"a": IMAGE, "b": [IMAGE, [IMAGE, IMAGE]], "operation": [None, "PROD", "MAX"], "constant": [None, "a"]},
        {"a": (2, 3), "b": (2, 3), "coeff": [[1, -1], [-1, 1], [0.5, 0], [-1, -1]], "operation": [None, "MAX"]},
        {"a": (), "b": [[(), ()]], "coeff": [[1, -1, 2]]},
        {"x": [[CUBE, (4,)]], "coeff": [None, [2], [1, -1]], "operation": [None, "PROD", "MAX"], "dialect": "ppl"},
    ),
    caffe("Add Mul Div", {"a, b": [(IMAGE, IMAGE), (CUBE, (3, 1)), ((4,), CUBE)], "range": (0.5, 2)}),
    caffe("Axpy", {"a": [(2, 4, 1, 1), (2, 4)], "x": BATCH, "b": BATCH}),
    caffe(
        "Scale",
        {"x": IMAGE, "bias_term": [True, None]},
        {"x": (3, 3, 3), "axis": [0, 1, -1], "num_axes": [0, 1, -1], "bias_term": True},
        {"x": (3, 3, 3), "scale": [(3,), (3, 3), ()], "axis": [0, 1], "bias_term": [None, True]},
        {"x": CUBE, "scale": (3,), "constant": ["scale", "x"]},
    ),
    caffe(
        "Bias",
        {"x": [IMAGE, (3, 3, 3)], "axis": [None, 0, -1], "num_axes": [None, 0, -1]},
        {"x": (3, 3, 3), "bias": [(3,), (3, 3), ()], "axis": [0, 1]},
    ),
    caffe(
        "InnerProduct",
        {"x": [BATCH, (3, 3)], "num_output": 3, "axis": [None, 0, -1], "transpose": [None, True]},
        bias_term=[None, False],
    ),
    caffe(
        "Embed",
        {"indices": [(2, 3), (4,), ()], "range": [[0, 4, 2]], "input_dim": 5, "num_output": 3},
        bias_term=[None, False],
    ),
    caffe("MatMul", {"a, b": [((2, 3, 4), (2, 4, 2)), ((2, 3), (3, 4)), ((2, 1, 2, 3), (3, 3, 2))]}),
    caffe(
        "Reduction",
        {"x": CUBE, "operation": [None, "ASUM", "SUMSQ", "MEAN"], "axis": [1, None, -1], "coeff": [None, -2]},
    ),
    caffe("Reduce ReduceMean", {"x": CUBE, "axis": [None, 0, -1]}),
    caffe("ReduceL2", {"x": CUBE, "axes": [1, 0, -1], "keepdims": [None, 0]}),
    caffe(
        "ArgMax",
        {"x": [(2, 5), BATCH], "axis": [1, None], "top_k": [None, 3], "out_max_val": [None, True]},
        range=[(-2, 2), TIES],
    ),
    caffe("Softmax", {"x": [(2, 5), BATCH], "axis": [None, 0, -1], "range": [(-2, 2), FAR]}),
    caffe(
        "BatchNorm",
        {"x": [IMAGE, (2, 3), (2, 3, 4)], "use_global_stats": [None, False], "eps": [None, 0.3]},
        {"x": IMAGE, "factor": [0, 999.98], "variance": [None, 0]},
        {"x": IMAGE, "dialect": "nvcaffe", "scale_bias": [None, True], "eps": [None, 1e-9], "variance": 1e-5},
    ),
    caffe(
        "BN",
        {"x": BATCH, "dialect": "pspnet", "eps": [None, 0.3]},
        {"x": BATCH, "dialect": "segnet", "bn_mode": [None, "INFERENCE"]},
        {"x": BATCH, "dialect": "ppl", "moving_average": True, "var_eps": [None, 0.3]},
    ),
    caffe("InstanceNorm", {"x": BATCH, "affine": [True, None], "eps": [None, 0.3], "range": [(-2, 2), FAINT]}),
    caffe(
        "MVN",
        {"x": [BATCH, (2, 3, 4)], "normalize_variance": [None, False], "across_channels": [None, True]},
        {"x": BATCH, "eps": [None, 0.01], "range": FAINT},
    ),
    caffe(
        "LRN",
        {"x": (2, 6, 4, 5), "local_size": [None, 1, 3, 9], "norm_region": [None, "WITHIN_CHANNEL"]},
        {"x": (2, 6, 4, 5), "alpha": 0.3, "beta": [0.5, 2], "k": 2, "norm_region": [None, "WITHIN_CHANNEL"]},
    ),
    caffe(
        "Normalize",
        {"x": [BATCH, (2, 5)], "across_spatial": [False, None], "channel_shared": [False, None]},
        range=[(-2, 2), (-1e-5, 1e-5)],
    ),
    caffe(
        "LSTM RNN",
        {"x": [(3, 2, 4), (3, 2, 2, 2)], "cont": CONTINUES, "static": [None, (2, 3)], "num_output": 5},
    ),
    caffe("Lstm", {"x": [(3, 2, 4), (1, 1, 2)], "num_output": [5, 1]}),
    caffe(
        "CTCGreedyDecoder",
        {"cont": [[[0, 0], *[[1, 1]] * 7], [[1, 0], [1, 0], [1, 1], [0, 1], *[[1, 1]] * 4]], "score": [None, True]},
        x=(8, 2, 3),
        blank_index=[None, 1],
        ctc_merge_repeated=[None, False],
    ),
    caffe("CTCGreedyDecoder", {"x": (8, 2, 3), "range": [(-2, 2), TIES], "dialect": "caffe_ocr"}),
    caffe(
        "LSTM",
        {"x": (3, 2, 4), "cont": [*CONTINUES, [[1, 1]] * 3], "h0": (1, 2, 5), "c0": (1, 2, 5), "h": True, "c": True},
        num_output=5,
        expose_hidden=True,
    ),
    caffe(
        "RNN",
        {"x": (3, 2, 4), "cont": [*CONTINUES, [[1, 1]] * 3], "h0": (1, 2, 5), "h": True},
        num_output=5,
        expose_hidden=True,
    ),
    caffe("LSTMUnit", {"c_before": (1, 2, 3), "gates": (1, 2, 12), "cont": [[[1, 1]], [[0, 1]]]}),
    caffe("Accuracy", CLASSES | {"top_k": [None, 2], "ignore_label": [None, 1], "range": [(-2, 2), TIES]}),
    caffe("Accuracy", CLASSES | {"by_class": True}),
    caffe("SoftmaxWithLoss", CLASSES | {"ignore_label": [None, 1], "normalization": NORMALIZATIONS}),
    caffe(
        "SoftmaxWithLoss",
        CLASSES | {"range": [FAR]},
        {"scores": (4, 3), "labels": [[0, 1, 2, 1]], "probabilities": True},
    ),
    caffe("InfogainLoss", CLASSES | {"gain": (1, 1, 3, 3), "ignore_label": [None, 1]}),
    caffe(
        "SigmoidCrossEntropyLoss",
        {"scores": CUBE, "targets": tensor(CUBE, range=[0, 1, 2]), "ignore_label": [None, 2]},
        {"scores": CUBE, "targets": tensor(CUBE, range=(0, 1)), "range": [FAR]},
        normalization=NORMALIZATIONS,
    ),
    caffe("EuclideanLoss", {"a, b": [(CUBE, CUBE), (CUBE, (2, 12))]}),
    caffe(
        "MultinomialLogisticLoss", {"probabilities": (4, 3), "labels": [[0, 2, 1, 2]], "range": [(0, 1), [0.0, 1.0]]}
    ),
    caffe("HingeLoss", {"scores": (4, 3), "labels": [[0, 2, 1, 2]], "norm": [None, "L2"]}),
    caffe(
        "ContrastiveLoss",
        {"a": (4, 3), "b": (4, 3), "similar": [[0, 1, 0, 1]], "margin": [None, 9], "legacy_version": [None, True]},
    ),
]
