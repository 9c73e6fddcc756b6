"""Layers that combine or reduce tensors."""

import functools
import math
from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from inspector.base.text import shape_text
from inspector.formats.caffe.layers.layer import (
    ONES,
    ZEROS,
    Arrays,
    Filler,
    InPlace,
    Layer,
    LayerError,
    Names,
    PartShapes,
    Shapes,
    Weighted,
    layer,
    require,
    setting,
)
from inspector.formats.caffe.layers.sizes import axis_of, broadcast, common, known_rank, product, replaced
from inspector.graph import Shape
from inspector.graph.sizes import differ, shapes_differ


@layer("Eltwise", block="eltwise_param")
class Eltwise(Layer):
    """The sum, product or maximum of two or more bottoms of one shape. It never broadcasts."""

    bottoms: ClassVar[Names] = ("a", "b*")

    operation: Literal["PROD", "SUM", "MAX"] = setting("SUM", "How the bottoms are combined.")
    coeff: tuple[float, ...] = setting((), "For SUM, a factor for each bottom.")
    stable_prod_grad: bool = setting(True, "Use the slower, safer gradient of PROD.")

    @property
    def coefficients(self) -> tuple[float, ...]:
        """What each bottom is multiplied by first."""
        return self.coeff if self.coeff and self.operation == "SUM" else (1.0,) * self.bottom_count

    @property
    def works_in_place(self) -> bool:
        # SUM and MAX clear the top before they read the first bottom.
        return self.operation == "PROD"

    def check(self) -> None:
        require(len(self.coeff) in (0, self.bottom_count), "It needs one coeff for each bottom, or none.")
        require(not self.coeff or self.operation != "PROD", "Caffe takes no coeff with PROD.")

    def meaning(self) -> object:
        return self.coefficients

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        return known_rank(bottoms)

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [common(bottoms)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        terms = [x if factor == 1 else factor * x for x, factor in zip(bottoms, self.coefficients, strict=True)]
        if self.operation != "MAX" or len(terms) == 1:
            return [functools.reduce(np.multiply if self.operation == "PROD" else np.add, terms)]
        # The order of Caffe's comparisons decides what becomes of NaN.
        best = np.where(terms[0] > terms[1], terms[0], terms[1])
        return [functools.reduce(lambda held, x: np.where(x > held, x, held), terms[2:], best)]


@layer("Eltwise", block="eltwise_param", dialects="ppl")
class PPLEltwise(Eltwise):
    """PPL's Eltwise. It broadcasts, takes a single bottom, and applies `coeff` whatever the operation."""

    bottoms = ("x*",)

    @property
    def coefficients(self) -> tuple[float, ...]:
        return self.coeff + (1.0,) * (self.bottom_count - len(self.coeff))

    def check(self) -> None:
        certain = len(self.coeff) <= self.bottom_count and not self.stored_count
        require(certain, "It has a coeff or a blob too many, as PPQ writes a constant operand, whose role is lost.")

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> None:
        return None

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [broadcast(bottoms)]


class Broadcasting(Layer):
    bottoms = ("a", "b")
    function: ClassVar[np.ufunc]

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [broadcast(bottoms)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [self.function(*bottoms)]


@layer("Add", dialects="ppl")
class Add(Broadcasting):
    """a + b, broadcast."""

    function = np.add


@layer("Mul", dialects="ppl")
class Mul(Broadcasting):
    """a * b, broadcast."""

    function = np.multiply


@layer("Div", dialects="ppl")
class Div(Broadcasting):
    """a / b, broadcast."""

    function = np.divide


@layer("Axpy", dialects="opencv")
class Axpy(Layer):
    """SENet's gate: a * x + b, where a has one value for each item and channel."""

    bottoms = ("a", "x", "b")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        gate, shape = bottoms[0], common(bottoms[1:])
        if len(shape) < 2 or shapes_differ(gate[:2], shape[:2]) or differ(product(gate[2:]), 1):
            raise LayerError(f"Its gate, {shape_text(gate)}, needs a value for each channel of {shape_text(shape)}.")
        return [shape]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        gate, x, b = bottoms
        return [gate.reshape(x.shape[:2] + (1,) * (x.ndim - 2)) * x + b]


@layer()
class Aligned(InPlace):
    """A layer whose operand, learned or a second bottom, lines up with the first bottom from `axis` on."""

    axis: int = setting(1, "The first axis of x that the operand covers. Sizes must be equal: 1 does not stretch.")
    num_axes: int = setting(1, "How many axes a learned operand covers: 0 for one number, -1 for all the rest.")

    def operand_shape(self, bottoms: Shapes) -> Shape:
        x = bottoms[0]
        if len(bottoms) == 1:
            axis = axis_of(self.axis, x)
            require(-1 <= self.num_axes <= len(x) - axis, f"Its num_axes does not fit a bottom of {shape_text(x)}.")
            return x[axis:] if self.num_axes == -1 else x[axis : axis + self.num_axes]
        operand = bottoms[1]
        if operand and shapes_differ(x[axis_of(self.axis, x) :][: len(operand)], operand):
            raise LayerError(f"Its second bottom, {shape_text(operand)}, is not {shape_text(x)} from axis {self.axis}.")
        return operand

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return [self.operand_shape(bottoms)] * len(self.fillers() or ())

    def aligned(self, operand: np.ndarray, x: np.ndarray) -> np.ndarray:
        after = x.ndim - self.axis % x.ndim - operand.ndim if operand.ndim else 0
        return operand.reshape(operand.shape + (1,) * after)


@layer("Scale", block="scale_param")
class Scale(Aligned):
    """x * scale + bias, where the scale is learned or is a second bottom."""

    bottoms = ("x", "scale?")
    blobs = ("scale?", "bias?")

    filler: Filler = setting(ONES, "The scale before training.")
    bias_term: bool = setting(False, "Add a learned bias, of the scale's shape.")
    bias_filler: Filler = setting(ZEROS, "The bias before training.")

    def fillers(self) -> Mapping[str, Filler]:
        scale = {"scale": self.filler} if self.bottom_count == 1 else {}
        return scale | ({"bias": self.bias_filler} if self.bias_term else {})

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, scale, *bias = (*bottoms, *blobs)
        y = x * self.aligned(scale, x)
        if bias:
            y += self.aligned(bias[0], x)
        return [y]


@layer("Bias", block="bias_param")
class Bias(Aligned):
    """x + bias, where the bias is learned or is a second bottom."""

    bottoms = ("x", "bias?")
    blobs = ("bias?",)

    filler: Filler = setting(ZEROS, "The bias before training.")

    def fillers(self) -> Mapping[str, Filler]:
        return {"bias": self.filler} if self.bottom_count == 1 else {}

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, bias = (*bottoms, *blobs)
        return [x + self.aligned(bias, x)]


@layer("InnerProduct", block="inner_product_param")
class InnerProduct(Weighted):
    """A fully connected layer, on the bottom flattened from `axis` on. The weights are (num_output, inputs)."""

    axis: int = setting(1, "The first axis to flatten. Those before it are kept.")
    transpose: bool = setting(False, "The weights are stored as (inputs, num_output).")

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        return self.axis + 1 if self.axis >= 0 else None

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        inputs = product(bottoms[0][axis_of(self.axis, bottoms[0]) :])
        weight = (inputs, self.num_output) if self.transpose else (self.num_output, inputs)
        return self.with_bias(weight, self.num_output)

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [(*bottoms[0][: axis_of(self.axis, bottoms[0])], self.num_output)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, weight = bottoms[0], blobs[0] if self.transpose else blobs[0].T
        y = (x.reshape(-1, len(weight)) @ weight).reshape(*x.shape[: self.axis], self.num_output)
        return [y + blobs[1] if self.bias_term else y]


def indices(values: np.ndarray, limit: int) -> np.ndarray:
    """Floats that stand for indices below `limit`, as integers."""
    inside = (values > -1) & (values < limit)
    if not inside.all():
        raise LayerError(f"It was given the index {values[~inside].flat[0]:g}, outside 0 to {limit - 1}.")
    return values.astype(np.intp)


@layer("Embed", block="embed_param")
class Embed(Weighted):
    """Looks up a learned row for each index in the bottom. The weights are (input_dim, num_output)."""

    bottoms = ("indices",)

    input_dim: int = setting(0, "The number of rows.")

    def check(self) -> None:
        require(self.num_output and self.input_dim, "It needs a num_output and an input_dim.")

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return self.with_bias((self.input_dim, self.num_output), self.num_output)

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [(*bottoms[0], self.num_output)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        y = blobs[0][indices(bottoms[0], self.input_dim)]
        return [y + blobs[1] if self.bias_term else y]


@layer("MatMul", block="matmul_param", dialects="ppl opencv")
class MatMul(Layer):
    """The matrix product of two bottoms, as NumPy's matmul."""

    bottoms = ("a", "b")
    neutral: ClassVar = {"mode": "NN"}

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        a, b = bottoms
        if not a or not b or differ(a[-1], b[-2:][0]):
            raise LayerError(f"It cannot multiply {shape_text(a)} by {shape_text(b)}.")
        return [(*broadcast([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [bottoms[0] @ bottoms[1]]


@layer("Reduction", block="reduction_param")
class Reduction(Layer):
    """Collapses `axis` and all later axes to one number, and drops them."""

    operation: Literal["SUM", "ASUM", "SUMSQ", "MEAN"] = setting(
        "SUM", "The sum, that of absolute values, that of squares, or the mean."
    )
    axis: int = setting(0, "The first axis to collapse.")
    coeff: float = setting(1.0, "A factor on the result.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [bottoms[0][: axis_of(self.axis, bottoms[0])]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x = bottoms[0].reshape(*bottoms[0].shape[: self.axis], math.prod(bottoms[0].shape[self.axis :]))
        terms = np.abs(x) if self.operation == "ASUM" else np.square(x) if self.operation == "SUMSQ" else x
        return [terms.sum(-1) * (np.float32(self.coeff) / (x.shape[-1] if self.operation == "MEAN" else 1))]


@layer("Reduce", "ReduceMean", block="reduce_param", dialects="ppl")
class Reduce(Layer):
    """The mean along one axis, which is kept with size 1."""

    neutral: ClassVar = {"mode": 0}
    doubt = "PPL does not say whether Reduce keeps its axis; it is kept here, as PPQ's importer keeps it."

    axis: int = setting(1, "The axis to average.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [replaced(bottoms[0], axis_of(self.axis, bottoms[0]), 1)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [bottoms[0].mean(self.axis, keepdims=True)]


@layer("ReduceL2", block="reducel2_param", dialects="ppl")
class ReduceL2(Layer):
    """sqrt(sum(x^2)) along one axis."""

    axes: int = setting(4, "The one axis to reduce.")
    keepdims: int = setting(1, "Keep that axis, with size 1.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape, axis = bottoms[0], axis_of(self.axes, bottoms[0])
        return [replaced(shape, axis, 1) if self.keepdims else shape[:axis] + shape[axis + 1 :]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [np.sqrt(np.square(bottoms[0]).sum(self.axes, keepdims=bool(self.keepdims)))]


@layer("ArgMax", block="argmax_param")
class ArgMax(Layer):
    """The indices of the largest values, as floats and best first. Of equal values, the last wins.

    Without `axis`, each item is flattened and the top is (N, 1, top_k), or (N, 2, top_k) with the values too.
    """

    out_max_val: bool = setting(False, "Give the values: with `axis` in place of the indices, without it after them.")
    top_k: int = setting(1, "How many to give.")
    axis: int | None = setting(None, "The axis to search, which becomes top_k long.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = bottoms[0]
        axis = axis_of(self.axis or 0, shape)
        among = product(shape[1:]) if self.axis is None else shape[axis]
        fits = self.top_k > 0 and (not isinstance(among, int) or self.top_k <= among)
        require(fits, f"Its top_k is {self.top_k}, and there are {among} values to choose from.")
        if self.axis is None:
            return [(shape[0], 1 + self.out_max_val, self.top_k) + (1,) * (len(shape) - 3)]
        return [replaced(shape, axis, self.top_k)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, axis = (bottoms[0].reshape(len(bottoms[0]), 1, -1), 2) if self.axis is None else (bottoms[0], self.axis)
        if self.top_k == 1:
            best = x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=True)
        else:
            best = np.flip(np.argsort(x, axis, kind="stable"), axis).take(range(self.top_k), axis)
        found, values = best.astype(np.float32), np.take_along_axis(x, best, axis)
        if self.axis is not None:
            return [values if self.out_max_val else found]
        y = np.concatenate([found, values], 1) if self.out_max_val else found
        return [y.reshape(y.shape + (1,) * (bottoms[0].ndim - 3))]
