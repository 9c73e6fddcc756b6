"""Saying why a layer in low precision is at fault."""

from dataclasses import replace

import numpy as np

from inspector.comparison.diagnose.clues import explain
from inspector.comparison.execute.runner import Value
from inspector.comparison.findings import Clue, Layer
from inspector.comparison.numerics.metrics import STAND_IN
from inspector.comparison.precision.advice import Usage
from inspector.comparison.precision.bounds import BOUNDING, is_absorbed
from inspector.comparison.precision.segments import RoundedSegment, RoundingJudge, rounded
from inspector.comparison.segments import Link
from inspector.graph import Graph, Node
from inspector.graph.quantization import Quantizer, finfo, is_half
from inspector.runtimes.headroom import MASK, magnitude

_CLIPPED, _USED = 0.05, 1 / 32
"""A range does not fit its values if it clips this fraction of them, or if they use only this much of it."""


def rounding_clues(
    judge: RoundingJudge, b: Graph, link: Link, layer: Layer, want: Value, got: Value
) -> tuple[Clue, ...]:
    """`b` is the dequantized model, if the segment has a `plain` form."""
    segment, a = judge.segment, judge.runner.graph
    if segment.faults:
        return segment.faults
    if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and want.shape == got.shape:
        if segment.ceiling and judge.passes_ceiling(want):
            return (segment.ceiling[1],)
        if clue := _out_of_range(judge, link.a, want, got):
            return (clue,)
        want = rounded(judge.target(link.a, want), segment.rounded.get(link, ()))
    weights = {w.exact.name: w.rounded for w in segment.weights if not w.fault}
    a = replace(a, tensors={**a.tensors, **weights}, basis=None)
    plain = segment.plain
    if plain and plain.a and (last := plain.a[-1]).traits.activation and len(plain.a) > len(plain.b):
        if is_absorbed(a, last, segment):
            plain = replace(plain, a=plain.a[:-1])
        elif all(node.traits.linear or node.traits.heavy for node in plain.b):
            return (_lacking(last, segment, link),)
    return explain(a, b if plain else None, plain or segment, layer, want, got)


def _lacking(node: Node, segment: RoundedSegment, link: Link) -> Clue:
    for rounding in segment.rounded.get(link, ()):
        if rounding.quantizer.is_per_tensor and node.traits.family in BOUNDING:
            low, high = rounding.quantizer.bounds(np.zeros(()))
            text = f"B has no {node.op} here, and its range, {low:.3g} to {high:.3g}, does not stand for one."
            return Clue("missing op", f"{text} See its scale and zero point.", a=node.op)
    return Clue("missing op", f"B lacks the op {node.op}.", a=node.op)


def _out_of_range(judge: RoundingJudge, name: str, want: np.ndarray, got: np.ndarray) -> Clue | None:
    halves = [dtype for dtype in judge.other_types if is_half(dtype)]
    if not halves or want.dtype.kind != "f":
        return None
    graph, masked, info = judge.runner.graph, judge.segment.masked, finfo(halves[0])
    limit, least, got = float(info.max), float(info.smallest_normal), got.astype(np.float32)
    reads = dict.fromkeys(read for node in judge.nodes for read in node.reads)
    operands = {
        read: graph.tensors[read].read() if graph.tensors[read].is_constant else judge.feeds.get(read) for read in reads
    }
    floats = {read: x for read, x in operands.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}
    for tensor, values in {name: want, **floats}.items():
        is_counted = (np.abs(values) < STAND_IN) & ((np.abs(values) < MASK) | (values > 0) | (tensor not in masked))
        if (largest := float(np.abs(values).max(initial=0, where=is_counted))) > limit:
            what = "Its result" if tensor == name else f"Its operand {tensor!r}"
            text = f"{what} reaches {magnitude(largest)} and overflows {halves[0]}, whose limit is {magnitude(limit)}."
            return Clue("overflow", text, tensor, largest, limit)
    if np.isnan(got).any() and not masked.isdisjoint(reads):
        return Clue("overflow", f"A mask's constant overflows {halves[0]}, and makes NaN. Clamp it.")
    is_lost = judge.underflows(want, got) & (want != 0)
    if is_lost.any() and (name in judge.segment.divisors or np.abs(want).max() < least):
        value = float(np.abs(want[is_lost]).max())
        text = f"Results such as {value:.3g} underflow {halves[0]}, whose least normal number is {least:.3g}."
        return Clue("underflow", text, name, value, least)
    return None


def misfit(name: str, quantizer: Quantizer, usage: Usage, is_masked: bool) -> Clue | None:
    """How a quantization range is wrong for the values that it met."""
    if not quantizer.is_per_tensor or "int" not in quantizer.dtype.name:
        return None
    low, high = (float(end) for end in quantizer.bounds(np.zeros(())))
    text = f"B quantizes {name!r} from {low:.3g} to {high:.3g}, and it runs from {usage.low:.3g} to {usage.high:.3g}"
    if usage.clipped > _CLIPPED:
        return Clue("quantization", f"{text}: {usage.clipped:.0%} are clipped. Its scale or zero point is wrong.", name)
    if usage.high - usage.low < _USED * (high - low):
        cause = "A mask has set its scale. Leave it in float32." if is_masked else "Its scale is too large."
        return Clue("quantization", f"{text}. {cause}", name)
    return None
