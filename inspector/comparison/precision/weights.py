"""Holding a model's rounded weights to the float ones, and moving them onto the float model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inspector.comparison.execute.runner import Group
from inspector.comparison.findings import Clue
from inspector.graph import Graph, Node, Tensor
from inspector.graph.data import Computed
from inspector.graph.quantization import Dequantized, Quantizer

_STEPS = 1.01
"""Rounding to the nearest level moves a weight by half a step. Adaptive rounding may take the other neighbour."""


@dataclass(frozen=True, eq=False)
class RoundedWeight:
    op: Node
    """Side a's."""
    exact: Tensor
    held: Tensor
    """Side b's, dequantized."""
    quantizer: Quantizer
    is_transposed: bool = False
    gain: np.ndarray | None = None
    """What side b has folded into it, as an array that broadcasts to `exact`."""

    def in_b(self) -> np.ndarray:
        """The float weights as side b would hold them."""
        values = self.exact.read() if self.gain is None else self.exact.read() * self.gain
        return (values.T if self.is_transposed else values).reshape(self.held.dims)

    def _in_a(self, held: np.ndarray) -> np.ndarray:
        values = (held.T if self.is_transposed else held).reshape(self.exact.dims)
        if self.gain is not None:
            values = np.divide(values, self.gain, out=self.exact.read().copy(), where=self.gain != 0)
        return values

    @property
    def rounded(self) -> Tensor:
        """Side a's weight with side b's rounding."""
        return replace(self.exact, data=Computed(lambda: self._in_a(self.held.read())))

    @property
    def could_be_per_channel(self) -> bool:
        return self.op.traits.heavy and self.quantizer.is_per_tensor and len(self.exact.dims) > 1

    @property
    def per_channel(self) -> Tensor:
        """Side a's weight, rounded to side b's type with a scale for each output channel."""

        def compute() -> np.ndarray:
            values = self.exact.read()
            axis = self.op.traits.filter_axis(self.op) if values.ndim == 2 or self.op.traits.family != "Gemm" else -1
            others = tuple(other for other in range(values.ndim) if other != axis % values.ndim)
            extremes = values.min(others, keepdims=True), values.max(others, keepdims=True)
            is_symmetric = self.quantizer.dtype.name.startswith("int") and not np.any(self.quantizer.zero)
            return self.quantizer.fitted(*extremes, symmetric=is_symmetric).round(values)

        return replace(self.exact, data=Computed(compute))

    @cached_property
    def fault(self) -> Clue | None:
        """How side b's values differ by more than its scale explains."""
        want, got = self.in_b(), self.held.read()
        step = self.quantizer.step(want)
        with np.errstate(all="ignore"):
            errors = np.abs(got - want)
            if (errors <= _STEPS * step).all():
                return None
            want = np.clip(want, *self.quantizer.bounds(want))
            is_off = ~(np.abs(got - want) <= _STEPS * step + 1e-5 * np.abs(want))
        if not is_off.any() and self.quantizer.clipped(self.in_b()) < 0.5:
            return None
        name, x, y = self.exact.file_name, self.in_b().astype(np.float64).ravel(), got.astype(np.float64).ravel()
        spread, steps = np.std(x), float(np.mean(step))
        factor = float(np.mean((x - x.mean()) * y) / spread**2) if spread else 1.0
        shift = float(np.mean(y - factor * x)) / steps
        if np.std(y - factor * x) < steps and abs(factor - 1) * np.abs(x).max() > steps / 2:
            return Clue("factor", f"The scale of the weights {name!r} is wrong: B's are {factor:.3g} times A's.", name)
        if np.std(y - x) < steps and abs(shift) > 0.5:
            return Clue("offset", f"The zero point of the weights {name!r} is off by {-shift:.0f}.", name)
        text = f"In the weights {name!r}, {np.count_nonzero(is_off):,} of {x.size:,} values are over a step from A's."
        return Clue("weights", text, name)


def rounded_weights(a: Graph, group: Group, op: Node, b: Dequantized, twin: Node) -> Iterator[RoundedWeight]:
    """Those of an op's weights that its twin holds in a narrow type. `group` has the ops that the twin stands for."""
    ours = [a.tensors[name] for name in op.reads if a.tensors[name].is_constant]
    theirs = [b.graph.tensors[name] for name in twin.reads if b.graph.tensors[name].is_constant]
    folded = [node for node in group[group.index(op) + 1 :] if not (node.traits.activation or node.traits.identity)]
    for index, (exact, held) in enumerate(zip(ours, theirs, strict=False)):
        if held.name not in b.weights or exact.dtype != np.float32 or exact.size != held.size or (index and folded):
            continue
        weight = RoundedWeight(op, exact, held, b.weights[held.name])
        if op.traits.heavy and not index and len(exact.dims) > 1:
            is_transposed = len(exact.dims) == 2 and op.traits.filter_axis(op) != twin.traits.filter_axis(twin)
            weight = replace(weight, is_transposed=is_transposed, gain=_gain(a, op, exact, folded))
        yield weight


def _gain(graph: Graph, op: Node, kernel: Tensor, folded: list[Node]) -> np.ndarray | None:
    gain = None
    for node in folded:
        values = [graph.tensors[name].read() for name in node.reads if graph.tensors[name].is_constant]
        if node.traits.family == "BatchNormalization" and len(values) == 4:
            factor = values[0] / np.sqrt(values[3] + node.attrs.get("epsilon", 1e-5))
        elif node.traits.family in ("Mul", "Div") and values:
            factor = values[0] if node.traits.family == "Mul" else 1 / values[0]
        else:
            continue
        gain = factor.reshape(-1) * (1 if gain is None else gain)
    axis = op.traits.filter_axis(op)
    if gain is None or gain.size not in (1, kernel.dims[axis]):
        return None
    return gain.astype(np.float32).reshape(-1, *[1] * (len(kernel.dims) - 1 - axis))
