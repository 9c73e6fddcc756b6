"""Running some of the reference's ops again on changed values, to measure what their results depend on."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.comparison.numerics.metrics import distance, tolerance_of
from inspector.comparison.numerics.sums import may_sum, summation_error
from inspector.graph import Graph, Node, Tensor
from inspector.runtimes.domains import integer_cast

_RANDOM_NUDGES = 12
_WEIGHT_NUDGES = 6

_SCALE_RTOL = 4e-4
"""Quantized kernels sum hundreds of steps in float32, which moves a tie at half a step by a quarter of this."""


@dataclass(frozen=True)
class Reruns:
    """What the ops give for the tensor `name` when their feeds or weights change."""

    runner: Runner
    nodes: Group
    feeds: Mapping[str, Value]
    name: str

    @cached_property
    def floats(self) -> dict[str, np.ndarray]:
        return float_feeds(self.feeds)

    @cached_property
    def ranks(self) -> bool:
        """Whether the result depends on how ties are broken. A pooling's second result holds indices."""
        return any(n.traits.ranking or (n.traits.family == "Pooling" and len(n.writes) > 1) for n in self.nodes)

    def nudged(self, rtol: float) -> Iterator[np.ndarray]:
        """The results for feeds that are off by a quarter of `rtol`."""
        for changed in self._nudges(rtol) if self.nodes else ():
            if (result := self._result(changed)) is not None:
                yield result

    def with_nudged_weights(self, rtol: float) -> Iterator[np.ndarray]:
        """The results for weights that are off by about a quarter of `rtol`. They show where constants cancel."""
        part, random = self.runner.graph.part(self.nodes), np.random.default_rng(0)
        weights = {t.name: t.read() for t in part.weights if t.dtype is not None and tolerance_of(t.dtype)}
        weights = {name: x for name, x in weights.items() if not _is_whole(x)}
        for _ in range(_WEIGHT_NUDGES if weights else 0):
            tensors = dict(part.tensors)
            for name, x in weights.items():
                nudged = _nudge(x, random.standard_normal(x.shape, np.float32), rtol)
                tensors[name] = replace(tensors[name], data=Tensor.of(nudged).data)
            runner = Runner(replace(part, tensors=tensors), self.runner.runtime)
            if isinstance(result := runner.run(self.nodes, self.feeds, [self.name]).get(self.name), np.ndarray):
                yield result

    def with_nudged_scales(self) -> Iterator[np.ndarray]:
        """The results when quantized ops round their ties up, and when they round them down."""
        for sign in (1, -1):
            runner = with_ties_moved(self.runner, self.nodes, self.nodes, sign)
            if isinstance(result := runner.run(runner.graph.nodes, self.feeds, [self.name]).get(self.name), np.ndarray):
                yield result

    def summation_error(self) -> float:
        """The relative error that the ops' sums have in all, if they are added one term at a time."""
        summing = [node for node in self.nodes if may_sum(node)]
        values = self._values(name for node in summing for name in (node.inputs[0], node.writes[0]))
        known = (node for node in summing if values.keys() >= {node.inputs[0], node.writes[0]})
        return sum(summation_error(node, values[node.inputs[0]], values[node.writes[0]]) for node in known)

    def depends_on_nan(self, want: np.ndarray) -> np.ndarray:
        """The elements that depend on a NaN in the feeds. One that a Where takes from its other operand does not."""
        if any(node.traits.family == "IsNaN" for node in self.nodes):
            return np.zeros(want.shape, bool)
        return self._depends_on({name: np.isnan(x) for name, x in self.floats.items()}, want, (-1e4, 1e4))

    def depends_on_overflow(self, want: np.ndarray) -> np.ndarray:
        """The elements that come from casting a float to an integer type that cannot hold it."""
        casts = {node: dtype for node in self.nodes if (dtype := integer_cast(self.runner.graph, node)) is not None}
        values = self._values(node.inputs[0] for node in casts)
        direct, fed = np.zeros(want.shape, bool), {}
        for node, dtype in casts.items():
            if (operand := values.get(node.inputs[0])) is not None:
                limits, exact = np.iinfo(dtype), operand.astype(np.float64)
                outside = ~((exact > limits.min - 1) & (exact < limits.max + 1))
                if self.name in node.writes:
                    direct |= outside
                elif node.inputs[0] in self.floats:
                    fed[node.inputs[0]] = outside
        return direct | self._depends_on(fed, want, (0, 100))

    def _depends_on(self, places: Mapping[str, np.ndarray], want: np.ndarray, fills: Iterable[float]) -> np.ndarray:
        """The elements that change when these places of the feeds are filled with other values."""
        places = {name: where for name, where in places.items() if where.any()}
        changed = np.zeros(want.shape, bool)
        for fill in fills if places else ():
            feeds = {name: self.floats[name].copy() for name in places}
            for name, where in places.items():
                feeds[name][where] = fill
            if (other := self._result(feeds)) is not None and other.shape == want.shape:
                changed |= distance(want, other) > 0
        return changed

    def _values(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """The feeds, and these tensors if the ops compute them."""
        computed = set(names).intersection(name for node in self.nodes for name in node.writes)
        values = {**self.feeds, **(self.runner.run(self.nodes, self.feeds, computed) if computed else {})}
        return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}

    def _result(self, changed: Mapping[str, np.ndarray]) -> np.ndarray | None:
        result = self.runner.run(self.nodes, {**self.feeds, **changed}, [self.name]).get(self.name)
        return result if isinstance(result, np.ndarray) else None

    def _nudges(self, rtol: float) -> Iterator[dict[str, np.ndarray]]:
        if self.ranks and self.floats:
            name, values = max(self.floats.items(), key=lambda item: item[1].size)
            yield from ({name: tilted} for tilted in _tilts(values))
        # Whole numbers are exact, and may be indices, which a nudge would send to another row.
        rounds = any(node.traits.rounding for node in self.nodes)
        if inexact := {name: x for name, x in self.floats.items() if rounds or not _is_whole(x)}:
            random = np.random.default_rng(0)
            for sign in (1, -1):
                yield {name: _nudge(x, sign, rtol) for name, x in inexact.items()}
            for _ in range(_RANDOM_NUDGES):
                signs = {name: random.integers(2, size=x.shape, dtype=np.int8) * 2 - 1 for name, x in inexact.items()}
                yield {name: _nudge(x, signs[name], rtol) for name, x in inexact.items()}


def requantizes(graph: Graph, node: Node) -> bool:
    """Whether the op rounds from integers to integers, so that no nudge of a tensor of floats reaches its ties."""
    if not (node.traits.quantized and node.traits.rounding):
        return False
    first = next((name for name in node.reads if not graph.tensors[name].is_constant), node.inputs[0])
    return not any(_is_float(graph.tensors[name]) for name in (first, *node.writes))


def with_ties_moved(runner: Runner, nodes: Group, chosen: Iterable[Node], sign: int) -> Runner:
    """A runner of the nodes, in which each chosen one that `requantizes` has its result's scale nudged."""
    part = runner.graph.part(nodes)
    tensors, moved = dict(part.tensors), {}
    for node in (node for node in chosen if requantizes(part, node)):
        scales = [at for at, name in enumerate(node.inputs) if name and _is_float(tensors[name])]
        if scales and (scale := tensors[node.inputs[at := scales[node.traits.result_scale]]]).is_constant:
            name = f"{scale.name}, nudged for {node.name}"
            tensors[name] = Tensor.of(_nudge(scale.read(), sign, _SCALE_RTOL), name=name)
            moved[node] = replace(node, inputs=(*node.inputs[:at], name, *node.inputs[at + 1 :]))
    return Runner(replace(part, nodes=tuple(moved.get(n, n) for n in part.nodes), tensors=tensors), runner.runtime)


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype is not None and bool(tolerance_of(tensor.dtype))


def float_feeds(feeds: Mapping[str, Value]) -> dict[str, np.ndarray]:
    return {name: x for name, x in feeds.items() if isinstance(x, np.ndarray) and tolerance_of(x.dtype) and x.size}


def _is_whole(values: np.ndarray) -> bool:
    return np.array_equal(values, np.trunc(values))


def _nudge(values: np.ndarray, direction: np.ndarray | int, rtol: float) -> np.ndarray:
    """A model uses float64 because it needs the digits, so those values move only as far as their own rounding."""
    size = np.float64(tolerance_of(np.float64) / 4) if values.dtype == np.float64 else np.float32(rtol / 4)
    with np.errstate(all="ignore"):
        return np.asarray(values * (1 + direction * size), values.dtype)


def _tilts(values: np.ndarray) -> Iterator[np.ndarray]:
    """The values with their ties broken towards either end of each axis, and of all but the first together."""
    step = np.spacing(np.maximum(np.abs(np.nan_to_num(values)), np.asarray(1e-20, values.dtype)))
    ramps = [np.arange(size).reshape(-1, *[1] * (values.ndim - axis - 1)) for axis, size in enumerate(values.shape)]
    ramps.append(np.arange(math.prod(values.shape[1:])).reshape(values.shape[1:]))
    for ramp in ramps:
        if ramp.size > 1:
            yield from (np.asarray(values + sign * ramp * step, values.dtype) for sign in (2, -2))
