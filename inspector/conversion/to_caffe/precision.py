"""Refusing the ops whose integers or float64 values need more than float32's 24 bits."""

from collections.abc import Callable

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.discontinuities import COMPARISONS
from inspector.conversion.to_caffe.floats import MAX_INTEGER, is_integer
from inspector.conversion.to_caffe.ranges import AVERAGING, CHOOSING, WEIGHTED_SUMS, Range, Ranges
from inspector.graph import Graph, Node

_SUMS = WEIGHTED_SUMS | AVERAGING | {"CumSum", "Mean", "ReduceSum", "Sum"}
"""Ops that round many times, so that terms which cancel leave the rounding behind."""

_SEARCHES = frozenset({"ArgMax", "ArgMin", "TopK"})


def check_precision(graph: Graph, ranges: Ranges, node: Node, last_bit_counts: Callable[[str], bool]) -> None:
    types = {name: graph.tensors[name].dtype for name in node.reads}
    if doubles := [name for name, dtype in types.items() if dtype == np.float64]:
        _check_doubles(graph, ranges, node, doubles, last_bit_counts)
    elif types and all(map(is_integer, types.values())) and (name := _needed_digits(graph, ranges, node)):
        size = ranges[name].magnitude
        reach = f"can reach {size:,.0f}" if size < 2**62 else "has no known bound"
        raise Refusal(
            f"It needs the last digits of the integer {name!r}, which {reach}, and Caffe's float32 is exact only up "
            f"to {MAX_INTEGER:,}.",
            "If the values are smaller, say so with a Clip on what they are computed from. Otherwise cut the model "
            "after this op, and compute that part in your own code.",
        )


def _needed_digits(graph: Graph, ranges: Ranges, node: Node) -> str | None:
    """The operand whose rounding would show. A large integer that stays large is only as wrong as any float."""
    if node.op in ("Div", "Mod", "ReduceMean"):
        return node.inputs[0] if not ranges[node.inputs[0]].is_small_whole else None
    if node.op not in COMPARISONS | _SUMS | _SEARCHES | {"Add", "Sub"}:
        return None
    rounded = [name for name in node.reads if not graph.tensors[name].is_constant and ranges[name].rounded]
    if not rounded or node.op in _SEARCHES:
        return next(iter(rounded), None)
    operands = [ranges[name] for name in node.reads]
    if node.op in _SUMS or node.op == "Add":
        large = [x for x in operands if not x.is_small_whole]
        cancels = not _share_a_sign(large) and (len(large) > 1 or node.op != "Add")
        return rounded[0] if cancels else None
    return None if any(x.is_small_whole for x in operands) else rounded[0]


def _share_a_sign(ranges: list[Range]) -> bool:
    return all(x.low >= 0 for x in ranges) or all(x.high <= 0 for x in ranges)


def _check_doubles(
    graph: Graph, ranges: Ranges, node: Node, doubles: list[str], last_bit_counts: Callable[[str], bool]
) -> None:
    """One op on values that float32 has is as good in float32. What it gives may then only be moved and cast back."""
    result = graph.tensors[node.writes[0]]
    is_cast = node.op in ("Cast", "CastLike")
    if node.op in CHOOSING - _SEARCHES or node.op == "IsNaN" or (is_cast and "float" in str(result.dtype)):
        return
    rounded = [name for name in doubles if ranges[name].rounded]
    if node.op in ("Div", "Mul") and not last_bit_counts(result.name):
        rounded = [name for name in rounded if not graph.tensors[name].is_constant]
    if rounded:
        cause = f"It computes with {rounded[0]!r} in float64"
    elif (node.op in _SUMS or node.op.startswith("Reduce")) and node.op not in CHOOSING and ranges[result.name].rounded:
        cause = f"It accumulates {doubles[0]!r} in float64"
    else:
        return
    raise Refusal(
        f"{cause}, and Caffe has only float32, which can lose every digit of such a result.",
        "If float32 is enough, export the model without float64. Otherwise cut the model before the float64 part.",
    )
