"""Whether a converted net can be fine-tuned: real Caffe's backward pass against the source op's finite differences.

The loss is the sum of the outputs, each element with a seeded factor.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from inspector import runtimes
from inspector.base.errors import InputError, RunError
from inspector.conversion import convert
from inspector.graph import Graph, Tensor
from inspector.oplab.building import FunctionError, expected_of
from inspector.oplab.results import CaseCheck, CaseVerdict
from inspector.runtimes import Arrays, Runtime
from inspector.runtimes.external import Caffe

TOLERANCE = 5e-3
"""Relative to the operand's largest gradient."""

STEP = 4e-3
"""Relative to the operand's largest magnitude."""

MOST_ELEMENTS = 64
"""A larger input is checked at only this many seeded elements."""

_FORWARD_ONLY = ("Accuracy", "ArgMax", "Threshold")


@dataclass(frozen=True)
class _Derivative:
    """The loss's derivative along one direction, by the backward pass and by finite differences."""

    place: str
    backward: float
    differences: float
    noise: float
    """What float32 rounding alone can add to `differences`."""
    unevenness: float
    """How much the slope changes within the step. At a kink or a jump, the differences say nothing."""


def check_gradient(check: CaseCheck, caffe: Runtime, reference: Runtime | None) -> CaseCheck:
    """`reference` runs the source op. Without one, the case's NumPy function does."""
    assert isinstance(caffe, Caffe)
    case = check.case
    if case.data.tie_steps or any(case.graph.tensors[name].dtype != np.float32 for name in _floats(check.expected)):
        return replace(check, reason="Gradients are checked in float32 only.")
    loss = _Loss(check, reference)
    if not loss.factors:
        return replace(check, reason="It has no float output, and so no gradient.")
    try:
        gradients = caffe.backward(loss.converted, case.inputs, loss.factors)
    except (RunError, InputError) as error:
        forward_only = dict.fromkeys(node.op for node in loss.converted.nodes if node.op in _FORWARD_ONLY)
        cause = f"Caffe has no backward pass for {' or '.join(forward_only)}. " * bool(forward_only)
        return replace(check, verdict=CaseVerdict.FAIL, reason=f"It cannot be fine-tuned. {cause}{error}")
    try:
        groups = [list(loss.input_slopes(name, gradients)) for name in _floats(case.inputs)]
        groups += [list(loss.weight_slopes(tensor, gradients)) for tensor in case.graph.weights]
    except (RunError, InputError, FunctionError) as error:
        return replace(check, reason=f"The op does not run on values near these: {error}")
    errors = [judged for group in groups for judged in _errors(group)]
    if not any(groups):
        return replace(check, reason="It has no float input or trained weight, and so no gradient.")
    if not errors:
        return replace(check, reason="The op is not smooth at any of these values, so differences say nothing.")
    largest, worst = max(errors, key=lambda pair: pair[0])
    if largest <= TOLERANCE:
        return replace(check, verdict=CaseVerdict.PASS, error=largest)
    reason = (
        f"Caffe's gradient {worst.place} is {worst.backward:.4g}, and finite differences give {worst.differences:.4g}."
    )
    return replace(check, verdict=CaseVerdict.FAIL, reason=reason, error=largest if np.isfinite(largest) else None)


def _floats(arrays: Arrays) -> list[str]:
    return [name for name, values in arrays.items() if values.dtype.kind == "f" and values.size]


def _errors(slopes: list[_Derivative]) -> Iterator[tuple[float, _Derivative]]:
    """The error of each slope that can be judged, relative to the operand's largest."""
    finite = [slope for slope in slopes if np.isfinite([slope.differences, slope.unevenness, slope.noise]).all()]
    smooth = [s for s in finite if s.unevenness <= TOLERANCE * abs(s.differences) + 8 * s.noise]
    scale = max((max(abs(slope.differences), slope.noise / TOLERANCE) for slope in smooth), default=0) or 1
    for slope in smooth:
        error = abs(slope.backward - slope.differences) / scale
        yield (error if np.isfinite(error) else np.inf), slope


class _Loss:
    def __init__(self, check: CaseCheck, reference: Runtime | None) -> None:
        assert check.conversion
        self.case, self.conversion, self.converted = check.case, check.conversion, check.conversion.result
        self.random = np.random.default_rng(self.case.options.seed)
        outputs = [name for name in _floats(check.expected) if name not in self.case.ignored]
        self.factors = {name: self._signs(check.expected[name].shape) for name in outputs}
        self.reference = reference
        self.run = self._runner(self.case.graph)
        self.centre = self.run(self.case.inputs) if self.factors else {}

    def _signs(self, shape: tuple[int, ...]) -> np.ndarray:
        """Values of either sign that stay away from zero."""
        return np.asarray(self.random.choice([-1, 1], shape) * self.random.uniform(0.5, 1, shape), np.float32)

    def _runner(self, graph: Graph) -> Callable[[Arrays], Arrays]:
        call, expect = self.case.call, self.case.options.expect
        if call and expect:
            constants = {tensor.name.removesuffix(".value"): tensor.read() for tensor in graph.weights}
            return lambda inputs: expected_of(call, graph, expect, {**constants, **inputs})
        session = (self.reference or runtimes.default(graph)).open(graph)
        return lambda inputs: dict(session(inputs))

    def _slope(self, place: str, backward: float, outputs_at: Callable[[float], Arrays], step: float) -> _Derivative:
        changes, size = [], 0.0
        with np.errstate(all="ignore"):
            for distance in (-step, -step / 2, step / 2, step):
                outputs, change = outputs_at(distance), 0.0
                for name, factors in self.factors.items():
                    centre = self.centre[name].astype(float)
                    if outputs[name].shape != centre.shape:
                        return _Derivative(place, backward, np.nan, np.nan, np.nan)
                    moved = (outputs[name] != centre) & np.isfinite(centre)
                    change += float(((outputs[name] - centre) * factors)[moved].sum())
                    size = max(size, float(np.linalg.norm(centre[moved])))
                changes.append(change)
        far_left, left, right, far_right = changes
        wide, narrow = (far_right - far_left) / (2 * step), (right - left) / step
        # If the loss is smooth, its second difference over the whole step is four times that over half of it.
        bend = abs(far_right + far_left - 4 * (right + left)) / step
        noise = 4 * float(np.finfo(np.float32).eps) * size / step
        # Richardson extrapolation: this mix of the two estimates cancels their leading error.
        return _Derivative(place, backward, (4 * narrow - wide) / 3, noise, max(abs(wide - narrow), bend))

    def input_slopes(self, name: str, gradients: Arrays) -> Iterator[_Derivative]:
        values = self.case.inputs[name]

        def outputs_at(place: tuple[int, ...], distance: float) -> Arrays:
            moved = values.copy()
            moved[place] += distance
            return self.run({**self.case.inputs, name: moved})

        for index in sorted(self.random.permutation(np.flatnonzero(np.isfinite(values)))[:MOST_ELEMENTS]):
            place = tuple(map(int, np.unravel_index(index, values.shape)))
            where = f"of {name} at {list(place)}" if place else f"of {name}"
            yield self._slope(where, float(gradients[name][place]), partial(outputs_at, place), _step(values))

    def weight_slopes(self, tensor: Tensor, gradients: Arrays) -> Iterator[_Derivative]:
        """A rule may reorder or rescale a weight, so converting the moved weight shows how Caffe's blobs move."""
        if tensor.dtype != np.float32 or not tensor.size or not np.isfinite(tensor.read()).all():
            return
        step, direction = _step(tensor.read()), self._signs(tensor.dims)

        def graph_at(distance: float) -> Graph:
            moved = Tensor.of(tensor.read() + distance * direction, np.float32, tensor.name)
            return replace(self.case.graph, tensors={**self.case.graph.tensors, tensor.name: moved})

        low, high = (convert(graph_at(d), self.conversion.target, self.conversion.rules).result for d in (-step, step))
        if not _layers(low) == _layers(high) == _layers(self.converted):
            return  # The weight became a field, or decides which layers are emitted. Caffe trains only blobs.
        moves = {blob.name: high.tensors[blob.name].read().astype(float) - blob.read() for blob in low.weights}
        statistics = [name for node in low.nodes if node.op == "BatchNorm" for name in node.weights]
        if any(moves[name].any() for name in statistics):
            return  # Running statistics have no gradient.
        if any(move.any() for move in moves.values()):
            backward = sum(float((gradients[n] * move)[move != 0].sum()) for n, move in moves.items()) / (2 * step)
            where = f"along a direction of the weight {tensor.name}"
            yield self._slope(
                where, backward, lambda distance: self._runner(graph_at(distance))(self.case.inputs), step
            )


def _step(values: np.ndarray) -> float:
    return STEP * (float(np.abs(values).max(initial=0, where=np.isfinite(values))) or 1)


def _layers(graph: Graph) -> list[object]:
    return [(node.op, dict(node.attrs), [(n, graph.tensors[n].shape) for n in node.reads]) for node in graph.nodes]
