"""The linear models, Scaler and Normalizer of ai.onnx.ml, as onnxruntime computes them."""

import math
from collections.abc import Sequence

import numpy as np

from inspector.formats.onnx.contrib.definition import Function, NotCovered, defines, rank
from inspector.graph import Tensor

ML = "ai.onnx.ml"


@defines("Scaler", domain=ML)
def scaler(f: Function, X: Tensor, *, offset: Sequence[float], scale: Sequence[float]) -> Tensor:
    """(X - offset) * scale."""
    dtype = np.float64 if X.dtype == np.float64 else np.float32
    shape = (-1,) if len(scale) > 1 else ()
    if len(scale) > 1 and rank(X) > 2:
        raise NotCovered("Its input has more than two axes, and ONNX does not say which holds the features.")
    centred = f("Sub", f.cast(X, dtype), np.array(offset, dtype).reshape(shape))
    return f.cast(f("Mul", centred, np.array(scale, dtype).reshape(shape)), np.float32)


@defines("Normalizer", domain=ML)
def normalizer(f: Function, X: Tensor, *, norm: str = "MAX") -> Tensor:
    """Each row is divided by its norm, unless that is 0."""
    x = f.cast(X, np.float32)
    size = f({"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[norm], x, [rank(x) - 1])
    return f("Div", x, f("Where", f("Equal", size, 0.0), 1.0, size))


def _linear(f: Function, x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    rows = f.cast(x if rank(x) == 2 else f("Unsqueeze", x, [0]), np.float32)
    bias = [np.array(intercepts, np.float32)] if len(intercepts) == count else []
    return f("Gemm", rows, np.array(coefficients, np.float32).reshape(count, -1), *bias, transB=1)


def _probit(f: Function, p: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse error function, which onnxruntime uses."""
    x = f("Sub", f("Mul", p, 2.0), 1.0)
    log = f("Log", f("Mul", f("Sub", 1.0, x), f("Add", x, 1.0)))
    v = f("Add", f("Mul", log, 0.5), 2 / (3.14159 * 0.147))
    root = f("Sqrt", f("Sub", f("Sqrt", f("Sub", f("Mul", v, v), f("Mul", log, 1 / 0.147))), v))
    return f("Mul", f("Mul", root, f("Sign", x)), math.sqrt(2))


def _transformed(f: Function, scores: Tensor, transform: str, count: int) -> Tensor:
    if transform == "NONE":
        return scores
    if transform == "PROBIT":
        return _probit(f, scores)
    if count == 1:
        raise NotCovered(f"Its post_transform is {transform}, which onnxruntime does not apply to a single score.")
    if transform == "SOFTMAX_ZERO":
        powers = f("Exp", f("Sub", scores, f("ReduceMax", scores, [1])))
        powers = f("Where", f("Greater", f("Abs", scores), 1e-7), powers, 0.0)
        return f("Div", powers, f("ReduceSum", powers, [1]))
    return f({"LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}[transform], scores)


@defines("LinearRegressor", domain=ML)
def regressor(
    f: Function,
    X: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    """A Gemm with the coefficients and intercepts, and then the post_transform."""
    return _transformed(f, _linear(f, X, coefficients, intercepts, targets), post_transform, targets)


@defines("LinearClassifier", "Y Z", domain=ML)
def classifier(
    f: Function,
    X: Tensor,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    """A Gemm gives the scores, and the highest picks the label. A single score picks the second label if positive."""
    labels = np.array(classlabels_strings, object) if classlabels_strings else np.array(classlabels_ints, np.int64)
    if not (count := len(intercepts)):
        raise NotCovered("It has no intercepts, from which onnxruntime takes the number of classes.")
    scores = _linear(f, X, coefficients, intercepts, count)
    if count > 1:
        best = f("ArgMax", scores, axis=1, keepdims=0)
        return [f("Gather", labels, best), _transformed(f, scores, post_transform, count)]
    if len(labels) != 2 or post_transform != "NONE":
        raise NotCovered("It has a single score, which runtimes read alike only with two labels and no post_transform.")
    best = f.cast(f("Greater", f("Squeeze", scores, [1]), 0.0), np.int64)
    return [f("Gather", labels, best), f("Concat", f("Sub", 1.0, scores), scores, axis=1)]
