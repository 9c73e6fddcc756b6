"""Constants as Caffe has them: float32, and the top of a layer wherever they are a bottom."""

import math
from typing import TYPE_CHECKING

import numpy as np

from inspector.base.errors import InputError
from inspector.conversion.registry import Refusal
from inspector.graph import Computed, Tensor

if TYPE_CHECKING:
    from inspector.conversion.to_caffe.builder import CaffeBuilder

FLOAT = np.dtype(np.float32)

MAX_INTEGER = 2**24
"""float32 holds every whole number up to this one."""

_CHECKED_AT_ONCE = 2**16


def as_float(constant: Tensor) -> Tensor:
    """The constant in float32. Integers must keep their values, and floats their order of magnitude."""
    if constant.dtype == FLOAT:
        return constant

    def convert(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            floats = values.astype(FLOAT)
            is_whole = values.dtype.kind in "iu"
            lost = floats.astype(values.dtype) != values if is_whole else np.isinf(floats) & np.isfinite(values)
        if lost.any():
            raise InputError(f"A constant holds {values[lost].flat[0]}, which Caffe's float32 cannot hold.")
        return floats

    converted = constant.derive(convert, dtype=FLOAT)
    if constant.size > _CHECKED_AT_ONCE or constant.dtype is None or constant.dtype.itemsize < FLOAT.itemsize:
        return converted
    try:
        return Tensor.of(converted.read())
    except InputError as error:
        raise Refusal(str(error), f"Keep integers within {MAX_INTEGER:,}, and floats within 3.4e38.") from error


def constant_layer(b: "CaffeBuilder", constant: Tensor) -> Tensor:
    """A top that holds the constant."""
    dims, size = constant.dims, constant.size

    def shaped(top: Tensor) -> Tensor:
        return top if top.dims == dims else b.layer("Reshape", [top], shape={"dim": dims})

    def parameter_layer() -> Tensor:
        if not b.has("Parameter", "m"):
            return b.layer("Parameter", [], [constant], shape={"dim": dims})
        # PPL's is a batch of matrices, and PPQ drops the batch axis. After a Reshape both readings agree.
        matrix = (1, math.prod(dims[:-1]), math.prod(dims[-1:]))
        top = b.layer("Parameter", [], [constant.reshaped(matrix)], batch=1, m=matrix[1], n=matrix[2])
        return b.layer("Reshape", [top], shape={"dim": dims})

    def bias_of_a_convolution() -> Tensor:
        """Its one window lies wholly in the padding, so it gives its bias whatever the bottom holds."""
        anchor = b.any_computed()
        image = b.layer("Reshape", [anchor], shape={"dim": (1, 1, 1, anchor.size)})
        zeros = Tensor("", FLOAT, (size, 1, 1, 1), Computed(lambda: np.zeros((size, 1, 1, 1), FLOAT)))
        fields = {"num_output": size, "kernel_size": 1, "pad": 1, "stride_h": 3, "stride_w": anchor.size + 2}
        return shaped(b.layer("Convolution", [image], [zeros, constant.reshaped([size])], **fields))

    return b.first(parameter_layer, bias_of_a_convolution)
