"""Where NaN or infinity begins, and why."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from inspector.base.text import count
from inspector.comparison.execute.runner import Runner
from inspector.forward.spread import Masks, Spread
from inspector.forward.statistics import Statistics, is_numeric, statistics_of
from inspector.graph import Node

Read = Callable[[str], np.ndarray]

_MOST_OPERANDS = 5


@dataclass(frozen=True, slots=True)
class NanOrigin:
    """The op that makes NaN or infinity from finite operands, or the first to read it from an input or a weight."""

    op: str
    tensor: str
    """Its first result that is not finite; or with none, the input that it reads."""
    index: tuple[int, ...]
    """The place of the first such value."""
    reason: str
    outputs: tuple[str, ...]
    """The model's outputs that it reaches. With none, later ops discard it, as a Where or a Clip can."""
    summary: str

    def __str__(self) -> str:
        return self.summary


class NanTracer:
    """Follows values that are not finite. `statistics` has those of the inputs and of the ops' results."""

    def __init__(self, runner: Runner, statistics: Mapping[str, Statistics], read: Read) -> None:
        self._graph, self._known, self._read = runner.graph, dict(statistics), read
        ran = (name for name in self._graph.producers if name in statistics)
        self._spoiled = [name for name in ran if not statistics[name].is_finite]
        self._spread = Spread(runner, self._spoiled, read)

    def first(self) -> NanOrigin | None:
        """What spoils an output comes before what is discarded. An infinite mask that a Softmax absorbs is no fault."""
        ends, discarded = {*self._graph.outputs}.intersection(self._spoiled), None
        for start in self._spoiled:
            if not (made := self._spread.made(start)).any():
                continue
            reached = self._spread.reach(start, made)
            if not ends.isdisjoint(reached):
                return self._origin(start, reached)
            if discarded is None and (not self._sources(start) or self._with_nan(reached)):
                discarded = self._origin(start, reached)
                if not ends:
                    break
        for start in self._spoiled if ends else ():  # Two masks may each hide half of a row.
            reached = self._spread.reach(start, np.asarray(~np.isfinite(self._read(start))), alone=False)
            if not ends.isdisjoint(reached):
                return self._origin(start, reached)
        return discarded or self._swallowed()

    def _origin(self, start: str, reached: Masks) -> NanOrigin:
        node, values = self._graph.producers[start], self._wide(start)
        bad = nans if (nans := np.isnan(values) & reached[start]).any() else reached[start]
        index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
        reason = self._reason(node, start, index, values)
        outputs = tuple(name for name in self._graph.outputs if name in reached)
        turning = self._graph.producers[self._with_nan(reached) or start]
        sentences = [
            f"{node.name} ({node.op}) gives {_tally(statistics_of(values[reached[start]]))}"
            + f" in {count(values.size, 'value')}"
            + f", the first at {list(index)}" * (values.size > 1)
            + ".",
            reason,
            f"{turning.name} ({turning.op}) turns the infinity into NaN." * (turning is not node),
            f"It reaches {', '.join(map(repr, outputs))}." if outputs else "The outputs do not show it.",
        ]
        return NanOrigin(node.name, start, index, reason, outputs, " ".join(filter(None, sentences)))

    def _with_nan(self, reached: Masks) -> str | None:
        with_nans = (name for name in reached if self._known[name].nans)
        return next((name for name in with_nans if np.isnan(self._wide(name)[reached[name]]).any()), None)

    def _swallowed(self) -> NanOrigin | None:
        """NaN in an input that its readers turn into ordinary values, as a comparison or an ArgMax does."""
        for name in (name for name in self._graph.inputs if self._statistics(name).nans):
            for node in (node for node in self._graph.readers[name] if not node.traits.reads_shape):
                index = tuple(map(int, np.argwhere(np.isnan(self._wide(name)))[0]))
                reason = f"It reads the input {name!r} with {_tally(self._known[name])}."
                summary = f"{node.name} ({node.op}) gives no NaN. {reason} The outputs do not show it."
                return NanOrigin(node.name, name, index, reason, (), summary)
        return None

    def _sources(self, name: str) -> list[str]:
        """The inputs and constants that can have passed it on: those with NaN, or else those with infinity."""
        given = (read for read in self._spread.operands(self._graph.producers[name]) if read not in self._spoiled)
        operands = {read: self._statistics(read) for read in given}
        with_nans = [read for read, figures in operands.items() if figures.nans and self._known[name].nans]
        return with_nans or [read for read, figures in operands.items() if figures.infinities]

    def _statistics(self, name: str) -> Statistics:
        if name not in self._known:
            values = self._read(name) if self._graph.tensors[name].is_constant else None
            self._known[name] = statistics_of(np.asarray(values if is_numeric(values) else ()))
        return self._known[name]

    def _wide(self, name: str) -> np.ndarray:
        values = self._read(name)
        return values if values.dtype.kind == "f" else values.astype(np.float32)

    def _reason(self, node: Node, name: str, index: tuple[int, ...], values: np.ndarray) -> str:
        graph = self._graph
        if sources := self._sources(name):
            source = sources[0]
            role = "input" if source in graph.inputs else "constant" if source in graph.producers else "weight"
            maker = graph.producers.get(source)
            by = f", which {maker.name} ({maker.op}) computes," if maker else ""
            return f"It reads the {role} {source!r}{by} with {_tally(self._known[source])}."
        reads = [read for read in node.reads if self._statistics(read).size]
        there = self._operands_at(node, index, values.shape)
        cause = next(self._causes(node, there, values[index], self._read(name).dtype), "")
        if there:
            operands = [f"{graph.tensors[read].file_name!r} is {value:.6g}" for read, value in there.items()]
        else:
            operands = [
                f"{graph.tensors[read].file_name!r} runs from {figures.least:.4g} to {figures.greatest:.4g}"
                for read, figures in ((read, self._known[read]) for read in reads[:_MOST_OPERANDS])
            ]
        evidence = f"{'There' if there else 'Its operands are finite:'} {', and '.join(operands)}." * bool(operands)
        return f"{cause} {evidence}".strip()

    def _operands_at(self, node: Node, index: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, float]:
        """The values that an elementwise op combined at this place. Empty for any other op."""
        traits = node.traits
        is_elementwise = traits.category == "arithmetic" or traits.family == "Cast" or traits.activation
        is_elementwise |= not {"unit", "at_least_one"}.isdisjoint(traits.roles.values())
        if node.weights or not is_elementwise:
            return {}
        try:
            return {name: float(np.broadcast_to(self._read(name), shape)[index]) for name in node.reads}
        except ValueError:
            return {}

    def _causes(self, node: Node, there: Mapping[str, float], result: float, dtype: np.dtype) -> Iterator[str]:
        """Only what the values bear out."""
        family, is_nan = node.traits.family, bool(np.isnan(result))
        for position, role in node.traits.roles.items():
            x = there.get(node.inputs[position], np.nan) if position < len(node.inputs) else np.nan
            is_shifted = not {"shift", "scale"}.isdisjoint(node.attrs)
            if family == "Log" and (is_nan or result < 0 or x == 0):
                yield f"It takes the logarithm of {'a negative number' if is_nan else 'zero'}."
            elif family == "Sqrt" and x < 0:
                yield "It takes the square root of a negative number."
            elif role == "positive" and x == 0 and not is_shifted:
                yield "It divides zero by zero." if is_nan else "It divides by zero."
            elif role == "base" and is_nan:
                yield "It raises a negative number to a power that is not whole."
            elif role == "base" and x == 0 and not is_shifted:
                yield "It raises zero to a negative power."
            elif (role == "unit" and abs(x) >= 1) or (role == "at_least_one" and x < 1):
                yield f"{node.op} has no finite value for {x:.6g}."
        if family == "BatchNormalization" and len(reads := node.reads) > 2:
            variance = reads[4] if len(node.inputs) > 4 else reads[2]
            if self._statistics(variance).least < 0 and is_nan:
                yield f"Its variance {variance!r} has a negative value, of which it takes the square root."
        if is_nan and isinstance(epsilon := node.attrs.get("epsilon", node.attrs.get("eps")), float) and epsilon < 0:
            yield f"Its epsilon is {epsilon:.6g}, so it takes the square root of a negative number."
        if node.traits.category == "control":
            yield "It is made inside the op's body."
        greatest = float(ml_dtypes.finfo(dtype).max)
        sizes = [self._statistics(read).magnitude for read in node.reads if self._statistics(read).size]
        # A product of all operands, summed over the longest of them, bounds what sums and products can reach.
        terms = max((self._statistics(read).size for read in node.reads), default=0)
        with np.errstate(over="ignore"):
            can_overflow = np.prod(np.maximum(sizes, 1.0)) * terms > greatest
        if (there and not is_nan and family != "Power") or (can_overflow and not there):
            yield f"It overflows: {dtype} holds nothing beyond {greatest:.5g}."


def _tally(figures: Statistics) -> str:
    parts = [f"{figures.nans:,} NaN"] * bool(figures.nans)
    return " and ".join(parts + [count(figures.infinities, "infinity", "infinities")] * bool(figures.infinities))
