"""Layers that work on each element alone."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from inspector.formats.caffe.layers.layer import Arrays, Filler, InPlace, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import channel_blob
from inspector.graph import Shape


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def rectified(x: np.ndarray) -> np.ndarray:
    """max(x, 0). NumPy compares with an array of zeros several times faster than with one zero."""
    return np.maximum(x, np.zeros(x.shape[2:] or x.shape, np.float32))


def leaky(x: np.ndarray, slope: float | np.ndarray) -> np.ndarray:
    if np.all((slope > 0) & (slope <= 1)):  # The usual case, in half the passes.
        return np.maximum(x, x * slope)
    return rectified(x) + slope * np.minimum(x, 0)


def per_channel(values: np.ndarray, rank: int) -> np.ndarray:
    """One value, or one for each channel, shaped to line up with axis 1."""
    return values.reshape((-1,) + (1,) * (rank - 2))


class Activation(InPlace):
    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [self.apply(bottoms[0])]

    def apply(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@layer("ReLU", block="relu_param")
class ReLU(Activation):
    """max(x, 0) + negative_slope * min(x, 0)."""

    negative_slope: float = setting(0.0, "The slope below zero; other than 0, it makes a leaky ReLU.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        # Caffe multiplies even by a slope of 0, which turns -inf into NaN.
        if self.negative_slope == 0 and x.min(initial=0) > -np.inf:
            return rectified(x)
        return leaky(x, self.negative_slope)


@layer("PReLU", block="prelu_param")
class PReLU(InPlace):
    """A leaky ReLU whose slopes are learned, one for each channel."""

    blobs = ("slope",)

    filler: Filler = setting(Filler(value=0.25), "The slopes before training.")
    channel_shared: bool = setting(False, "Use one slope for all channels.")

    def fillers(self) -> Mapping[str, Filler]:
        return {"slope": self.filler}

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return [channel_blob(bottoms[0], shared=self.channel_shared)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [leaky(bottoms[0], per_channel(blobs[0], bottoms[0].ndim))]


@layer("ELU", block="elu_param")
class ELU(Activation):
    """x above zero, and alpha * (exp(x) - 1) below."""

    alpha: float = setting(1.0, "The value approached far below zero, negated.")
    lambda_: float = setting(1.0, "NVCaffe's `lambda`: a factor on the whole result.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.lambda_ * (np.maximum(x, 0) + self.alpha * np.expm1(np.minimum(x, 0)))


@layer("Sigmoid", block="sigmoid_param")
class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return sigmoid(x)


@layer("TanH", block="tanh_param")
class TanH(Activation):
    """The hyperbolic tangent."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)


@layer("AbsVal")
class AbsVal(Activation):
    """The absolute value."""

    @property
    def works_in_place(self) -> bool:
        return False

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.abs(x)


@layer("BNLL")
class BNLL(Activation):
    """Softplus: log(1 + exp(x))."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(x, 0)


@layer("Threshold", block="threshold_param")
class Threshold(Activation):
    """1 where x is above the threshold, and 0 elsewhere."""

    threshold: float = setting(0.0, "The value that x must exceed.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        return (x > self.threshold).astype(np.float32)


@layer()
class Affine(Activation):
    """A function of shift + scale * x."""

    scale: float = setting(1.0, "What x is multiplied by.")
    shift: float = setting(0.0, "What is then added.")

    def inner(self, x: np.ndarray) -> np.ndarray:
        x = x if self.scale == 1 else x * self.scale
        return x + self.shift if self.shift else x


@layer("Power", block="power_param")
class Power(Affine):
    """(shift + scale * x) ^ power."""

    power: float = setting(1.0, "The exponent. A fractional power of a negative number is NaN.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        if self.power == 0 or self.scale == 0:  # Caffe does not read x then, so a NaN in it does not spread.
            return np.full_like(x, np.power(np.float32(self.shift), self.power))
        x = self.inner(x)
        if self.power == 0.5:  # NumPy would take the root, which unlike C's pow has no value at -inf.
            return np.where(np.isneginf(x), np.inf, np.sqrt(x) + 0)
        return x if self.power == 1 else x**self.power


@layer()
class Logarithmic(Affine):
    base: float = setting(-1.0, "A positive number, or -1 for e.")

    @property
    def log_base(self) -> float:
        return 1.0 if self.base == -1 else math.log(self.base)

    def check(self) -> None:
        require(self.base == -1 or 0 < self.base < math.inf, f"Its base is {self.base}, and must be positive or -1.")


@layer("Exp", block="exp_param")
class Exp(Logarithmic):
    """base ^ (shift + scale * x)."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.exp(self.inner(x) * self.log_base)


@layer("Log", block="log_param")
class Log(Logarithmic):
    """The logarithm of shift + scale * x."""

    def check(self) -> None:
        super().check()
        require(self.base != 1, "There is no logarithm to the base 1.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.log(self.inner(x)) / self.log_base


@layer("Dropout", block="dropout_param")
class Dropout(Activation):
    """A copy, outside training."""

    ignored = ("random_seed",)

    dropout_ratio: float = setting(0.5, "The share of values that training sets to zero.")
    scale_train: bool = setting(True, "Fast R-CNN: when false, the result is x * (1 - dropout_ratio).")
    phase: str = "TEST"

    @property
    def factor(self) -> float:
        return 1.0 if self.scale_train else 1 - self.dropout_ratio

    def check(self) -> None:
        require(self.phase == "TEST", "It has `phase: TRAIN`, with which Caffe drops values at random.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x if self.scale_train else x * self.factor


@layer("Swish", block="swish_param")
class Swish(Activation):
    """x * sigmoid(beta * x). It came after BVLC's release 1.0."""

    beta: float = setting(1.0, "The factor inside the sigmoid.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x * sigmoid(self.beta * x)


@layer("Clip", block="clip_param")
class Clip(Activation):
    """x, kept between two bounds. It came after BVLC's release 1.0."""

    min: float | None = setting(None, "The lower bound. Required.")
    max: float | None = setting(None, "The upper bound. Required.")

    def check(self) -> None:
        require(self.min is not None and self.max is not None, "It needs both min and max.")

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.clip(np.clip(x, None, self.max), self.min, None)


@layer("ReLU6", block="relu6_param", dialects="mobilenet_yolo ssd_relu6 opencv ncnn")
class ReLU6(Activation):
    """A ReLU whose result is at most 6."""

    negative_slope: float = setting(0.0, "The slope below zero.")

    def meaning(self) -> object:
        return self.negative_slope

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(leaky(x, self.negative_slope), 6) if self.negative_slope else np.clip(x, 0, 6)


@layer("ReLU6", block="relu6_param", dialects="ppl")
class PPLReLU6(ReLU6):
    """A ReLU whose result is at most 6. PPL declares a slope, and PPQ never reads it."""

    def check(self) -> None:
        require(self.negative_slope == 0, "Whether PPL applies a ReLU6's negative_slope is not known.")


@layer("Mish", block="mish_param", dialects="darknet2caffe opencv")
class Mish(Activation):
    """x * tanh(log(1 + exp(x)))."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x * np.tanh(np.logaddexp(x, 0))


@layer("HSwish", dialects="ppl")
class HSwish(Activation):
    """x * clamp(x / 6 + 0.5, 0, 1)."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(x / 6 + 0.5, 0, 1)


@layer("HSigmoid", dialects="ppl")
class HSigmoid(Activation):
    """clamp(0.2 * x + 0.5, 0, 1), as PPQ runs it."""

    slope: ClassVar[float] = 0.2
    doubt = "The file does not hold an HSigmoid's slope: PPQ runs it with 0.2, and PyTorch trains with 1/6."

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.clip(self.slope * x + 0.5, 0, 1)
