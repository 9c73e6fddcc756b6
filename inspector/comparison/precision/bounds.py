"""Relus and Clips, and the quantization ranges that stand for them."""

import numpy as np

from inspector.comparison.findings import Clue
from inspector.comparison.numerics.metrics import STAND_IN
from inspector.comparison.precision.segments import RoundedSegment
from inspector.graph import Graph, Node
from inspector.graph.quantization import Quantizer

BOUNDING = ("Relu", "Clip")

_RELU6 = 6.0


def is_absorbed(graph: Graph, node: Node, segment: RoundedSegment) -> bool:
    """Whether the range of each quantized result does the work of this Relu or Clip, to within a step."""
    if node.traits.family not in BOUNDING:
        return False
    ends = _bounds(graph, node)

    def is_within(quantizer: Quantizer) -> bool:
        (low, high), step = quantizer.bounds(zero := np.zeros(())), quantizer.step(zero)
        return bool(ends[0] - step <= low and high <= ends[1] + step)

    chains = segment.rounded.values()
    return all(any(r.quantizer.is_per_tensor and is_within(r.quantizer) for r in chain) for chain in chains)


def ceiling_of(a: Graph, b: Graph, segment: RoundedSegment) -> tuple[float, Clue] | None:
    """See `RoundedSegment.ceiling`. `b` is the dequantized model.

    Quantizers drop a Relu6 for a range, and no calibration ends at exactly 6 by chance.
    """
    plain = segment.plain
    if not (segment.is_scaled and plain and plain.a and (relu := plain.a[-1]).op == "Relu"):
        return None
    readers = a.readers[relu.writes[0]]
    if readers and all(node.traits.family in ("Clip", "Min") for node in readers):
        return None
    if plain.b and (clip := plain.b[-1]).op == "Clip" and 0 < (high := _bounds(b, clip)[1]) < STAND_IN:
        return high, Clue("op", f"The op is Relu in A, and in B a Clip that ends at {high:g}.", a=relu.op, b=clip.op)
    for quantizer in (r.quantizer for chain in segment.rounded.values() for r in chain):
        is_fixed = quantizer.is_scaled and quantizer.is_per_tensor and not quantizer.is_dynamic
        if is_fixed and np.isclose(quantizer.bounds(np.zeros(()))[1], _RELU6, rtol=1e-6, atol=0):
            text = "The op is Relu in A, and B's range ends at exactly 6, as when it stands for a Relu6."
            return _RELU6, Clue("op", text, a=relu.op, b="Relu6")
    return None


def _bounds(graph: Graph, node: Node) -> list[float]:
    """Of a Relu or a Clip."""
    ends = [0.0 if node.op == "Relu" else node.attrs.get("min", -np.inf), node.attrs.get("max", np.inf)]
    for index, name in enumerate(node.inputs[1:]):
        if name and graph.tensors[name].is_constant:
            ends[index] = graph.tensors[name].read().item()
    return ends
