"""How the ops of a segment differ between its two sides, with no run."""

import math
from collections.abc import Iterator
from dataclasses import replace

from inspector.base.errors import InspectorError
from inspector.comparison.diagnose.edits import Differ
from inspector.comparison.diagnose.parameters import op_clue
from inspector.comparison.execute.runner import Group, reads_of
from inspector.comparison.findings import Clue
from inspector.comparison.segments import Segment
from inspector.graph import FORMATS, Graph, Node

_FOLDED = ("Mul", "Div", "Sub", "Pad")
"""Families that tools fold into a convolution or a product, beside the linear ops."""

_SMALL = 1024
"""Bytes of a constant that is cheap to read."""


def static_differences(a: Graph, b: Graph, segment: Segment, *, weights: bool = False) -> tuple[Clue, ...]:
    """The differences in op types, attributes, small constants, opset meaning, wiring, subgraphs and functions.

    Equal ops give none, and neither do ops that are usually folded into others. Large constants are compared by type
    and shape, and with `weights` by their values too. Between formats, only activations are compared.
    """
    if a is b:
        return ()
    nodes_a, nodes_b, wiring = segment.a, segment.b, list(wiring_clues(a, segment))
    if a.format != b.format:
        activations = [[node for node in nodes if node.traits.activation] for nodes in (nodes_a, nodes_b)]
        if (translated := in_one_format(a, tuple(activations[0]), b, tuple(activations[1]))) is None:
            return ()
        a, nodes_a, b, nodes_b = translated
    twins, lost, spare = twins_in(nodes_a, nodes_b)
    # Folding changes the weights of the op that is kept.
    is_folded = any(node.traits.heavy for node, _ in twins) and bool(lost or spare)
    lost, spare = (
        [n for n in nodes if not (is_folded and (n.traits.linear or n.traits.family in _FOLDED))]
        for nodes in (lost, spare)
    )
    lost, spare = ([node for node in nodes if not node.traits.rearranges] for nodes in (lost, spare))
    clues = [*wiring, *unpaired_clues(lost, spare)]
    differ, partners = Differ(a, b, math.inf if weights else _SMALL), {link.b: link.a for link in segment.feeds}
    for node, twin in twins:
        if not (is_folded and node.traits.heavy):
            clues += differ.of_ops(node, twin, partners)
    return tuple(dict.fromkeys(clues))


def unpaired_clues(lost: list[Node], spare: list[Node]) -> Iterator[Clue]:
    """For the ops that only side a has, and those that only side b has."""
    first, second = (" + ".join(node.op for node in nodes) for nodes in (lost, spare))
    if len(lost) == len(spare) == 1:
        yield op_clue(lost[0], spare[0])
    elif lost and spare:
        yield Clue("op", f"The ops are {first} in A and {second} in B.", a=first, b=second)
    elif lost:
        yield Clue("missing op", f"B lacks the op {first}.", a=first)
    elif spare:
        yield Clue("extra op", f"B has an extra op: {second}.", b=second)


def wiring_clues(a: Graph, segment: Segment) -> Iterator[Clue]:
    """Where both sides end in the same kind of op, which of side a's tensors each one's operands are."""
    yield from _rewired_within(a, segment)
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
            yield _other_operand(mine, other)
    elif not node.traits.commutative:
        yield Clue("wiring", "B reads the same operands in another order.", a=ours, b=theirs)


def _rewired_within(a: Graph, segment: Segment) -> Iterator[Clue]:
    """Where both sides have the same several ops, those that are fed another tensor in side b."""
    if segment.step is not None or len(segment.a) < 2 or [n.op for n in segment.a] != [n.op for n in segment.b]:
        return
    partners, fed = {link.b: link.a for link in segment.feeds}, reads_of(a, segment.a)
    for node, twin in zip(segment.a, segment.b, strict=True):
        ours, theirs = [x for x in node.inputs if x in fed], [partners[y] for y in twin.inputs if y in partners]
        if len(ours) == len(theirs) and sorted(ours) != sorted(theirs):
            yield _other_operand(*next(pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]))


def _other_operand(mine: str, other: str) -> Clue:
    return Clue("wiring", f"B is wired to another tensor: it reads {other!r} where A reads {mine!r}.", a=mine, b=other)


def twins_in(nodes_a: Group, nodes_b: Group) -> tuple[list[tuple[Node, Node]], list[Node], list[Node]]:
    """The ops that pair by type, those that only side a has, and those that only side b has."""
    twins, lost, spare = [], [], _working(nodes_b, nodes_a)
    for node in _working(nodes_a, nodes_b):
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


def in_one_format(a: Graph, nodes_a: Group, b: Graph, nodes_b: Group) -> tuple[Graph, Group, Graph, Group] | None:
    """Both sides' ops in one format, so that their settings can be compared. None if they cannot be converted."""
    common = min(a.format, b.format, key=list(FORMATS).index)
    try:
        return (*_converted(a, nodes_a, common), *_converted(b, nodes_b, common))
    except InspectorError:
        return None


def _converted(graph: Graph, nodes: Group, target: str) -> tuple[Graph, Group]:
    if graph.format == target or not nodes:
        return graph, nodes
    from inspector.conversion import convert

    part = graph.part(nodes, nodes[-1].writes)
    conversion = convert(replace(part, given=frozenset(part.inputs)), target)
    conversion.check_complete()
    return conversion.result, conversion.result.nodes
