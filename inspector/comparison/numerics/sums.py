"""The error of an op's long sums in a runtime that adds one term at a time in float32, as Caffe does.

It depends on the terms: those below half a unit in the last place of the running total are lost altogether, and equal
ones round the same way every time. So it is measured, by adding the op's own terms in that way.
"""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from inspector.graph import Node

_SOFTMAX = ("Softmax", "LogSoftmax")
_NORMALISING = ("LayerNormalization", "RMSNormalization", "LpNormalization", "Normalize")
_SHORTEST = 128
"""Fewer terms cannot lose the tolerance of float32 in any order."""


def may_sum(node: Node) -> bool:
    return bool(node.inputs and node.writes) and not node.traits.pointwise and not node.traits.ranking


def summation_error(node: Node, operand: np.ndarray, result: np.ndarray) -> float:
    """The largest relative error among the sums that the op takes over its first operand."""
    if operand.dtype.kind != "f" or not operand.size or not result.size:
        return 0.0
    with np.errstate(all="ignore"):
        return max(map(_sequential_error, _terms(node, operand, result)), default=0.0)


def _terms(node: Node, operand: np.ndarray, result: np.ndarray) -> Iterator[np.ndarray]:
    """Arrays of terms that are not negative, each summed along its second axis."""
    family = node.traits.family
    if family in _SOFTMAX:
        # What `axis` means depends on the format and the opset. The result tells: it sums to 1 there.
        for rows in _runs(result if family == "Softmax" else np.exp(result)):
            if np.allclose(np.nan_to_num(rows.sum(axis=1, dtype=np.float64), nan=1), 1, atol=1e-2):
                yield rows / rows.max(axis=1, keepdims=True)
        return
    lengths = _lengths(node, operand.shape, result.size)
    for rows in _runs(operand):
        if rows.shape[1] in lengths:
            is_exponential = family == "ReduceLogSumExp"
            yield from [np.exp(rows - rows.max(axis=1, keepdims=True))] if is_exponential else [abs(rows), rows * rows]


def _lengths(node: Node, shape: tuple[int, ...], results: int) -> set[int]:
    """How many terms the op's sums may have."""
    traits = node.traits
    if traits.statistics:
        return {math.prod(shape[2:]), math.prod(shape[1:]) // node.attrs.get("num_groups", math.prod(shape[1:2]))}
    if traits.cumulative:
        return {max(shape, default=1)}
    if traits.family in _NORMALISING or traits.family == "Gemm":
        axis = node.attrs.get("axis", -1)
        return {math.prod(shape[axis:]), math.prod(shape[axis:][:1])}
    return set() if traits.heavy else {math.prod(shape) // results}


def _runs(values: np.ndarray) -> Iterator[np.ndarray]:
    """The values with each long run of neighbouring axes merged into the second of three."""
    shape = tuple(size for size in values.shape if size > 1)
    for first, last in combinations(range(len(shape) + 1), 2):
        if (length := math.prod(shape[first:last])) >= _SHORTEST:
            yield values.reshape(math.prod(shape[:first]), length, -1)


def _sequential_error(terms: np.ndarray) -> float:
    """The furthest that a running total strays, from either end, relative to the whole sum."""
    worst = 0.0
    for ordered in (terms, terms[:, ::-1]):
        exact = np.cumsum(ordered, axis=1, dtype=np.float64)
        errors = np.abs(np.cumsum(ordered, axis=1, dtype=np.float32) - exact).max(axis=1) / exact[:, -1]
        worst = max(worst, float(errors.max(initial=0, where=np.isfinite(errors))))
    return worst
