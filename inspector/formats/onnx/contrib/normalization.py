"""The Skip, Simplified and Embed LayerNormalizations."""

import numpy as np

from inspector.formats.onnx.contrib.definition import Function, defines, rank, shape_of
from inspector.graph import Tensor

Outputs = list[Tensor | None]

_SKIP_OUTPUTS = "output mean inv_std_var input_skip_bias_sum"


def _mean(f: Function, x: Tensor, axis: int = -1) -> Tensor:
    return f("ReduceMean", f.cast(x, np.float32), list(range(axis % rank(x), rank(x))))


def _inverse_rms(f: Function, x: Tensor, epsilon: float, axis: int = -1) -> Tensor:
    wide = f.cast(x, np.float32)
    return f("Reciprocal", f("Sqrt", f("Add", _mean(f, f("Mul", wide, wide), axis), float(epsilon))))


def _skip_sum(f: Function, x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    total = f.plus(f("Add", x, skip), bias)
    return total if x.shape is None else f.known_as(total, x.shape)


@defines("SimplifiedLayerNormalization", "Y inv_std_var", domain="")
def simplified(
    f: Function, X: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Outputs:
    """ONNX's RMSNormalization."""
    x = f.cast(X, np.float32) if scale.dtype != X.dtype else X
    y = f("RMSNormalization", x, f.cast(scale, x.dtype), axis=axis, epsilon=epsilon)
    return [f.cast(y, scale.dtype), _inverse_rms(f, X, epsilon, axis) if f.wants(1) else None]


@defines("SkipLayerNormalization", _SKIP_OUTPUTS)
def skip_layer(
    f: Function,
    input: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> Outputs:
    """The LayerNormalization of input + skip + bias."""
    total = _skip_sum(f, input, skip, bias)
    y = f("LayerNormalization", total, gamma, *filter(None, [beta]), epsilon=epsilon)
    if not (f.wants(1) or f.wants(2)):
        return [y, None, None, total]
    mean = _mean(f, total)
    return [y, mean, _inverse_rms(f, f("Sub", f.cast(total, np.float32), mean), epsilon), total]


@defines("SkipSimplifiedLayerNormalization", _SKIP_OUTPUTS)
def skip_simplified(
    f: Function, input: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> Outputs:
    """The RMSNormalization of input + skip + bias."""
    total = _skip_sum(f, input, skip, bias)
    y = f("RMSNormalization", total, gamma, epsilon=epsilon)
    return [y, None, _inverse_rms(f, total, epsilon) if f.wants(2) else None, total]


def embedded(f: Function, ids: Tensor, rows: list[Tensor], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """The sum of the embeddings' rows, and how many tokens of each sequence the mask keeps."""
    total = rows[0]
    for addend in rows[1:]:
        total = f.known_as(f("Add", total, addend), shape_of(rows[0]))
    if mask is None:
        return total, f("ConstantOfShape", f("Shape", ids, end=1), value=np.zeros(1, np.int32))
    kept = f.cast(f("Equal", mask, f.tensor(1, mask.dtype)), np.int32)
    return total, f("ReduceSum", kept, [1], keepdims=0)


@defines("EmbedLayerNormalization", "output mask_index embedding_sum")
def embed(
    f: Function,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Outputs:
    """The LayerNormalization of the sum of the word, position and segment embeddings."""
    lookups = [(word_embedding, input_ids), (position_embedding, position_ids or f.positions(input_ids, 1))]
    lookups += [(segment_embedding, segment_ids)] if segment_embedding and segment_ids else []
    total, lengths = embedded(f, input_ids, [f("Gather", *lookup) for lookup in lookups], mask)
    return [f("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths, total]
