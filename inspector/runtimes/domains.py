"""The values that a model's inputs can take, inferred from the ops that they reach."""

import math
from typing import NamedTuple

import numpy as np

from inspector.graph import Graph, Node
from inspector.runtimes.sizing import axis_size


class Interval(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def __and__(self, other: "Interval") -> "Interval":
        """What lies in both. If nothing does, the first."""
        both = Interval(max(self.low, other.low), min(self.high, other.high))
        return both if both.low <= both.high else self


ANY, POSITIVE = Interval(), Interval(0)

_BY_ROLE = {"positive": POSITIVE, "unit": Interval(-0.99, 0.99), "at_least_one": Interval(1)}
_AVERAGING = {"Pooling", "Resize", "Pad", "Gather", "ReduceMean", "ReduceMax", "ReduceMin", "Max", "Min", "Mean"}
"""Families whose results stay between the extremes of their first operand."""

_ARITHMETIC = {"Eltwise", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Where", "Sign", "BitShift"}
_ARITHMETIC |= {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "Equal", "Less", "Greater"}
_ARITHMETIC |= {"LessOrEqual", "GreaterOrEqual", "Concat", "Clip"}


def domains(graph: Graph) -> dict[str, Interval]:
    """For each tensor that has one, the interval that keeps later ops defined: no root of a negative, no overflow.

    It goes backwards through arithmetic with constants and through ops that copy or average, and ends at all others.
    """
    found: dict[str, Interval] = {}
    for node in reversed(graph.nodes):
        result = next((found[name] for name in node.writes if name in found), ANY)
        for operand, name in enumerate(node.inputs):
            if name and not graph.tensors[name].is_constant:
                needed = _own_domain(graph, node, operand) & _preimage(graph, node, operand, result)
                if needed != ANY:
                    found[name] = found.get(name, ANY) & needed
    return found


def _own_domain(graph: Graph, node: Node, operand: int) -> Interval:
    role = node.traits.roles.get(operand, "")
    if role == "base":
        exponent = _constant(graph, node.inputs[1]) if len(node.inputs) > 1 else np.array(node.attrs.get("power", 1))
        return POSITIVE if exponent is None or np.any(exponent % 1) else ANY
    if role in ("index", "count"):
        table = node.inputs[node.traits.tables.get(operand, 0)]
        size = axis_size(graph, table, node.attrs.get("axis", 0 if role == "index" else -1))
        first = int(role == "count")
        return Interval(first, first + (size if isinstance(size, int) else 1) - 1)
    if (dtype := integer_cast(graph, node)) is not None and (dtype.kind == "u" or dtype.itemsize <= 2):
        return Interval(np.iinfo(dtype).min, np.iinfo(dtype).max if dtype.itemsize <= 2 else math.inf)
    return _BY_ROLE.get(role, ANY)


def integer_cast(graph: Graph, node: Node) -> np.dtype | None:
    """The type to which the op casts floats, if it is an integer type. What does not fit it is undefined."""
    if node.traits.family not in ("Cast", "CastLike"):
        return None
    source, result = (graph.tensors[name].dtype for name in (node.inputs[0], node.writes[0]))
    return result if source is not None and result is not None and source.kind == "f" and result.kind in "iu" else None


def _preimage(graph: Graph, node: Node, operand: int, result: Interval) -> Interval:
    """The operand's values for which the op's result lies in `result`."""
    family = node.traits.family
    if result == ANY:
        return ANY
    if node.traits.copies or node.traits.identity or family in _AVERAGING:
        return result if operand == 0 or family in ("Concat", "Max", "Min", "Mean") else ANY
    if family == "Neg":
        return Interval(-result.high, -result.low)
    if family in ("ReduceSum", "CumSum"):
        return POSITIVE if result.low == 0 and operand == 0 else ANY
    if family not in ("Eltwise", "Sub", "Mul", "Div") or len(set(node.inputs)) != 2 or len(node.inputs) != 2:
        return ANY
    constant = _constant(graph, node.inputs[1 - operand])
    if constant is None or (family == "Div" and operand == 1):
        return POSITIVE if result == POSITIVE and family != "Sub" else ANY
    bounds = np.array(result)[:, None]
    with np.errstate(all="ignore"):
        if family == "Sub":
            ends = constant - bounds if operand else bounds + constant
        else:
            ends = bounds - constant if family == "Eltwise" else bounds / constant ** (1 if family == "Mul" else -1)
    needed = Interval(float(ends.min(axis=0).max()), float(ends.max(axis=0).min()))
    return needed if needed.low <= needed.high else ANY


def _constant(graph: Graph, name: str) -> np.ndarray | None:
    tensor = graph.tensors[name]
    return tensor.read().astype(np.float64).reshape(-1) if tensor.is_constant and tensor.nbytes else None


def is_plain_integer(graph: Graph, name: str) -> bool:
    """Whether the tensor is only computed with, and never becomes a size, an index, a divisor or a trip count."""
    reached = {name}
    for node in graph.nodes:
        if node.traits.reads_shape or reached.isdisjoint(node.reads):
            continue
        family = node.traits.family
        takes_data = node.traits.copies or family in _AVERAGING or family in ("Div", "Mod", "ReduceSum", "CumSum")
        if family not in _ARITHMETIC and not (takes_data and reached.isdisjoint(node.reads[1:])):
            return False
        if family != "Mod":  # A remainder is small whatever it is taken of.
            dtypes = {written: graph.tensors[written].dtype for written in node.writes}
            reached.update(written for written, dtype in dtypes.items() if dtype is None or dtype.kind in "iu")
    return True
