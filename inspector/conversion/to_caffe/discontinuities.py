"""Which tensors lead to a jump, such as a comparison or a Floor, where an error in the last bit changes the result."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from inspector.conversion.to_caffe.ranges import AVERAGING, CHOOSING, Ranges
from inspector.graph import Graph, Node

COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})

_HAS_STEPS = COMPARISONS | {"Ceil", "Floor", "Mod", "OneHot", "Round", "Shrink", "ThresholdedRelu"}

_ENDS_AT_ONE = frozenset({"Acos", "Acosh", "Asin", "Atanh"})

_SUMS = AVERAGING | {"Add", "CumSum", "Mean", "ReduceL1", "ReduceSum", "Sub", "Sum"}

_KEEPS_TIES = CHOOSING | _SUMS | {"Cast", "CastLike", "Div", "LeakyRelu", "Mul", "Pow", "Reciprocal", "Resize", "Sqrt"}
"""Ops after which a value can still lie exactly on a whole number or a bound."""


class Jump(NamedTuple):
    node: Node
    """The op that jumps."""
    at_zero: bool = False
    """Whether only the sign counts, which rounding does not change until something is added."""


def find_jumps(graph: Graph, ranges: Ranges, later: Mapping[str, Jump]) -> dict[str, Jump]:
    """The jump that each tensor leads to, if any. `later` has those beyond the outputs of a graph within another."""
    jumps = {name: later[name] for name in graph.outputs if name in later}
    for node in reversed(graph.nodes):
        found = [jumps[name] for name in node.writes if name in jumps] if node.op in _KEEPS_TIES else []
        found = [Jump(jump.node) for jump in found] if node.op in _SUMS - AVERAGING else found
        if own := _own_jump(graph, ranges, node):
            found.append(own)
        for name in node.reads if found else ():
            known = [jumps[name]] if name in jumps else []
            jumps[name] = min(known + found, key=lambda jump: jump.at_zero)
    return jumps


def _own_jump(graph: Graph, ranges: Ranges, node: Node) -> Jump | None:
    if node.domain or not node.writes or node.blocking:
        return None
    if node.op in _HAS_STEPS or node.op in _ENDS_AT_ONE:
        return Jump(node)
    if node.op in ("Cast", "CastLike") and graph.tensors[node.writes[0]].dtype not in (np.float32, np.float64):
        return Jump(node)
    has_no_negatives = node.op in ("Log", "Sqrt") or (node.op == "Pow" and not ranges[node.inputs[1]].whole)
    if node.op == "Sign" or (has_no_negatives and ranges[node.inputs[0]].low < 0):
        return Jump(node, at_zero=True)
    return None
