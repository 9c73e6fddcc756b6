"""Attention in onnxruntime's three forms, and rotary embeddings. Heads are held as (batch, head, token, channel)."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from inspector.formats.onnx.contrib.definition import Function, NotCovered, defines, fixed, rank, refuse, shape_of
from inspector.graph import Tensor

Outputs = list[Tensor | None]

_SWAP = (0, 2, 1, 3)
"""Tokens and heads change places."""

_SHARED = "updates a cache in place, as no standard op does"
_GPU_ONLY = "onnxruntime does not compute on the CPU, so no conversion of it could be verified"


def _heads(f: Function, x: Tensor, count: int) -> Tensor:
    return f.permuted(f("Reshape", x, [0, 0, count, fixed(x, 2) // count]), _SWAP)


def _merged(f: Function, x: Tensor) -> Tensor:
    return f("Reshape", f.permuted(x, _SWAP), [0, 0, fixed(x, 1) * fixed(x, 3)])


def _scores(f: Function, query: Tensor, key: Tensor, scale: float) -> Tensor:
    scaled = f("Mul", query, float(scale) or 1 / math.sqrt(fixed(query, 3)))
    return f("MatMul", scaled, f.permuted(key, (0, 1, 3, 2)))


def _masked(f: Function, scores: Tensor, allowed: Tensor, penalty: float = -math.inf) -> Tensor:
    lowest = float(ml_dtypes.finfo(scores.dtype).min)
    return f(
        "Add", scores, f("Where", allowed, f.tensor(0, scores.dtype), f.tensor(max(penalty, lowest), scores.dtype))
    )


def _weighted(f: Function, weights: Tensor, value: Tensor, query: Tensor) -> Tensor:
    return _merged(f, f.known_as(f("MatMul", weights, value), (*shape_of(query)[:3], fixed(value, 3))))


def _unpadded(f: Function, mask: Tensor, key: Tensor) -> Tensor:
    """Which keys count, from a mask of ones and zeros, from lengths, or from ends followed by starts."""
    if rank(mask) in (2, 3):
        return f("Unsqueeze", f("Greater", mask, f.tensor(0, mask.dtype)), [1, 2] if rank(mask) == 2 else [1])
    length, batch = shape_of(mask)[0], shape_of(key)[0]
    if rank(mask) != 1 or (isinstance(length, int) and isinstance(batch, int) and length not in (batch, 2 * batch)):
        refuse(_GPU_ONLY, **{"a mask of this shape": True})
    places, bounds = f.positions(key, 2), f("Reshape", f.cast(mask, np.int64), [-1, 1, 1, 1])
    if length is not None and length == batch:
        return f("Less", places, bounds)
    # Zeros stand in for the starts, if the mask turns out to have none.
    items = f.positions(key, 0)
    bounds = f("Concat", bounds, f("Mul", bounds, 0), axis=0)
    ends, starts = f("Gather", bounds, items), f("Gather", bounds, f("Add", items, f.size(key, 0)))
    return f("And", f("Less", places, ends), f("Not", f("Less", places, starts)))


def _attend(
    f: Function,
    heads: Sequence[Tensor],
    past: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    penalty: float,
    is_causal: int,
) -> list[Tensor]:
    """The result, all keys and values so far, and the scores before the softmax."""
    query, key, value = heads
    if past:
        key, value = f("Concat", past[0], key, axis=2), f("Concat", past[1], value, axis=2)
    scores = f.plus(_scores(f, query, key, scale), bias)
    if mask:
        scores = _masked(f, scores, _unpadded(f, mask, key), penalty)
    if is_causal:
        own = f("Unsqueeze", f.plus(f.positions(query, 2), f.size(past[0], 2) if past else None), [1])
        allowed = f("Not", f("Less", own, f.positions(key, 2)))
        if shape_of(query)[2] != shape_of(heads[1])[2]:  # onnxruntime lets the last query see every key.
            is_last = f("Equal", f("Add", f.positions(query, 2), 1), f.size(query, 2))
            allowed = f("Or", allowed, f("Unsqueeze", is_last, [1]))
        scores = _masked(f, scores, allowed)
    return [_weighted(f, f("Softmax", scores), value, query), key, value, scores]


def self_attention(
    f: Function,
    projections: Sequence[Tensor],
    count: int,
    past: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float,
    penalty: float,
    is_causal: int,
) -> Outputs:
    """Attention after its projections. Its cache holds the keys and values in one tensor."""
    earlier = [f("Gather", past, 0), f("Gather", past, 1)] if past else []
    heads = [_heads(f, x, count) for x in projections]
    y, key, value, _ = _attend(f, heads, earlier, mask, bias, scale, penalty, is_causal)
    return [y, f("Concat", f("Unsqueeze", key, [0]), f("Unsqueeze", value, [0]), axis=0) if f.wants(1) else None]


@defines("Attention", "output present")
def attention(
    f: Function,
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Outputs:
    """The input is projected to queries, keys and values. In each head, the softmax of the scores weighs the values."""
    refuse(_SHARED, past_present_share_buffer=past_present_share_buffer)
    refuse(_GPU_ONLY, do_rotary=do_rotary)
    sizes = qkv_hidden_sizes or [fixed(weights, 1) // 3] * 3
    parts = zip(f.split(weights, sizes, 1), f.split(bias, sizes, 0) if bias else [None] * 3, strict=True)
    projections = [f.plus(f("MatMul", input, matrix), addend) for matrix, addend in parts]
    return self_attention(
        f, projections, num_heads, past, mask_index, attention_bias, scale, mask_filter_value, unidirectional
    )


@defines("MultiHeadAttention", "output present_key present_value qk")
def multi_head(
    f: Function,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """In each head, the softmax of the queries' products with the keys weighs the values."""
    refuse(_SHARED, past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    refuse(_GPU_ONLY, **{"packed keys and values": not (key and value)})
    assert key and value
    operands, is_by_head = [query, key, value], rank(key) == 4
    if bias:
        width = fixed(query, 2)
        parts = f.split(bias, [width, width, fixed(bias, 0) - 2 * width], 0)
        # Keys and values that come by head are from a cache, and have had their bias.
        operands = [f("Add", x, part) if rank(x) == 3 else x for x, part in zip(operands, parts, strict=True)]
    heads = [x if index and is_by_head else _heads(f, x, num_heads) for index, x in enumerate(operands)]
    past = [past_key, past_value] if past_key and past_value else []
    refuse("cannot be joined with a past", **{"keys that come by head": is_by_head and past})
    return _attend(f, heads, past, key_padding_mask, attention_bias, scale, mask_filter_value, unidirectional)


def _rotated(f: Function, x: Tensor, angles: Sequence[Tensor], interleaved: int) -> Tensor:
    """Turn pairs of channels by the angles, given as their cosines and sines. Channels past those stay."""
    (cos, sin), half, width = angles, fixed(angles[0], -1), fixed(x, 3)
    pairs = np.arange(2 * half).reshape(half, 2).T if interleaved else np.arange(2 * half).reshape(2, half)
    order = np.concatenate([*pairs, np.arange(2 * half, width)])
    grouped = f("Gather", x, order, axis=3) if interleaved else x
    real, imaginary, *rest = f.split(grouped, [half, half, *filter(None, [width - 2 * half])], 3)
    first = f("Sub", f("Mul", real, cos), f("Mul", imaginary, sin))
    second = f("Add", f("Mul", real, sin), f("Mul", imaginary, cos))
    y = f("Concat", first, second, *rest, axis=3)
    return f.known_as(f("Gather", y, np.argsort(order), axis=3) if interleaved else y, shape_of(x))


def _angles(f: Function, caches: Sequence[Tensor], positions: Tensor) -> list[Tensor]:
    """The rows of the caches for positions by batch and token, so that they broadcast over heads."""
    by_head = f("Unsqueeze", positions, [1])
    return [f("Gather", cache, by_head) for cache in caches]


@defines("RotaryEmbedding", "output")
def rotary_embedding(
    f: Function,
    input: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Pairs of channels are turned by the angles that the caches hold for each token's position."""
    refuse("onnxruntime ignores, though its schema does not", **{"a scale": scale != 1})
    half = fixed(cos_cache, 1)
    x = input if rank(input) == 4 else _heads(f, input, num_heads or fixed(input, 2) // (2 * half))
    if 2 * half != (rotary_embedding_dim or fixed(x, 3)):
        raise NotCovered(f"Its caches have {half} columns, which is not half of the channels that it turns.")
    if rank(position_ids) < 2:  # It is the position of the first token.
        position_ids = f("Add", f("Reshape", position_ids, [1, 1]), f.positions(x, 2))
    y = _rotated(f, x, _angles(f, [cos_cache, sin_cache], position_ids), interleaved)
    return y if rank(input) == 4 else _merged(f, y)


def _cached(f: Function, past: Tensor | None, new: Tensor, places: Tensor, start: Tensor) -> Tensor:
    """For each sequence: its past up to its own `start`, then the new tokens, then zeros."""
    joined = f("Concat", past, new, axis=2) if past else new
    offsets = f("Sub", places, start)
    is_filled = f("Less", offsets, f.size(new, 2))
    rows = f("Where", f("Less", offsets, 0), places, f.plus(offsets, f.size(past, 2) if past else None))
    first_rows = f("Unsqueeze", f("Mul", f.positions(new, 0), f.size(joined, 2)), [1])
    table = f("Reshape", f.permuted(joined, _SWAP), [-1, fixed(new, 1), fixed(new, 3)])
    taken = f("Gather", table, f("Add", f("Where", is_filled, rows, 0), first_rows))
    cache = f.permuted(f("Where", f("Unsqueeze", is_filled, [2, 3]), taken, 0.0), _SWAP)
    return f.known_as(cache, (*shape_of(new)[:2], shape_of(places)[0], fixed(new, 3)))


@defines("GroupQueryAttention", "output present_key present_value output_qk")
def group_query(
    f: Function,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> Outputs:
    """The new keys and values join the cache at each sequence's own length. Groups of query heads then attend to it."""
    refuse(_SHARED, sliding_window_cache=sliding_window_cache)
    refuse(_GPU_ONLY, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    refuse("leaves some of its results unspecified", query_seqlens=query_seqlens)
    is_quantized = k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}
    refuse("has no definition in standard ops here", **{"a quantized cache": is_quantized})
    if key and value:
        q, k, v = _heads(f, query, num_heads), _heads(f, key, kv_num_heads), _heads(f, value, kv_num_heads)
    else:
        q, k, v = f.split(_heads(f, query, num_heads + 2 * kv_num_heads), [num_heads, kv_num_heads, kv_num_heads], 1)

    total = f.cast(f("Reshape", total_sequence_length, np.zeros(0, np.int64)), np.int64)
    lengths = f("Add", f("Reshape", f.cast(seqlens_k, np.int64), [-1, 1]), 1)
    # A first prompt is padded on the right, so it starts at 0 however short it is.
    is_prompt, tokens = f("Equal", total, f.size(q, 2)), f.positions(q, 2)
    start = f("Where", is_prompt, 0, f("Sub", lengths, f.size(q, 2)))
    own = f("Add", start, tokens)
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise NotCovered("It has do_rotary, and lacks cos_cache or sin_cache.", "Correct the model.")
        positions = own
        if position_ids:
            first = f("Gather", f("Reshape", position_ids, [-1]), 0)
            positions = f("Where", is_prompt, f("Add", first, tokens), position_ids)
        angles = _angles(f, [cos_cache, sin_cache], positions)
        q, k = _rotated(f, q, angles, rotary_interleaved), _rotated(f, k, angles, rotary_interleaved)

    places = f("Range", 0, f("Max", total, f.size(past_key, 2)) if past_key else total, 1)
    present = [_cached(f, past_key, k, places, start), _cached(f, past_value, v, places, start)]
    groups = np.arange(num_heads) // (num_heads // kv_num_heads)
    k, v = present if num_heads == kv_num_heads else [f("Gather", x, groups, axis=1) for x in present]

    scores = _scores(f, q, k, scale)
    if softcap > 0:
        scores = f("Mul", f("Tanh", f("Div", scores, float(softcap))), float(softcap))
    if attention_bias:  # The cache may be longer than the bias is. What lies past it is masked.
        scores = f("Add", scores, f("Gather", attention_bias, f("Min", places, f("Sub", total, 1)), axis=3))
    ends = f("Unsqueeze", lengths, [1, 2])
    own = f("Unsqueeze", own, [1, 3])
    allowed = f("Less", places, f("Min", ends, f("Add", own, 1)) if causal else ends)
    if local_window_size >= 0:
        allowed = f("And", allowed, f("Less", f("Sub", own, local_window_size), places))
    scores = _masked(f, scores, allowed)
    weights = f("Softmax", scores)
    if local_window_size >= 0:  # The window of a padding token may hold no key at all.
        weights = f("Where", allowed, weights, 0.0)
    if head_sink or smooth_softmax == 1:  # One more score, with no value, takes its share of the softmax.
        top = f("ReduceMax", scores, [3])
        rest = f("Add", f("Log", f("ReduceSum", f("Exp", f("Sub", scores, top)), [3])), top)
        share = f("Sigmoid", f("Sub", rest, f("Reshape", head_sink, [num_heads, 1, 1])) if head_sink else rest)
        weights = f("Mul", weights, share)
    return [_weighted(f, weights, v, q), *present]
