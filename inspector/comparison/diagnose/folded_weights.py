"""How two heavy ops differ in their weights, when one side has fused other ops into its own."""

from collections.abc import Iterator

import numpy as np

from inspector.comparison.diagnose.parameters import constants, weight_clue
from inspector.comparison.findings import Clue
from inspector.graph import Graph, Node

_KEEP_WEIGHTS = frozenset({"Eltwise", "Bias", "Pad", "Relu"})
"""The families that leave a kernel as it is when they are fused with it."""


def fused_weight_clues(a: Graph, ours: list[Node], b: Graph, theirs: list[Node]) -> Iterator[Clue]:
    """Each list has a heavy op, and then the ops that the other side may have folded into its own."""
    x, y = _kernel(a, ours[0]), _kernel(b, theirs[0])
    if x is None or y is None:
        return
    others = [node.traits.family for node in (*ours[1:], *theirs[1:])]
    rescaled = not _KEEP_WEIGHTS.issuperset(others)
    if clue := weight_clue("W", x, y, rescaled=rescaled):
        yield clue
    elif not rescaled:
        yield from filter(None, [weight_clue("of the bias", _bias(a, ours, len(x)), _bias(b, theirs, len(x)))])
    elif others == ["BatchNormalization"] and x.size == y.size:
        if len(ours) > 1:
            yield from _folded_norm(a, ours[1], x, y, in_a=True)
        else:
            yield from _folded_norm(b, theirs[1], y, x, in_a=False)


def _bias(graph: Graph, nodes: list[Node], channels: int) -> np.ndarray:
    found = [tensor for node in nodes if node.traits.family != "Pad" for _, tensor in constants(graph, node).values()]
    return sum((t.read().reshape(-1) for t in found[1:] if t.size in (1, channels)), np.zeros(channels, np.float32))


def _kernel(graph: Graph, node: Node) -> np.ndarray | None:
    """An op's main weights, with the output channels first."""
    found = [tensor for _, tensor in constants(graph, node).values() if len(tensor.shape or ()) > 1]
    return found[0].read().swapaxes(0, node.traits.filter_axis(node)) if found else None


def _folded_norm(graph: Graph, norm: Node, plain: np.ndarray, folded: np.ndarray, *, in_a: bool) -> Iterator[Clue]:
    """Folding multiplies each filter by gain / sqrt(variance + epsilon), so what went into it can be read back."""
    tensors = [graph.tensors[name] for name in norm.inputs[1::3]]  # The gain and the variance, if they are operands.
    if len(tensors) != 2 or not all(tensor.is_constant and tensor.size == len(plain) for tensor in tensors):
        return
    (gain, variance), own = (tensor.read() for tensor in tensors), norm.attrs.get("epsilon", 1e-5)
    x, y = (values.reshape(len(values), -1).astype(np.float64) for values in (plain, folded))
    with np.errstate(all="ignore"):
        factors = (x * y).sum(axis=1) / (x * x).sum(axis=1) / gain
        usable = np.isfinite(factors) & (factors != 0)
        ratios, epsilons = (factors * np.sqrt(variance + own))[usable], (factors**-2 - variance)[usable]
    if not usable.any():
        return
    ratio, epsilon = float(np.median(ratios)), float(np.median(epsilons))
    if abs(ratio - 1) > 1e-5 and np.ptp(ratios) < 1e-3 * abs(ratio - 1) + 1e-6:
        yield Clue("factor", f"B's weights W are A's times a constant factor of {ratio if in_a else 1 / ratio:.6g}.")
    elif np.median(np.abs(epsilons - epsilon)) < 0.05 * abs(epsilon - own) and abs(epsilon - own) > own / 2:
        first, second = (own, epsilon) if in_a else (epsilon, own)
        text = f"The attribute epsilon is {first:.3g} in A and {second:.3g} in B, as folded."
        yield Clue("attribute", text, "epsilon", first, second)
