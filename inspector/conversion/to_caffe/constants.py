"""A constant that is a bottom has to be the top of some layer."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from inspector.conversion.to_caffe.floats import FLOAT
from inspector.graph import Computed, Tensor

if TYPE_CHECKING:
    from inspector.conversion.to_caffe.builder import CaffeBuilder


def constant_layer(b: "CaffeBuilder", constant: Tensor) -> Tensor:
    """A top that holds the constant."""
    dims = constant.dims

    def parameter_layer() -> Tensor:
        if not b.has("Parameter", "m"):
            return b.layer("Parameter", [], [constant], shape={"dim": dims})
        # PPL's is a batch of matrices, and PPQ drops the batch axis. After a Reshape both readings agree.
        matrix = (1, math.prod(dims[:-1]), math.prod(dims[-1:]))
        top = b.layer("Parameter", [], [constant.reshaped(matrix)], batch=1, m=matrix[1], n=matrix[2])
        return b.layer("Reshape", [top], shape={"dim": dims})

    def bias_of_a_convolution() -> Tensor:
        return constant_from(b, b.any_computed(), constant)

    return b.first(parameter_layer, bias_of_a_convolution)


def constant_from(b: "CaffeBuilder", bottom: Tensor, constant: Tensor) -> Tensor:
    """The constant as the bias of a Convolution whose one window lies in the padding, whatever the bottom holds."""
    size = constant.size
    row = b.layer("Reshape", [bottom], shape={"dim": (1, 1, 1, bottom.size)})
    zeros = Tensor("", FLOAT, (size, 1, 1, 1), Computed(lambda: np.zeros((size, 1, 1, 1), FLOAT)))
    fields: dict[str, Any] = {
        "num_output": size,
        "kernel_size": 1,
        "pad": 1,
        "stride_h": 3,
        "stride_w": bottom.size + 2,
    }
    top = b.layer("Convolution", [row], [zeros, constant.reshaped([size])], **fields)
    return top if top.dims == constant.dims else b.layer("Reshape", [top], shape={"dim": constant.dims})
