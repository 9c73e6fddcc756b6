"""Saying why a culprit's results differ: from its ops, attributes and weights, and from the pattern of the error."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from inspector.base.errors import InspectorError
from inspector.comparison.diagnose.folded_weights import fused_weight_clues
from inspector.comparison.diagnose.parameters import attribute_clues, op_clue, weight_clues
from inspector.comparison.diagnose.patterns import pattern
from inspector.comparison.execute.runner import Group, Value
from inspector.comparison.findings import Clue, ClueKind, Layer, Verdict
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.comparison.numerics.tolerances import float_types
from inspector.comparison.segments import Segment
from inspector.graph import FORMATS, Graph, Node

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
    causes = list(_wiring(a, segment)) or list(_structure(a, segment.a, b, segment.b, segment.step is not None))
    # Tools say one padding in several ways, so a difference there counts only if nothing else explains the error.
    if any(clue.kind not in ("attribute", "shape", "border", "shift", "stopped") for clue in (*causes, *seen)):
        causes = [clue for clue in causes if clue.kind != "attribute" or clue.name not in _PADDING]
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


def _wiring(a: Graph, segment: Segment) -> Iterator[Clue]:
    """Where both sides end in the same kind of op, which of side a's tensors each one's operands are."""
    if segment.step is not None or not segment.a or len(segment.b) != 1:
        return
    node, (twin,) = segment.a[-1], segment.b
    partners = {link.b: link.a for link in segment.feeds}
    ours = [name for name in node.inputs if name and not a.tensors[name].is_constant]
    theirs = [partners[name] for name in twin.inputs if name in partners]
    is_merge = len(ours) > 1 and node.traits.family == twin.traits.family
    if ours == theirs or len(ours) != len(theirs) or not (is_merge or len(segment.a) == 1):
        return
    if sorted(ours) != sorted(theirs):
        mine, other = next(pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1])
        producer = a.producers.get(mine)
        if producer not in segment.a or theirs.count(other) > 1:
            yield Clue("wiring", f"B is wired to another tensor: it reads {other!r} where A reads {mine!r}.")
    elif not node.traits.commutative:
        yield Clue("wiring", "B reads the same operands in another order.")


def _structure(a: Graph, nodes_a: Group, b: Graph, nodes_b: Group, is_conversion: bool) -> Iterator[Clue]:
    same_format = a.format == b.format
    if not same_format:
        common = min(a.format, b.format, key=list(FORMATS).index)
        try:
            (a, nodes_a), (b, nodes_b) = _converted(a, nodes_a, common), _converted(b, nodes_b, common)
        except InspectorError:
            return
    ours, theirs = _working(nodes_a, nodes_b), _working(nodes_b, nodes_a)
    twins, lost, spare = _twins(ours, theirs)
    # What one side lacks may be folded into an op that both have, or be said there with several ops.
    is_folded = bool(twins and (lost or spare))
    is_whole_branch = not is_conversion and not (lost and spare) and any(node.traits.heavy for node in lost + spare)
    if len(lost) == len(spare) == 1 and (same_format or not twins) and lost[0].traits.family != "Reshape":
        yield op_clue(lost[0], spare[0])
    elif lost and (not theirs or is_whole_branch) and (nodes_b or not is_conversion):
        yield Clue("missing op", f"B lacks the op {' + '.join(node.op for node in lost)}.")
    elif spare and (not ours or is_whole_branch):
        yield Clue("extra op", f"B has an extra op: {' + '.join(node.op for node in spare)}.")
    for node, twin in twins if len(twins) <= _MOST else ():
        if node.op == twin.op:
            clues = attribute_clues(a, node, b, twin)
            yield from (clue for clue in clues if same_format or clue.name not in ("transA", "transB"))
        if node.traits.heavy and (
            is_folded or node.op != twin.op or (node.traits.family == "Gemm" and not same_format)
        ):
            yield from fused_weight_clues(a, [node, *lost], b, [twin, *spare])
        elif node.op == twin.op and (not is_folded or same_format):
            yield from weight_clues(a, node, b, twin)


def _twins(ours: list[Node], theirs: list[Node]) -> tuple[list[tuple[Node, Node]], list[Node], list[Node]]:
    """The ops that pair by kind, those that only side a has, and those that only side b has."""
    twins, lost, spare = [], [], list(theirs)
    for node in ours:
        if twin := next((n for n in spare if n.op == node.op or (n.traits.heavy and node.traits.heavy)), None):
            twins.append((node, twin))
            spare.remove(twin)
        else:
            lost.append(node)
    return twins, lost, spare


def _working(nodes: Group, others: Group) -> list[Node]:
    """Ops that only rearrange are left out, unless they are all there is."""
    if any(not node.traits.rearranges for node in (*nodes, *others)):
        return [node for node in nodes if not node.traits.rearranges]
    return [node for node in nodes if not node.traits.identity]


def _converted(graph: Graph, nodes: Group, target: str) -> tuple[Graph, Group]:
    """The ops in another format, so that their settings can be compared with those of a model in that format."""
    if graph.format == target or not nodes:
        return graph, nodes
    from inspector.conversion import convert

    part = graph.part(nodes, nodes[-1].writes)
    conversion = convert(replace(part, given=frozenset(part.inputs)), target)
    conversion.check_complete()
    return conversion.result, conversion.result.nodes
