"""Value-range analysis: what each tensor of an ONNX graph can hold. It is asked lazily, and reads no large constant.

A float input can hold anything. An integer input holds what float32 can, since that is how Caffe is fed. A weighted
sum gives finite values: an infinity that meets weights of both signs turns into NaN, so no working model sends one.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import ml_dtypes
import numpy as np

from inspector.base.errors import InputError
from inspector.conversion.to_caffe.floats import FLOAT, FLOAT_MAX, MAX_INTEGER, READ_AT_ONCE, is_integer
from inspector.graph import Graph, Node, Tensor

_LARGEST_FED = MAX_INTEGER - 2**16
"""The largest integer input. It leaves room to add an offset."""

WEIGHTED_SUMS = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"})

MOVING = frozenset(
    {"Compress", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"}
    | {"Reshape", "ReverseSequence", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
"""Ops whose results are elements of their first operand, wherever those may be put."""

PICKING = frozenset({"GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "TopK"})
"""Ops whose first result is elements of their first operand, chosen by value."""

AVERAGING = frozenset({"AveragePool", "GlobalAveragePool", "ReduceMean"})


@dataclass(frozen=True, slots=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    """Bounds on the values. An infinite one only says that no bound is known."""
    infinite: bool = False
    """Whether there can be an infinity, on a side that has no bound."""
    nan: bool = False
    whole: bool = False
    rounded: bool = False
    """Whether it holds integers or float64 values that float32 would round."""

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return not (self.infinite or self.nan)

    @property
    def has_minus_infinity(self) -> bool:
        return self.infinite and self.low == -math.inf

    @property
    def has_plus_infinity(self) -> bool:
        return self.infinite and self.high == math.inf

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def is_small_whole(self) -> bool:
        """Whether it holds only whole numbers that float32 has."""
        return self.whole and self.magnitude <= MAX_INTEGER


ANYTHING = Range(infinite=True, nan=True)
_ZERO = Range(0, 0, whole=True)
_TRUTH = Range(0, 1, whole=True)


class Ranges:
    """The range of each tensor, by name. `given` says what the graph's inputs hold, if it is part of another."""

    def __init__(self, graph: Graph, given: Callable[[str], Range | None] = lambda _: None) -> None:
        self._graph, self._given = graph, given
        self._known: dict[str, Range] = {}

    def __getitem__(self, name: str) -> Range:
        waiting = [name]  # A graph can be deeper than Python's stack.
        while waiting:
            tensor = self._graph.tensors[waiting[-1]]
            node = None if tensor.is_constant else self._graph.producers.get(tensor.name)
            operands = _value_operands(node, tensor) if node else []
            if missing := [operand for operand in operands if operand and operand not in self._known]:
                waiting += missing
            elif waiting.pop() not in self._known:
                self._known[tensor.name] = self._infer(tensor, node, operands)
        return self._known[name]

    def _infer(self, tensor: Tensor, node: Node | None, names: Sequence[str]) -> Range:
        if tensor.is_constant:
            return _of_constant(tensor)
        if node is None:
            return self._given(tensor.name) or _of_input(tensor)
        operands = [self._known[name] for name in names if name]
        if node.op in ("Cast", "CastLike"):
            return _cast(operands[0], self._graph.tensors[names[0]], tensor, is_fed=self._is_fed(names[0]))
        if tensor.dtype == np.bool_:
            return _TRUTH
        found = None if node.domain or _is_index(node, tensor) else self._result(node, tensor, operands)
        if found is None and is_integer(tensor.dtype):
            return _of_input(tensor)
        found = found or _unbounded(operands)
        if is_integer(tensor.dtype):
            found = Range(found.low, found.high, whole=True)
        elif tensor.dtype != np.float64:
            return _overflowed(replace(found, rounded=False))
        is_rounded = any(x.rounded for x in operands) or node.op not in CHOOSING
        return replace(found, rounded=is_rounded and not found.is_small_whole)

    def _result(self, node: Node, result: Tensor, operands: list[Range]) -> Range | None:
        if node.op in ("ReduceSum", "ReduceL1", "ReduceSumSquare", "CumSum"):
            x = {"ReduceL1": _absolute, "ReduceSumSquare": _square}.get(node.op, _same)(operands[0])
            return _sum(x, self._terms(node, result))
        if node.op in WEIGHTED_SUMS and not is_integer(result.dtype):
            return _add(Range(), operands[0]) if node.op == "Gemm" and operands else Range()
        if node.op in ("MatMul", "Gemm", "MatMulInteger", "ConvInteger"):
            largest = math.prod(x.magnitude * (1 + ("Integer" in node.op)) for x in operands[:2])
            return _sum(Range(-largest, largest), self._terms(node, result))
        if node.op == "Mul" and node.inputs[0] == node.inputs[1]:
            return _square(operands[0])
        if node.op == "Div" and is_integer(result.dtype):
            largest = operands[0].magnitude / max(_absolute(operands[1]).low, 1)
            return Range(0 if min(x.low for x in operands) >= 0 else -largest, largest)
        if node.op == "Clip":
            return _clip(operands[0], *self.clip_bounds(node))
        if node.op == "Pad":
            return _either([*operands, _between(node.attrs.get("value", 0.0))])
        return _RESULTS[node.op](*operands) if node.op in _RESULTS else None

    def clip_bounds(self, node: Node) -> tuple[Range, Range]:
        """A Clip's lower and upper bound, from its operands or, in older opsets, its attributes."""
        names, defaults = (*node.inputs[1:], "", ""), {"min": -math.inf, "max": math.inf}
        low, high = (
            self[name] if name else _between(node.attrs.get(key, default))
            for name, (key, default) in zip(names, defaults.items(), strict=False)
        )
        return low, high

    def _terms(self, node: Node, result: Tensor) -> float:
        """At most how many terms each element of a sum has."""
        x = self._graph.tensors[node.inputs[node.op == "ConvInteger"]]
        if not (x.is_fixed and result.is_fixed):
            return math.inf
        if node.op == "ConvInteger":
            return math.prod(x.dims[1:])
        return x.size / max(result.size, 1) if node.op.startswith("Reduce") else max(x.dims, default=1)

    def _is_fed(self, name: str) -> bool:
        """Whether the values are an input's, at most moved or rounded."""
        while (node := self._graph.producers.get(name)) and node.op in MOVING | {"Cast", "Ceil", "Floor", "Round"}:
            name = node.inputs[0]
        return node is None


def _is_index(node: Node, result: Tensor) -> bool:
    return node.op in ("ArgMax", "ArgMin") or (node.op in PICKING and result.name != node.outputs[0])


def _value_operands(node: Node, result: Tensor) -> Sequence[str]:
    """The operands whose values reach the result. Indices, shapes and weights are left out, so they are not read."""
    if node.op in WEIGHTED_SUMS and not is_integer(result.dtype):
        return node.inputs[2:] if node.op == "Gemm" else ()  # Its C can be an attention mask.
    if node.op in _FIRST_ONLY or node.op.startswith("Reduce") or node.op.endswith("Normalization"):
        return node.inputs[:1]
    if result.dtype == np.bool_:
        return ()
    if node.op in ("Pad", "Scatter", "ScatterElements", "ScatterND"):
        return node.inputs[:3:2]
    return node.inputs[{"Where": 1, "OneHot": 2}.get(node.op, 0) :]


def _limits(dtype: np.dtype | None, largest: float) -> Range:
    """Integers of this type, up to this magnitude."""
    limits = ml_dtypes.iinfo(dtype)
    return Range(max(float(limits.min), -largest), min(float(limits.max), largest), whole=True)


def _of_input(tensor: Tensor) -> Range:
    if tensor.dtype == np.bool_:
        return _TRUTH
    if is_integer(tensor.dtype):
        return _limits(tensor.dtype, _LARGEST_FED)
    return replace(ANYTHING, rounded=tensor.dtype == np.float64)


def _of_constant(tensor: Tensor) -> Range:
    """One that is too large to read, or that the model came without, can hold what an input can."""
    if not tensor.is_fixed or tensor.size > READ_AT_ONCE:
        return _of_input(tensor)
    try:
        values = tensor.read().astype(np.float64)
    except (InputError, TypeError, ValueError):
        return _of_input(tensor)
    numbers = values[~np.isnan(values)]
    with np.errstate(over="ignore"):
        is_rounded = bool((numbers.astype(FLOAT) != numbers).any())
    found = _between(*((numbers.min(), numbers.max()) if numbers.size else [0]))
    is_whole = bool((values == np.trunc(values)).all())
    return replace(found, nan=numbers.size < values.size, whole=is_whole, rounded=is_rounded)


def _between(*values: float) -> Range:
    low, high = float(min(values)), float(max(values))
    return Range(low, high, infinite=math.isinf(low) or math.isinf(high))


def _cast(x: Range, old: Tensor, new: Tensor, *, is_fed: bool) -> Range:
    if new.dtype == np.bool_:
        return _TRUTH
    if is_integer(new.dtype):
        # Floats that are fed and then cast are integer inputs in all but type.
        limits = _limits(new.dtype, _LARGEST_FED if is_fed and not is_integer(old.dtype) else math.inf)
        held = _clip(_rounded(x), _between(limits.low), _between(limits.high))
        return Range(held.low, held.high, whole=True, rounded=x.rounded)
    if new.dtype == np.float64:
        return x
    if new.dtype == np.float16 and x.magnitude > 65504:
        return Range(-math.inf if x.low < 0 else 0, math.inf if x.high > 0 else 0, infinite=True, nan=x.nan)
    return _overflowed(replace(x, rounded=False))


def _overflowed(x: Range) -> Range:
    """Two masks of the lowest float add up to minus infinity."""
    low, high = -math.inf if x.low < -FLOAT_MAX else x.low, math.inf if x.high > FLOAT_MAX else x.high
    is_infinite = (x.infinite or (low, high) != (x.low, x.high)) and (math.isinf(low) or math.isinf(high))
    return replace(x, low=low, high=high, infinite=is_infinite)


def _unbounded(operands: Sequence[Range]) -> Range:
    return Range(infinite=any(x.infinite for x in operands), nan=not all(x.is_finite for x in operands))


def _spanning(ends: Iterable[float], *operands: Range) -> Range:
    """What lies between the results at the operands' ends. Of those, 0 times no bound counts as 0."""
    numbers = [0.0 if math.isnan(end) else end for end in ends]
    flags = _unbounded(operands)
    return Range(min(numbers), max(numbers), flags.infinite, flags.nan, all(x.whole for x in operands))


def _either(operands: Sequence[Range]) -> Range:
    found = _spanning((end for x in operands for end in (x.low, x.high)), *operands)
    return replace(found, nan=any(x.nan for x in operands))


def _same(x: Range) -> Range:
    return x


def _negated(x: Range) -> Range:
    return replace(x, low=-x.high, high=-x.low)


def _absolute(x: Range) -> Range:
    return replace(x, low=max(x.low, -x.high, 0), high=x.magnitude)


def _add(x: Range, y: Range) -> Range:
    low, high = x.low + y.low, x.high + y.high
    return _spanning([-math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high], x, y)


def _multiply(x: Range, y: Range) -> Range:
    return _spanning((a * b for a in (x.low, x.high) for b in (y.low, y.high)), x, y)


def _square(x: Range) -> Range:
    return _multiply(_absolute(x), _absolute(x))


def _sum(x: Range, terms: float) -> Range:
    return _multiply(x, Range(0, terms, whole=True))


def _reciprocal(x: Range) -> Range:
    if x.has_zero:
        return Range(0 if x.low == 0 else -math.inf, infinite=True, nan=x.nan)
    return Range(1 / x.high, 1 / x.low, nan=x.nan)


def _larger(x: Range, y: Range) -> Range:
    return replace(_either([x, y]), low=max(x.low, y.low))


def _smaller(x: Range, y: Range) -> Range:
    return replace(_either([x, y]), high=min(x.high, y.high))


def _clip(x: Range, low: Range, high: Range) -> Range:
    held = _smaller(_larger(x, low), high)
    return replace(held, infinite=x.infinite)


def _rounded(x: Range) -> Range:
    return replace(x, low=float(np.floor(x.low)), high=float(np.ceil(x.high)), whole=True)


def _rising(function: Callable[[float], float], start: float = -math.inf) -> Callable[[Range], Range]:
    """For a function that never falls, and has no value below `start`."""

    def result(x: Range) -> Range:
        with np.errstate(all="ignore"):
            low, high = (float(function(max(end, start))) for end in (x.low, x.high))
        is_infinite = x.infinite or (low == -math.inf and x.low <= start > -math.inf)
        return Range(low, high, is_infinite, x.nan or x.low < start)

    return result


def _exponential(x: Range) -> Range:
    return replace(_rising(np.exp)(x), infinite=x.high > math.log(FLOAT_MAX))


def _power(x: Range, y: Range) -> Range:
    if y.low != y.high or y.infinite:
        return ANYTHING
    if y.whole and y.low % 2:
        size = _power(_absolute(x), replace(y, whole=False))
        return replace(_either([size, _negated(size)] if x.low < 0 else [size]), whole=x.whole and y.low > 0)
    base = _absolute(x) if y.whole else x
    size = _rising(lambda value: np.power(value, abs(y.low)), 0)(base)
    return _reciprocal(size) if y.low < 0 else replace(size, whole=x.whole and y.whole)


def _within(low: float, high: float) -> Callable[..., Range]:
    return lambda x: Range(low, high, nan=not x.is_finite)


CHOOSING = MOVING | PICKING | {"Abs", "Clip", "Concat", "Max", "Min", "Neg", "Pad", "Relu", "Trilu", "Where"}
"""Ops that round nothing: each element of the result is one of an operand's, its negative, or 0."""

_FIRST_ONLY = MOVING | PICKING | {"Cast", "CastLike", "CumProd", "CumSum", "Resize", "Trilu", "Upsample"}

_RESULTS: Mapping[str, Callable[..., Range]] = {
    **dict.fromkeys(MOVING | PICKING, _same),
    **dict.fromkeys(("Concat", "OneHot", "Where"), lambda *operands: _either(operands)),
    **dict.fromkeys(AVERAGING | {"Trilu"}, lambda x: replace(_either([x, _ZERO]), whole=False, nan=not x.is_finite)),
    **dict.fromkeys(("Ceil", "Floor", "Round"), _rounded),
    **dict.fromkeys(("HardSigmoid", "Hardmax", "Sigmoid", "Softmax"), _within(0, 1)),
    **dict.fromkeys(("Cos", "Erf", "Sign", "Sin", "Softsign", "Tanh"), _within(-1, 1)),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization"), _within(-math.inf, math.inf)),
    **dict.fromkeys(("Add", "Sum"), lambda *operands: reduce(_add, operands)),
    **dict.fromkeys(("Acos", "Acosh", "Asin", "Atanh", "Cosh", "ReduceLogSum", "Sinh"), lambda _: ANYTHING),
    **dict.fromkeys(("CumProd", "Einsum", "ReduceProd"), lambda *operands: _unbounded(operands)),
    "Abs": _absolute,
    "Div": lambda x, y: _multiply(x, _reciprocal(y)),
    "Exp": _exponential,
    "Log": _rising(np.log, 0),
    "Max": lambda *operands: reduce(_larger, operands),
    "Min": lambda *operands: reduce(_smaller, operands),
    "Mod": lambda x, y: Range(0 if min(x.low, y.low) >= 0 else -y.magnitude, y.magnitude),
    "Mul": _multiply,
    "Neg": _negated,
    "Pow": _power,
    "Reciprocal": _reciprocal,
    "ReduceL2": lambda x: replace(_absolute(x), low=0, high=math.inf, whole=False),
    "Relu": lambda x: _larger(x, _ZERO),
    "Softplus": _rising(lambda value: np.logaddexp(value, 0)),
    "Sqrt": _rising(np.sqrt, 0),
    "Sub": lambda x, y: _add(x, _negated(y)),
}
