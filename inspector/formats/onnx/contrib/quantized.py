"""The QLinear family, the ops of dynamic quantization, and weights that are quantized in blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from inspector.formats.onnx.contrib.attention import self_attention
from inspector.formats.onnx.contrib.definition import Function, NotCovered, defines, fixed, rank, refuse, shape_of
from inspector.formats.onnx.contrib.normalization import embedded
from inspector.graph import Tensor

Outputs = list[Tensor | None]

_INT8_ACTIVATIONS = 0.03
"""How far rounding each block of activations to int8 may move a product, as a fraction of its largest magnitude."""


def _scalar(f: Function, x: Tensor | None) -> Tensor | None:
    return f("Reshape", x, np.zeros(0, np.int64)) if x and x.shape == (1,) else x


def _real(f: Function, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int | None = None) -> Tensor:
    return f("DequantizeLinear", x, _scalar(f, scale), *filter(None, [_scalar(f, zero)]), axis=axis)


def _integers(f: Function, x: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return f("QuantizeLinear", x, _scalar(f, scale), _scalar(f, zero) or f.tensor(0, like.dtype))


def _channels_first(f: Function, x: Tensor, channels_last: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
    if not channels_last:
        return compute(x)
    last = rank(x) - 1
    return f.permuted(compute(f.permuted(x, [0, last, *range(1, last)])), [0, *range(2, last + 1), 1])


@defines("QuantizeLinear", "y")
def quantize(
    f: Function, x: Tensor, y_scale: Tensor, y_zero_point: Tensor | None = None, *, axis: int | None = None
) -> Tensor:
    """ONNX's own QuantizeLinear, which took on its 16-bit and 4-bit types."""
    return f("QuantizeLinear", x, _scalar(f, y_scale), *filter(None, [_scalar(f, y_zero_point)]), axis=axis)


@defines("DequantizeLinear", "y")
def dequantize(
    f: Function, x: Tensor, x_scale: Tensor, x_zero_point: Tensor | None = None, *, axis: int | None = None
) -> Tensor:
    """ONNX's own DequantizeLinear, which took on its 16-bit and 4-bit types."""
    f.quantized.add(x.name)
    return _real(f, x, x_scale, x_zero_point, axis)


def _define_binary(op: str) -> None:
    @defines(f"QLinear{op}", "C")
    def binary(
        f: Function,
        A: Tensor,
        A_scale: Tensor,
        A_zero_point: Tensor | None,
        B: Tensor,
        B_scale: Tensor,
        B_zero_point: Tensor | None,
        C_scale: Tensor,
        C_zero_point: Tensor | None = None,
    ) -> Tensor:
        """The operands are dequantized and combined, and the result is quantized."""
        f.quantized.update((A.name, B.name))
        y = f(op, _real(f, A, A_scale, A_zero_point), _real(f, B, B_scale, B_zero_point))
        return _integers(f, y, C_scale, C_zero_point, A)


_define_binary("Add")
_define_binary("Mul")


@defines("QLinearSigmoid")
def sigmoid(
    f: Function,
    X: Tensor,
    X_scale: Tensor,
    X_zero_point: Tensor | None,
    Y_scale: Tensor,
    Y_zero_point: Tensor | None = None,
) -> Tensor:
    """A Sigmoid between DequantizeLinear and QuantizeLinear."""
    return _integers(f, f("Sigmoid", _real(f, X, X_scale, X_zero_point)), Y_scale, Y_zero_point, X)


@defines("QLinearLeakyRelu")
def leaky_relu(
    f: Function,
    X: Tensor,
    X_scale: Tensor,
    X_zero_point: Tensor | None,
    Y_scale: Tensor,
    Y_zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    """A LeakyRelu between DequantizeLinear and QuantizeLinear."""
    return _integers(f, f("LeakyRelu", _real(f, X, X_scale, X_zero_point), alpha=alpha), Y_scale, Y_zero_point, X)


@defines("QLinearSoftmax")
def softmax(
    f: Function,
    X: Tensor,
    X_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """A Softmax between DequantizeLinear and QuantizeLinear. onnxruntime rounds 1 / y_scale down, and so does this."""
    x = _real(f, X, X_scale, x_zero_point)
    if opset < 13 and axis % rank(x) != rank(x) - 1:
        y = f.known_as(f("Reshape", f("Softmax", f("Flatten", x, axis=axis)), f("Shape", x)), shape_of(x))
    else:
        y = f("Softmax", x, axis=axis)
    return _integers(f, y, f("Reciprocal", f("Floor", f("Reciprocal", y_scale))), y_zero_point, X)


@defines("QLinearGlobalAveragePool")
def global_average_pool(
    f: Function,
    X: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    """A GlobalAveragePool between DequantizeLinear and QuantizeLinear."""
    y = _channels_first(f, _real(f, X, x_scale, x_zero_point), channels_last, partial(f, "GlobalAveragePool"))
    return _integers(f, y, y_scale, y_zero_point, X)


@defines("QLinearAveragePool")
def average_pool(
    f: Function,
    X: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str | None = None,
    ceil_mode: int | None = None,
    channels_last: int = 0,
    count_include_pad: int | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """An AveragePool between DequantizeLinear and QuantizeLinear."""
    windows: dict[str, Any] = {"auto_pad": auto_pad, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    pool = partial(f, "AveragePool", ceil_mode=ceil_mode, count_include_pad=count_include_pad, **windows)
    y = _channels_first(f, _real(f, X, x_scale, x_zero_point), channels_last, pool)
    return _integers(f, y, y_scale, y_zero_point, X)


@defines("QLinearConcat")
def concat(f: Function, Y_scale: Tensor, Y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    """A Concat between DequantizeLinear and QuantizeLinear. Each input is followed by its scale and zero point."""
    parts = [_real(f, inputs[at], inputs[at + 1], inputs[at + 2]) for at in range(0, len(inputs), 3)]
    return _integers(f, f("Concat", *parts, axis=axis), Y_scale, Y_zero_point, inputs[0])


@defines("QLinearWhere", "Z")
def where(
    f: Function,
    condition: Tensor,
    X: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    Y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    """A Where between DequantizeLinear and QuantizeLinear."""
    z = f("Where", condition, _real(f, X, x_scale, x_zero_point), _real(f, Y, y_scale, y_zero_point))
    return _integers(f, z, z_scale, z_zero_point, X)


@defines("QLinearConv", "y")
def conv(
    f: Function,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    B: Tensor | None = None,
    *,
    auto_pad: str | None = None,
    channels_last: int = 0,
    dilations: Sequence[int] | None = None,
    group: int | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """ONNX's own QLinearConv, between Transposes if the channels come last."""
    rest = [x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, *filter(None, [B])]
    windows = {"auto_pad": auto_pad, "dilations": dilations, "kernel_shape": kernel_shape, "strides": strides}
    return _channels_first(f, x, channels_last, lambda x: f("QLinearConv", x, *rest, group=group, pads=pads, **windows))


def _sums(f: Function, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    return f(
        "MatMulInteger", a, b, _scalar(f, a_zero) or f.tensor(0, a.dtype), _scalar(f, b_zero) or f.tensor(0, b.dtype)
    )


@defines("QGemm")
def gemm(
    f: Function,
    A: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    B: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    C: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """A MatMulInteger plus C, scaled, and quantized if it has a y_scale."""
    a, b = f("Transpose", A) if transA else A, f("Transpose", B) if transB else B
    sums = f.cast(f.plus(_sums(f, a, b, a_zero_point, b_zero_point), C), np.float32)
    factor = f("Mul", f("Mul", a_scale, float(alpha)), b_scale)
    if y_scale is None:
        return f("Mul", sums, factor)
    return _integers(f, f("Mul", sums, f("Div", factor, y_scale)), f.tensor(1, np.float32), y_zero_point, A)


@defines("MatMulIntegerToFloat")
def matmul_to_float(
    f: Function,
    A: Tensor,
    B: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """A MatMulInteger, times both scales, plus the bias."""
    sums = f.cast(_sums(f, A, B, a_zero_point, b_zero_point), np.float32)
    factor = f("Mul", f.cast(a_scale, np.float32), f.cast(b_scale, np.float32))
    return f.plus(f.cast(f("Mul", sums, factor), a_scale.dtype), bias)


@defines("DynamicQuantizeMatMul")
def dynamic_matmul(
    f: Function, A: Tensor, B: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """DynamicQuantizeLinear, and then a MatMulInteger, times both scales, plus the bias."""
    a, scale, zero = f.several(3, "DynamicQuantizeLinear", A)
    return matmul_to_float(f, a, B, scale, b_scale, zero, b_zero_point, bias)


@defines("QAttention", "output present")
def attention(
    f: Function,
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    input_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Outputs:
    """Attention whose projection to queries, keys and values is a MatMulInteger."""
    refuse("onnxruntime ignores on the CPU", do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    joined = matmul_to_float(f, input, weight, input_scale, weight_scale, input_zero_point, weight_zero_point, bias)
    projections = f.split(joined, [fixed(weight, 1) // 3] * 3, 2)
    return self_attention(f, projections, num_heads, past, mask_index, None, scale, mask_filter_value, unidirectional)


@defines("QEmbedLayerNormalization", "layernorm_out mask_index_out")
def embed(
    f: Function,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding_quant: Tensor,
    position_embedding_quant: Tensor,
    segment_embedding: Tensor | None,
    gamma_quant: Tensor,
    beta_quant: Tensor,
    mask: Tensor | None,
    word_embedding_scale: Tensor,
    position_embedding_scale: Tensor,
    segment_embedding_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_embedding_zero_point: Tensor,
    position_embedding_zero_point: Tensor,
    segment_embedding_zero_point: Tensor | None,
    gamma_zero_point: Tensor,
    beta_zero_point: Tensor,
    *,
    epsilon: float = 1e-12,
) -> Outputs:
    """The LayerNormalization of the sum of the dequantized word, position and segment embeddings."""
    lookups = [
        (word_embedding_quant, input_ids, word_embedding_scale, word_embedding_zero_point),
        (position_embedding_quant, f.positions(input_ids, 1), position_embedding_scale, position_embedding_zero_point),
        (segment_embedding, segment_ids, segment_embedding_scale, segment_embedding_zero_point),
    ]
    rows = [_real(f, f("Gather", table, ids), scale, zero) for table, ids, scale, zero in lookups if ids and scale]
    total, lengths = embedded(f, input_ids, rows, mask)
    gamma, beta = (
        _real(f, gamma_quant, gamma_scale, gamma_zero_point),
        _real(f, beta_quant, beta_scale, beta_zero_point),
    )
    return [f("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths]


def _unpacked(f: Function, packed: Tensor, bits: int, shape: Sequence[int]) -> Tensor:
    """A byte for each value. Each row of the last axis starts on a new byte, and the low bits come first."""
    if bits not in (2, 4, 8):
        raise NotCovered(f"Its values have {bits} bits, and onnxruntime computes with 2, 4 or 8.")
    if not packed.is_constant:
        raise NotCovered(f"Its packed operand {packed.name!r} is computed, and would have to be a constant.")
    row = -(-shape[-1] * bits // 8)
    if packed.size != int(np.prod(shape[:-1])) * row:
        raise NotCovered(f"Its packed operand {packed.name!r} does not hold {' × '.join(map(str, shape))} values.")

    def unpack(values: np.ndarray) -> np.ndarray:
        parts = values.reshape(-1, row, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
        return parts.reshape(len(parts), -1)[:, : shape[-1]]

    return f.tensor(packed.derive(unpack, shape))


@defines("MatMulNBits")
def matmul_n_bits(
    f: Function,
    A: Tensor,
    B: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """A MatMul with the weights unpacked, less their blocks' zero points, and times their scales."""
    refuse("is a layout of one GPU's own", weight_prepacked=weight_prepacked)
    refuse("onnxruntime ignores beside g_idx, though its schema does not", zero_points=g_idx and zero_points)
    if accuracy_level == 4:
        sentence = "Its accuracy_level lets onnxruntime round the activations to int8. Here they stay as they are."
        f.approximation = sentence, _INT8_ACTIVATIONS
    blocks = -(-K // block_size)

    def by_block(values: Tensor) -> Tensor:
        """From (N, blocks), so that it broadcasts over the weights."""
        values = f("Transpose", f("Reshape", values, [N, blocks]))
        return f("Gather", values, g_idx) if g_idx else f("Unsqueeze", values, [1])

    def rows(values: Tensor) -> Tensor:
        values = f("Reshape", values, [blocks * block_size, N])
        return f("Slice", values, [0], [K], [0]) if K % block_size else values

    integers = f("Transpose", _unpacked(f, B, bits, (N, blocks, block_size)), perm=[1, 2, 0])
    integers = rows(integers) if g_idx else integers
    f.quantized.add(integers.name)
    if zero_points and zero_points.dtype == np.uint8:
        zero_points = f.cast(_unpacked(f, zero_points, bits, (N, blocks)), A.dtype)
    centred = f("Sub", f.cast(integers, A.dtype), by_block(zero_points) if zero_points else float(2 ** (bits - 1)))
    weights = f("Mul", centred, by_block(scales))
    return f.plus(f("MatMul", A, weights if g_idx else rows(weights)), bias)


@defines("GatherBlockQuantized", "output")
def gather_blocks(
    f: Function,
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """A Gather of the integers, less their blocks' zero points, and times their scales."""
    axis, along, zero = gather_axis % rank(data), quantize_axis % rank(data), 0
    refuse("has no definition in standard ops here", **{"float data": "int" not in str(data.dtype)})
    refuse("has no definition in standard ops here", **{"blocks along the axis that it gathers": axis == along})
    if data.dtype == np.uint8:
        data, zero = _unpacked(f, data, bits, (*data.dims[:-1], data.dims[-1] * 8 // bits)), 2 ** (bits - 1)
        zero_points = zero_points and _unpacked(f, zero_points, bits, scales.dims)
    else:
        data = f.tensor(data.derive(lambda values: values, dtype=np.int8))
        zero_points = zero_points and f.tensor(zero_points.derive(lambda values: values, dtype=np.int8))

    def taken(table: Tensor) -> Tensor:
        return f.cast(f("Gather", table, indices, axis=axis), scales.dtype)

    def spread(table: Tensor) -> Tensor:
        blocks = np.arange(fixed(data, along)) // block_size
        return f("Gather", taken(table), blocks, axis=along + (rank(indices) - 1) * (along > axis))

    return f("Mul", f("Sub", taken(data), spread(zero_points) if zero_points else float(zero)), spread(scales))
