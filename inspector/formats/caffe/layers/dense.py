"""A whole block of a DenseNet in one layer."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, TypeVar

import numpy as np

from inspector.formats.caffe.layers.convolution import Convolution
from inspector.formats.caffe.layers.layer import ZEROS, Arrays, Filler, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import plus, replaced, with_rank
from inspector.graph import Shape

MAX_TRANSITIONS = 200
"""Real blocks have under fifty."""

EPSILON = 1e-5

_ROLES = ("weight", "scale", "shift", "mean", "variance")

T = TypeVar("T")


@layer("DenseBlock", block="denseblock_param", dialects="caffe_ocr")
class DenseBlock(Planar):
    """Transitions of batch normalization, ReLU and a 3×3 convolution, each adding its channels to all before it.

    Its filters are applied mirrored, unlike a Convolution's. The means and variances are sums, to be divided by the
    last blob.
    """

    blobs = (*(f"t0_{role}" for role in _ROLES), "factor")
    ignored = (
        *("initChannel", "use_dropout", "dropout_amount", "moving_average_fraction", "gpuIdx", "workspace_MB"),
        *("BC_ultra_space_efficient", "Filter_Filler", "BN_Scaler_Filler", "BN_Bias_Filler"),
    )
    neutral: ClassVar = {"pad_h": 1, "pad_w": 1, "conv_verticalStride": 1, "conv_horizentalStride": 1}
    neutral |= {"filter_H": 3, "filter_W": 3}

    numTransition: int = setting(40, "The number of transitions.")
    growthRate: int = setting(12, "The channels that each adds.")
    use_BC: bool = setting(False, "Start each with a 1×1 bottleneck of 4 * growthRate channels.")

    def check(self) -> None:
        fits = 0 < self.numTransition <= MAX_TRANSITIONS and self.growthRate > 0
        require(fits, f"It needs 1 to {MAX_TRANSITIONS} transitions, and a positive growthRate.")

    def fillers(self) -> Mapping[str, Filler]:
        kinds = (*_ROLES, *(f"bottleneck_{role}" for role in _ROLES if self.use_BC))
        count = min(self.numTransition, MAX_TRANSITIONS)  # Blobs are matched before `check` is called.
        names = [f"t{index}_{kind}" for kind in kinds for index in range(count)]
        return dict.fromkeys([*names, "factor"], ZEROS)

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        growth, count = self.growthRate, self.numTransition
        widths = [plus(with_rank(bottoms[0], 4)[1], index * growth) for index in range(count)]
        shapes: list[Shape] = [(growth, 4 * growth if self.use_BC else width, 3, 3) for width in widths]
        shapes += [(1, width, 1, 1) for width in widths] * 4
        if self.use_BC:
            shapes += [(4 * growth, width, 1, 1) for width in widths]
            shapes += [(1, 4 * growth, 1, 1)] * 4 * count
        return [*shapes, (1,)]

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = with_rank(bottoms[0], 4)
        return [replaced(shape, 1, plus(shape[1], self.numTransition * self.growthRate))]

    def stages(self, blobs: Sequence[T], transition: int) -> list[list[T]]:
        """The scale, shift, mean, variance and filters of each of a transition's convolutions, in order."""
        weight, *own = blobs[transition : -1 : self.numTransition]
        return [own[:5], [*own[5:], weight]] if self.use_BC else [[*own, weight]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, factor = bottoms[0], blobs[-1].flat[0]
        share = 1 / factor if factor else 0
        for transition in range(self.numTransition):
            y = x
            for scale, shift, mean, variance, weight in self.stages(blobs, transition):
                y = np.maximum(scale * (y - mean * share) / np.sqrt(variance * share + EPSILON) + shift, 0)
                side = weight.shape[-1]
                filters = Convolution(num_output=len(weight), kernel_size=(side,), pad=(side // 2,), bias_term=False)
                (y,) = filters.forward([y], [weight[..., ::-1, ::-1]])
            x = np.concatenate([x, y], 1)
        return [x]
