"""Saying why a layer in low precision is at fault."""

from dataclasses import replace

import numpy as np

from inspector.comparison.diagnose.clues import explain
from inspector.comparison.execute.runner import Value
from inspector.comparison.findings import Clue, Layer
from inspector.comparison.numerics.metrics import STAND_IN
from inspector.comparison.precision.advice import Usage
from inspector.comparison.precision.segments import RoundedSegment, RoundingJudge, rounded
from inspector.comparison.segments import Link
from inspector.graph import Graph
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
        if clue := _out_of_range(judge, link.a, want, got):
            return (clue,)
        want = rounded(judge.target(link.a, want), segment.rounded.get(link, ()))
    weights = {w.exact.name: w.rounded for w in segment.weights if not w.fault}
    a = replace(a, tensors={**a.tensors, **weights}, basis=None)
    plain, low = segment.plain, _lowest(segment, link)
    if plain and low is not None and len(plain.a) > len(plain.b) and plain.a[-1].op == "Relu":
        if low < 0:
            text = f"B has no Relu here, so its range must start at 0, and starts at {low:.3g}. See its zero point."
            return (Clue("missing op", text, a="Relu"),)
        plain = replace(plain, a=plain.a[:-1])
    return explain(a, b if plain else None, plain or segment, layer, want, got)


def _lowest(segment: RoundedSegment, link: Link) -> float | None:
    """Where the result's quantization range starts."""
    ranges = (r.quantizer.bounds(np.zeros(())) for r in segment.rounded.get(link, ()) if r.quantizer.is_per_tensor)
    return max((float(low) for low, _ in ranges), default=None)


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
