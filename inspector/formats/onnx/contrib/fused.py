"""Convolutions and matrix products with what was fused into them, and the Gelus."""

from collections.abc import Sequence

from inspector.formats.onnx.contrib.definition import Function, NotCovered, defines, rank
from inspector.graph import Tensor

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _activated(f: Function, x: Tensor, activation: str, **parameters: float | None) -> Tensor:
    if not activation:
        return x
    if activation == "ScaledTanh":
        return f("Mul", f("Tanh", f("Mul", x, parameters["beta"])), parameters["alpha"])
    if activation == "ParametricSoftplus":
        return f("Mul", f("Softplus", f("Mul", x, parameters["beta"])), parameters["alpha"])
    if activation not in _PARAMETERS:
        raise NotCovered(f"Its activation is {activation!r}, which is not one that onnxruntime fuses on the CPU.")
    return f(activation, x, **{name: parameters[name] for name in _PARAMETERS[activation]})


@defines("FusedConv")
def fused_conv(
    f: Function,
    X: Tensor,
    W: Tensor,
    B: Tensor | None = None,
    Z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str | None = None,
    dilations: Sequence[int] | None = None,
    group: int | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """A Conv, plus Z, and then the activation."""
    windows = {"auto_pad": auto_pad, "dilations": dilations, "kernel_shape": kernel_shape, "strides": strides}
    y = f.plus(f("Conv", X, W, *filter(None, [B]), group=group, pads=pads, **windows), Z)
    if activation == "Clip":
        return f("Clip", y, *map(float, activation_params))
    return _activated(f, y, activation, **dict(zip(("alpha", "beta"), activation_params, strict=False)))


@defines("FusedGemm")
def fused_gemm(
    f: Function,
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """A Gemm, and then the activation."""
    y = f("Gemm", A, B, *filter(None, [C]), alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(f, y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


def operand_order(axes: int, transposed: int, batch_transposed: int) -> list[int]:
    """How FusedMatMul permutes an operand: the first axis moves behind the batch, and then the last two swap."""
    order = list(range(axes))
    if batch_transposed and axes > 2:
        order.insert(-1, order.pop(0))
    if transposed and axes > 1:
        order[-2:] = order[-1], order[-2]
    return order


@defines("FusedMatMul")
def fused_matmul(
    f: Function,
    A: Tensor,
    B: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """A MatMul of the transposed operands, times alpha."""
    a = f.permuted(A, operand_order(rank(A), transA, transBatchA)) if transA or transBatchA else A
    b = f.permuted(B, operand_order(rank(B), transB, transBatchB)) if transB or transBatchB else B
    y = f("MatMul", a, b)
    return y if alpha == 1 else f("Mul", y, float(alpha))


@defines("Gelu")
def gelu(f: Function, X: Tensor) -> Tensor:
    """ONNX's own Gelu."""
    return f("Gelu", X)


@defines("BiasGelu", "C")
def bias_gelu(f: Function, A: Tensor, B: Tensor) -> Tensor:
    """The Gelu of A + B."""
    return f("Gelu", f("Add", A, B))


@defines("FastGelu")
def fast_gelu(f: Function, X: Tensor, bias: Tensor | None = None) -> Tensor:
    """The Gelu of X + bias, in its approximation by tanh."""
    return f("Gelu", f.plus(X, bias), approximate="tanh")


@defines("QuickGelu")
def quick_gelu(f: Function, X: Tensor, *, alpha: float = 1.702) -> Tensor:
    """X times the sigmoid of alpha * X."""
    return f("Mul", X, f("Sigmoid", X if alpha == 1 else f("Mul", X, float(alpha))))
