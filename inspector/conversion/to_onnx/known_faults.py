"""Patterns of ops that a runtime is known to get wrong together, each with the repair that avoids it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inspector.formats.onnx import attributes
from inspector.graph import Graph, Node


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

    def then(self, later: "Repair") -> "Repair":
        """Both repairs in one step."""
        why = self.why if later.why in self.why else f"{self.why} {later.why}"
        avoid, barriers = self.avoid | later.avoid, self.barriers | later.barriers
        return Repair(why, avoid, barriers, self.negates or later.negates, self.skip + later.skip)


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
