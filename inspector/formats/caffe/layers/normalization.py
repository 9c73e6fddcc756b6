"""Layers that normalise."""

import math
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from inspector.formats.caffe.layers.activations import per_channel
from inspector.formats.caffe.layers.layer import (
    ONES,
    ZEROS,
    Arrays,
    Filler,
    InPlace,
    Layer,
    LayerError,
    Names,
    Planar,
    Shapes,
    layer,
    require,
    setting,
)
from inspector.formats.caffe.layers.pooling import Pooling
from inspector.formats.caffe.layers.sizes import as_4d, axis_of, channel_blob, with_rank
from inspector.graph import Dim, Shape


def softmax(x: np.ndarray, axis: int) -> np.ndarray:
    y = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    y /= y.sum(axis, keepdims=True)
    return y


def _moments(x: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """x less its mean, and its biased variance. The sums are in float64, since NumPy adds outer axes one by one."""
    centred = x - x.mean(axes, np.float64, keepdims=True).astype(np.float32)
    return centred, np.square(centred).mean(axes, np.float64, keepdims=True).astype(np.float32)


def _standardized(x: np.ndarray, statistics: Arrays, eps: float) -> np.ndarray:
    """By each channel's given mean and variance, or with none given by the batch's own."""
    if statistics:
        y, variance = x - per_channel(statistics[0], x.ndim), per_channel(statistics[1], x.ndim)
    else:
        y, variance = _moments(x, (0, *range(2, x.ndim)))
    y /= np.sqrt(variance + eps)
    return y


def _scaled(y: np.ndarray, blobs: Arrays) -> np.ndarray:
    """With the scale and shift of each channel applied, if `blobs` has them."""
    return y * per_channel(blobs[0], y.ndim) + per_channel(blobs[1], y.ndim) if blobs else y


def _channels(shape: Shape) -> Dim:
    require(len(shape) > 1, "It needs a bottom with at least two axes.")
    return shape[1]


@layer("BatchNorm", block="batch_norm_param")
class BatchNorm(InPlace):
    """(x - mean) / sqrt(variance + eps) for each channel. A Scale layer after it supplies the gain and the shift.

    The stored mean and variance are sums, to be divided by the third blob.
    """

    blobs: ClassVar[Names] = ("mean", "variance", "factor")
    ignored = ("update_global_stats",)
    dispute = "the third blob"

    use_global_stats: bool | None = setting(None, "Use the stored statistics, not the batch's. True outside training.")
    moving_average_fraction: float = setting(0.999, "How slowly training changes the stored statistics.")
    eps: float = setting(1e-5, "What is added to the variance.")
    phase: str = "TEST"

    @classmethod
    def takes(cls, stored_count: int | None) -> bool:
        return stored_count != 5

    @property
    def uses_stored(self) -> bool:
        return self.phase == "TEST" if self.use_global_stats is None else self.use_global_stats

    def fillers(self) -> Mapping[str, Filler]:
        return dict.fromkeys(BatchNorm.blobs, ZEROS)

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return [(1,) if name == "factor" else (_channels(bottoms[0]),) for name in self.fillers()]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        share = 1 / factor if (factor := blobs[2].flat[0]) else 0
        statistics = [blobs[0] * share, blobs[1] * share] if self.uses_stored else []
        return [_standardized(bottoms[0], statistics, self.eps)]


@layer("BatchNorm", block="batch_norm_param", dialects="nvcaffe")
class NVBatchNorm(BatchNorm):
    """NVCaffe's BatchNorm. It does not divide by the third blob, and may hold its own scale and bias."""

    blobs = ("mean", "variance", "factor", "scale?", "bias?")

    scale_bias: bool = setting(False, "Apply a learned scale and bias. Giving either filler does so too.")
    scale_filler: Filler | None = setting(None, "The scale before training.")
    bias_filler: Filler | None = setting(None, "The bias before training.")

    @classmethod
    def takes(cls, stored_count: int | None) -> bool:
        return True

    @property
    def uses_stored(self) -> bool:
        return self.phase == "TEST"

    @property
    def has_scale(self) -> bool:
        return bool(self.scale_bias or self.scale_filler or self.bias_filler or self.stored_count == 5)

    @property
    def epsilon(self) -> float:
        return max(self.eps, 1e-5)

    def fillers(self) -> Mapping[str, Filler]:
        affine = {"scale": self.scale_filler or ONES, "bias": self.bias_filler or ZEROS}
        return {**super().fillers(), **(affine if self.has_scale else {})}

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [_scaled(_standardized(bottoms[0], blobs[:2] if self.uses_stored else [], self.epsilon), blobs[3:])]


class BN(InPlace):
    """What the forks' three BN layers share: y = scale * standardized(x) + shift, with blobs of shape (1, C, 1, 1)."""

    blobs: ClassVar[Names] = ("scale", "shift", "mean", "variance")
    dispute = "the formula and eps"

    @property
    def epsilon(self) -> float:
        raise NotImplementedError

    @classmethod
    def takes(cls, stored_count: int | None) -> bool:
        return stored_count in (None, len(cls.blobs))

    def fillers(self) -> Mapping[str, Filler]:
        # No filler makes a usable layer of it, whatever the file gives.
        return dict.fromkeys(self.blobs, ZEROS)

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return [(1, as_4d(bottoms[0])[1], 1, 1)] * len(self.blobs)

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [_scaled(_standardized(bottoms[0], blobs[2:], self.epsilon), blobs[:2])]


@layer("BN", block="bn_param", dialects="pspnet tsn")
class PSPNetBN(BN):
    """scale * (x - mean) / sqrt(variance + eps) + shift for each channel, as in PSPNet and TSN."""

    slope_filler: Filler = setting(ZEROS, "The scale before training.")
    bias_filler: Filler = setting(ZEROS, "The shift before training.")
    momentum: float = setting(0.9, "How slowly training changes the stored statistics.")
    eps: float = setting(1e-5, "What is added to the variance.")
    frozen: bool = setting(False, "Use the stored statistics in training too.")

    @property
    def epsilon(self) -> float:
        return self.eps

    @property
    def caveat(self) -> str:
        return "BN's fourth blob is read as the variance. Early TSN models hold 1 / sqrt(variance + eps) there instead."


@layer("BN", block="bn_param", dialects="segnet ncnn")
class SegNetBN(BN):
    """SegNet's BN: scale * x + shift for each channel, in LEARN mode after standardizing by the batch's statistics."""

    blobs = ("scale", "shift")

    scale_filler: Filler = setting(ZEROS, "The scale before training.")
    shift_filler: Filler = setting(ZEROS, "The shift before training.")
    bn_mode: Literal["LEARN", "INFERENCE"] = setting("LEARN", "LEARN standardizes first, in the test phase too.")

    @property
    def epsilon(self) -> float:
        return 1e-9

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return super().forward(bottoms, blobs) if self.bn_mode == "LEARN" else [_scaled(bottoms[0], blobs)]


@layer("BN", block="bn_param", dialects="ppl")
class PPLBN(BN):
    """scale * (x - mean) / sqrt(variance + var_eps) + shift for each channel, always by the stored statistics."""

    scale_filler: Filler = setting(ZEROS, "The scale before training.")
    shift_filler: Filler = setting(ZEROS, "The shift before training.")
    var_eps: float = setting(1e-10, "What is added to the variance.")
    moving_average: bool = setting(False, "Whether training keeps running statistics.")
    decay: float = setting(0.05, "How fast it changes them.")

    @property
    def epsilon(self) -> float:
        return self.var_eps


@layer("InstanceNorm", block="instance_norm_param", dialects="ppl")
class InstanceNorm(InPlace):
    """(x - mean) / sqrt(variance + eps) for each item and channel, then a learned scale and bias if it has them."""

    blobs = ("scale?", "bias?")

    num_features: int | None = setting(None, "The number of channels.")
    eps: float = setting(1e-5, "What is added to the variance.")
    affine: bool = setting(False, "Whether it has a scale and a bias. Stored ones are used whatever this says.")

    def fillers(self) -> Mapping[str, Filler]:
        return {"scale": ONES, "bias": ZEROS} if self.affine or self.stored_count else {}

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        require(len(bottoms[0]) > 2, "It needs a bottom with at least three axes.")
        return [(bottoms[0][1],)] * len(self.fillers())

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        centred, variance = _moments(bottoms[0], tuple(range(2, bottoms[0].ndim)))
        return [_scaled(centred / np.sqrt(variance + self.eps), blobs)]


@layer("MVN", block="mvn_param")
class MVN(InPlace):
    """(x - mean) / (sqrt(variance) + eps) for each item and channel. The top always has four axes."""

    normalize_variance: bool = setting(True, "Divide as well as subtract.")
    across_channels: bool = setting(False, "Take the statistics over all channels of an item together.")
    eps: float = setting(1e-9, "What is added to the standard deviation, outside the root.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [as_4d(bottoms[0])]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x = bottoms[0].reshape(self.top_dims(bottoms)[0])
        centred, variance = _moments(x, (1, 2, 3) if self.across_channels else (2, 3))
        return [centred / (np.sqrt(variance) + self.eps) if self.normalize_variance else centred]


@layer("LRN", block="lrn_param")
class LRN(Planar):
    """Local response normalization: x * (k + alpha * mean(x^2)) ^ -beta, the mean being over x's neighbours."""

    local_size: int = setting(5, "The side of the neighbourhood, an odd number.")
    alpha: float = setting(1.0, "The factor on the mean of squares.")
    beta: float = setting(0.75, "The exponent, negated.")
    norm_region: Literal["ACROSS_CHANNELS", "WITHIN_CHANNEL"] = setting(
        "ACROSS_CHANNELS", "Whether the neighbours are nearby channels, or a square within the channel."
    )
    k: float = setting(1.0, "What is added. WITHIN_CHANNEL ignores it, and adds 1.")

    def check(self) -> None:
        require(self.local_size % 2, f"Its local_size is {self.local_size}, and must be odd.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [with_rank(bottoms[0], 4)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, size = bottoms[0], self.local_size
        if self.norm_region == "WITHIN_CHANNEL":
            offset, squares = 1.0, np.square(x)
            pool = Pooling(pool="AVE", kernel_size=size, pad=size // 2)
        else:
            offset, squares = self.k, np.square(x).reshape(len(x), 1, x.shape[1], math.prod(x.shape[2:]))
            pool = Pooling(pool="AVE", kernel_h=size, kernel_w=1, pad_h=size // 2, pad_w=0)
        mean = pool.forward([squares], [])[0].reshape(x.shape)
        return [x * (offset + self.alpha * mean) ** -self.beta]


@layer("Softmax", block="softmax_param")
class Softmax(InPlace):
    """exp(x) over its sum along one axis."""

    axis: int = setting(1, "The axis along which the results sum to 1.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        axis_of(self.axis, bottoms[0])
        return [bottoms[0]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [softmax(bottoms[0], self.axis)]


@layer("Normalize", block="norm_param", dialects="ssd mobilenet_yolo ssd_relu6 nvcaffe opencv ncnn intel nnie")
class Normalize(InPlace):
    """SSD's L2 normalization: scale * x / sqrt(sum(x^2) + eps)."""

    blobs = ("scale",)

    across_spatial: bool = setting(True, "Sum over a whole item. When false, over the channels at each position.")
    scale_filler: Filler = setting(ONES, "The scale before training.")
    channel_shared: bool = setting(True, "Use one scale for all channels.")
    eps: float = setting(1e-10, "What is added to the sum.")

    def fillers(self) -> Mapping[str, Filler]:
        return {"scale": self.scale_filler}

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return [channel_blob(bottoms[0], shared=self.channel_shared)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x = bottoms[0]
        squares = np.square(x).sum(tuple(range(1, x.ndim)) if self.across_spatial else 1, keepdims=True)
        return [x / np.sqrt(squares + self.eps) * per_channel(blobs[0], x.ndim)]


@layer("Normalize", block="normalize_param", dialects="ppl")
class PPLNormalize(Layer):
    """PPL's Normalize. Its formula is not published, so it only has shapes."""

    coeff: float = setting(0.0, "Not documented.")
    mode: Literal["L1", "L2"] = setting("L2", "The norm.")

    def check(self) -> None:
        raise LayerError("What PPL's Normalize computes is not published.")
