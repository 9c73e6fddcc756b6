"""Telling a tie that two groups of ops decide differently by their definition from one that rounding decides."""

from collections.abc import Mapping

import numpy as np

from inspector.comparison.execute.probing import landmarks
from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.comparison.numerics.tolerances import Judge, float_types
from inspector.graph.traversal import ancestors

EXACT_TIE = "The two sides decide an exact tie differently."

_SHORT_BITS = 12
"""Half of float32's digits. Arithmetic from such numbers to such a number has not rounded."""


def differ_by_definition(judge: Judge, runner_b: Runner, nodes_b: Group, differing: np.ndarray) -> bool:
    """Whether no rounding can have decided one of the `differing` elements. The judge has side a's ops and feeds."""
    a, b, nodes_a = judge.runner, runner_b, judge.nodes
    traits = [node.traits for node in (*nodes_a, *nodes_b)]
    if any(t.quantized or t.heavy or t.detecting for t in traits) or any(n.captures for n in (*nodes_a, *nodes_b)):
        return False
    if not judge.other_types <= float_types(a.graph, nodes_a) | {np.dtype(np.float32)}:
        return False
    if a.runtime is b.runtime and len(nodes_a) == len(nodes_b) == 1:
        return nodes_a[0].op != nodes_b[0].op or nodes_a[0].traits.ranking
    if any(t.ranking or t.approximated for t in traits) or not any(node.traits.stepwise for node in nodes_a):
        return False
    # A constant such as 1/3 is itself rounded, unless side a has it too.
    ours, theirs = (np.array(landmarks(*side), np.float32) for side in ((a.graph, nodes_a), (b.graph, nodes_b)))
    if not np.all(_is_short(theirs) | np.isin(theirs, ours)):
        return False
    return bool(np.any(differing & _is_exact(a, nodes_a, judge.feeds, differing.shape)))


def _is_exact(runner: Runner, nodes: Group, feeds: Mapping[str, Value], shape: tuple[int, ...]) -> np.ndarray:
    """The elements of the result for which no op has rounded before a jump."""
    before = ancestors(nodes, [name for node in nodes if node.traits.stepwise for name in node.reads])
    rounding = [node for node in before if not (node.traits.stepwise or node.traits.copies)]
    values = {**feeds, **runner.run(nodes, feeds, [name for node in before for name in node.writes])}
    is_in_place = all(node.traits.stepwise or (node.traits.pointwise and not node.traits.copies) for node in nodes)
    exact = np.ones(shape, bool)
    for name in (name for node in rounding for name in (*node.reads, *node.writes)):
        tensor = runner.graph.tensors[name]
        if not isinstance(x := tensor.read() if tensor.is_constant else values[name], np.ndarray):
            return ~np.ones(shape, bool)
        if x.dtype.kind == "f":
            exact &= _is_short(x) if is_in_place and x.shape == shape else _is_short(x).all()
    return exact


def _is_short(values: np.ndarray) -> np.ndarray:
    digits = np.ldexp(np.frexp(np.asarray(values, np.float64))[0], _SHORT_BITS)
    return digits == np.trunc(digits)
