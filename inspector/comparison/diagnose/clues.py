"""Saying why a culprit's results differ: from its ops, attributes and weights, and from the pattern of the error."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from inspector.comparison.diagnose.edits import Differ
from inspector.comparison.diagnose.folded_weights import fused_weight_clues
from inspector.comparison.diagnose.parameters import attribute_clues, weight_clues
from inspector.comparison.diagnose.patterns import pattern
from inspector.comparison.diagnose.static import in_one_format, twins_in, unpaired_clues, wiring_clues
from inspector.comparison.execute.runner import Group, Value
from inspector.comparison.findings import Clue, ClueKind, Layer, Verdict
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.comparison.numerics.tolerances import float_types
from inspector.comparison.segments import Segment
from inspector.graph import Graph

_KINDS: dict[Verdict, ClueKind] = {Verdict.SHAPE: "shape", Verdict.NAN: "NaN", Verdict.STOPPED: "stopped"}
_PADDING = ("pads", "auto_pad", "ceil_mode")
_MOST = 6
_NOTHING_FITS = "No attribute or weight was found to differ, and the error follows no known pattern."


def explain(a: Graph, b: Graph | None, segment: Segment, layer: Layer, want: Value, got: Value) -> tuple[Clue, ...]:
    """`b` is None where side b is only dumped tensors."""
    seen = [Clue(_KINDS.get(layer.verdict, "unknown"), layer.note)] if layer.note else []
    if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and not seen:
        seen += filter(None, [pattern(want, got)])
    if b is None:
        return tuple(seen) or (Clue("unknown", "The error follows no known pattern."),)
    if (clue := _precision(a, b, segment)) and layer.isolated and layer.isolated.snr_db > 10:
        return (clue,)
    causes = list(wiring_clues(a, segment)) or list(_structure(a, b, segment))
    # Tools say one padding in several ways, so a difference there counts only if nothing else explains the error.
    if any(clue.kind not in ("attribute", "shape", "border", "shift", "stopped") for clue in (*causes, *seen)):
        causes = [clue for clue in causes if clue.node or clue.name not in _PADDING]
    # Weights and results may be off in the same way, which is then said once.
    causes = [replace(c, text=f"The weights {c.name} differ.") if c.pattern in seen else c for c in causes]
    return (*list(dict.fromkeys(causes))[:_MOST], *seen) or (Clue("unknown", _NOTHING_FITS),)


def _precision(a: Graph, b: Graph, segment: Segment) -> Clue | None:
    in_a = _is_quantized(a, segment.a, {link.a for link in segment.feeds})
    in_b = _is_quantized(b, segment.b, {link.b for link in segment.feeds})
    if segment.step is None and in_a != in_b:
        side = "B" if in_b else "A"
        return Clue("quantization", f"Only {side} is quantized here, which rounds its values or its weights.")
    ours, theirs = (tolerance_of(*float_types(*side)) for side in ((a, segment.a), (b, segment.b)))
    return Clue("quantization", "B computes this in a type with fewer digits.") if theirs > ours > 0 else None


def _is_quantized(graph: Graph, nodes: Group, fed: set[str]) -> bool:
    """Whether the ops round, or those that give them their own operands, such as weights."""
    sources = (graph.producers.get(name) for node in nodes for name in node.reads if name not in fed)
    return any(node.traits.quantized for node in (*nodes, *filter(None, sources)))


def _structure(a: Graph, b: Graph, segment: Segment) -> Iterator[Clue]:
    nodes_a, nodes_b, same_format, is_conversion = segment.a, segment.b, a.format == b.format, segment.step is not None
    if not same_format:
        if (converted := in_one_format(a, nodes_a, b, nodes_b)) is None:
            return
        a, nodes_a, b, nodes_b = converted
    twins, lost, spare = twins_in(nodes_a, nodes_b)
    # What one side lacks may be folded into an op that both have, or be decomposed there into several ops.
    is_folded = bool(twins and (lost or spare))
    is_whole_branch = not is_conversion and any(node.traits.heavy for node in lost + spare)
    if lost and spare:
        is_known = len(lost) == len(spare) == 1 and (same_format or not twins) and lost[0].traits.family != "Reshape"
    else:
        is_known = (not twins or is_whole_branch) and bool(nodes_b or not is_conversion)
    yield from unpaired_clues(lost, spare) if is_known else ()
    partners = {link.b: link.a for link in segment.feeds}
    for node, twin in twins if len(twins) <= _MOST else ():
        if node.op == twin.op and same_format and not (is_folded and node.traits.heavy):
            yield from Differ(a, b).of_ops(node, twin, partners)
            continue
        if node.op == twin.op:
            clues = attribute_clues(a, node, b, twin)
            yield from (clue for clue in clues if same_format or clue.name not in ("transA", "transB"))
        if node.traits.heavy and (is_folded or node.op != twin.op or node.traits.family == "Gemm"):
            yield from fused_weight_clues(a, [node, *lost], b, [twin, *spare])
        elif node.op == twin.op and not is_folded:
            yield from weight_clues(a, node, b, twin)
