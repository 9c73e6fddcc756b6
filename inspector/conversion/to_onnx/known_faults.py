"""Patterns of ops that a runtime is known to get wrong together, each with the repair that avoids it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inspector.formats.onnx import attributes
from inspector.graph import Graph, Node

_FOLDABLE = ("BatchNormalization", "Cast", "DequantizeLinear", "Neg", "QuantizeLinear", "Sub")


@dataclass(frozen=True)
class Repair:
    """What the step of one op does differently, because a runtime got its usual form wrong."""

    why: str
    """What failed. The step shows it."""
    avoid: frozenset[str] = frozenset()
    """Op types that the step may not emit, so that they are decomposed."""
    barriers: frozenset[str] = frozenset()
    """Op types after which the step puts an Identity, so that the runtime cannot fuse them with what follows."""
    negates: bool = False
    """Whether a barrier is two Negs instead, for a runtime that drops Identities before it fuses."""
    skip: int = 0
    """How many of the forms of an ONNX op to pass over. The first is the op as it is."""
    fences: frozenset[str] = frozenset()
    """Op types before which the step puts a LeakyRelu of slope 1, for a runtime that sees through Identities and Negs.

    Max(x, x) is no such barrier: Rockchip's optimizer never ends on one of the shape 1×C×1.
    """

    def then(self, later: "Repair") -> "Repair":
        """Both repairs in one step."""
        why = self.why if later.why in self.why else f"{self.why} {later.why}"
        avoid, barriers = self.avoid | later.avoid, self.barriers | later.barriers
        negates, fences = self.negates or later.negates, self.fences | later.fences
        return Repair(why, avoid, barriers, negates, self.skip + later.skip, fences)


class KnownFault(NamedTuple):
    op: str
    matches: Callable[[Graph, Node], bool]
    """Whether a node of that type, in the converted model, is part of the pattern."""
    repair: Repair
    """For the step that emitted the node."""


def _readers(graph: Graph, node: Node, op: str) -> list[Node]:
    return [reader for reader in graph.readers[node.outputs[0]] if reader.op == op]


def _gates_another_tensor(graph: Graph, node: Node) -> bool:
    is_of_hard_swish = np.isclose(attributes(graph, node)["alpha"], 1 / 6, atol=1e-3)
    return bool(is_of_hard_swish) and any(node.inputs[0] not in mul.inputs for mul in _readers(graph, node, "Mul"))


def _is_halved_first(graph: Graph, node: Node) -> bool:
    products = (mul for add in _readers(graph, node, "Add") for mul in _readers(graph, add, "Mul"))
    return any(graph.tensors[name].is_constant for mul in products for name in mul.inputs)


def _is_quantized_bias(graph: Graph, node: Node) -> bool:
    gemms = (gemm for gemm in _readers(graph, node, "Gemm") if gemm.inputs[2:] == node.outputs)
    return any(_readers(graph, gemm, "QuantizeLinear") for gemm in gemms)


def _may_be_tall(graph: Graph, node: Node) -> bool:
    """Whether it takes the upper triangle of a matrix that could have more rows than columns."""
    rows, columns = (graph.tensors[node.inputs[0]].shape or (None, None))[-2:]
    is_wide = rows <= columns if isinstance(rows, int) and isinstance(columns, int) else rows and rows == columns
    return bool(attributes(graph, node)["upper"]) and not is_wide


def _is_grouped(graph: Graph, node: Node) -> bool:
    """Rockchip turns an average over the whole picture into a depthwise convolution."""
    if node.op == "AveragePool":
        return set((graph.tensors[node.outputs[0]].shape or ())[2:]) <= {1}
    return node.op in ("GlobalAveragePool", "ReduceMean") or node.attrs.get("group", 1) > 1


def _folded_through(graph: Graph, node: Node) -> tuple[str, ...]:
    """The operands whose convolution an optimizer could fold this op into, or move it past."""
    computed = tuple(name for name in node.reads if not graph.tensors[name].is_constant)
    if node.op in ("Add", "Sum") or (node.op in ("Mul", "Div") and len(computed) == 1):
        return computed
    return node.inputs[:1] if node.op in _FOLDABLE or node.traits.rearranges else ()


def _reorders_groups(graph: Graph, node: Node) -> bool:
    """Whether the op could give a new order to the channels of a grouped convolution."""
    x, y = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
    if x.dtype not in (np.float32, np.float16) or (node.op == "Reshape" and not _readers(graph, node, "Transpose")):
        return False
    waiting, seen = [x.name], set()
    while waiting:
        if (earlier := graph.producers.get(waiting.pop())) is None or earlier in seen:
            continue
        seen.add(earlier)
        if not _is_grouped(graph, earlier):
            waiting += _folded_through(graph, earlier)
        elif node.op != "Reshape" or (y.shape or ())[:2] != (graph.tensors[earlier.outputs[0]].shape or ())[:2]:
            return True
    return False


HARD_SIGMOID_GATE = KnownFault(
    "HardSigmoid",
    _gates_another_tensor,
    Repair(
        "OpenCV is known to take HardSigmoid(g) * x for HardSwish(g), so an Identity keeps the two ops apart.",
        barriers=frozenset({"HardSigmoid"}),
    ),
)
ERF_GELU = KnownFault(
    "Erf",
    _is_halved_first,
    Repair(
        "OpenCV is known to crash as it fuses x * (0.5 * (erf + 1)) into a Gelu, so an Identity follows the Erf.",
        barriers=frozenset({"Erf"}),
    ),
)
QUANTIZED_GEMM_BIAS = KnownFault(
    "DequantizeLinear",
    _is_quantized_bias,
    Repair(
        "OpenCV 5 is known to reject a quantized Gemm whose bias is dequantized, so the bias is stored as floats.",
        avoid=frozenset({"DequantizeLinear"}),
    ),
)
TALL_TRIANGLE = KnownFault(
    "Trilu",
    _may_be_tall,
    Repair(
        "OpenCV 5 is known to get the upper triangle wrong where rows outnumber columns, so Trilu is decomposed.",
        avoid=frozenset({"Trilu"}),
    ),
)
REORDERED_GROUPS = tuple(
    KnownFault(
        op,
        _reorders_groups,
        Repair(
            "Rockchip is known to fold a new order of channels into the filters of a grouped convolution or an "
            "average, across their groups, so a LeakyRelu of slope 1 keeps them apart.",
            fences=frozenset({op}),
        ),
    )
    for op in ("Gather", "Reshape", "Slice", "Split")
)
