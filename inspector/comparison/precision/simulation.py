"""Running the float model with some of the other model's roundings."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from inspector.comparison.execute.runner import Group, Runner, computed, reads_of, with_inputs
from inspector.comparison.precision.segments import with_weights
from inspector.graph import Graph, Node, Tensor
from inspector.graph.traversal import ancestors
from inspector.runtimes.runtime import Arrays, WholeModel

Values = dict[str, np.ndarray]

_LEAST_STAGE = 6


@dataclass
class Change:
    operands: dict[str, dict[str, Callable[[np.ndarray], np.ndarray]]] = field(default_factory=dict)
    """By op name and tensor, what is done to an operand. The op "" reads the outputs."""
    weights: dict[str, list[Tensor]] = field(default_factory=dict)
    """By op name."""

    @property
    def ops(self) -> set[str]:
        return {*self.operands, *self.weights}


class Simulator:
    """The model is cut into stages. One that has a change runs op by op, and any other in one call."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.graph = runner, runner.graph
        constants = {name for name, tensor in self.graph.tensors.items() if tensor.is_constant}
        nodes = ancestors(self.graph.nodes, self.graph.outputs, stops=constants)
        size = max(_LEAST_STAGE, math.isqrt(len(nodes)))
        self.stages: list[Group] = [tuple(nodes[at : at + size]) for at in range(0, len(nodes), size)]
        self._last = {name: at for at, stage in enumerate(self.stages) for node in stage for name in node.reads}
        self._last |= dict.fromkeys(self.graph.outputs, len(self.stages))
        self._stage_of = {node.name: at for at, stage in enumerate(self.stages) for node in stage}
        self._loaded: dict[tuple[int, tuple[object, ...]], WholeModel] = {}

    def run(self, inputs: Arrays, change: Change | None = None) -> Values:
        return self._from(0, self._typed(inputs), change or Change(), {})

    def each(self, inputs: Arrays, changes: Sequence[Change]) -> Iterator[tuple[int, Values]]:
        """The index of each change and the outputs with it alone. Only the ops from the change onwards run again."""
        starts: dict[int, list[int]] = {}
        for index, change in enumerate(changes):
            starts.setdefault(min(self._stage_of.get(op, len(self.stages)) for op in change.ops), []).append(index)
        live = self._typed(inputs)
        for at, stage in enumerate([*self.stages, ()]):
            exact = (
                self._op_by_op(stage, live, Change(), {}) if at in starts else self._whole(at, live) if stage else {}
            )
            for index in starts.get(at, ()):
                yield index, self._from(at, live, changes[index], exact)
            live = self._kept(at, live | exact)
            self.runner.release(stage)

    def _typed(self, inputs: Arrays) -> Values:
        return {name: self.runner.typed(name, inputs[name]) for name in self.graph.inputs}

    def _kept(self, at: int, values: Values) -> Values:
        return {name: value for name, value in values.items() if self._last.get(name, 0) > at}

    def _from(self, first: int, live: Values, change: Change, exact: Mapping[str, np.ndarray]) -> Values:
        changed = {self._stage_of.get(op) for op in change.ops}
        for at, stage in list(enumerate(self.stages))[first:]:
            known = exact if at == first else {}
            live = self._kept(
                at, live | (self._op_by_op(stage, live, change, known) if at in changed else self._whole(at, live))
            )
        edits = change.operands.get("", {})
        return {
            name: edits[name](live[name]) if name in edits else live[name]
            for name in self.graph.outputs
            if name in live
        }

    def _whole(self, at: int, live: Values) -> Values:
        stage = self.stages[at]
        feeds = {name: live[name] for name in reads_of(self.graph, stage)}
        if (
            key := (at, tuple(np.ndim(value) if isinstance(value, np.ndarray) else None for value in feeds.values()))
        ) not in self._loaded:
            leaving = [name for node in stage for name in node.writes if self._last.get(name, 0) > at]
            self._loaded[key] = self.runner.runtime.open_whole(
                _unsized(with_inputs(self.graph, stage, feeds, leaving), self.graph)
            )
        return self._loaded[key](feeds)

    def _op_by_op(self, stage: Group, live: Values, change: Change, exact: Mapping[str, np.ndarray]) -> Values:
        """`exact` has the stage's tensors with no change, if they are known."""
        values, moved, ops = {**live, **exact}, set[str](), change.ops
        for node in stage:
            if not exact or node.name in ops or not moved.isdisjoint(node.reads):
                values |= self._op(node, values, change)
                moved.update(node.writes)
        return {name: values[name] for node in stage for name in node.writes}

    def _op(self, node: Node, values: Values, change: Change) -> Values:
        edits, weights = change.operands.get(node.name, {}), change.weights.get(node.name)
        feeds = {n: edits[n](values[n]) if n in edits else values[n] for n in reads_of(self.graph, (node,))}
        runner = with_weights(self.runner, (node,), weights) if weights else self.runner
        return {name: computed(value) for name, value in runner.run((node,), feeds).items()}


def _unsized(part: Graph, graph: Graph) -> Graph:
    """The part with no size that only one sample gave it."""
    tensors = dict(part.tensors)
    for name in part.inputs:
        if graph.tensors[name].shape is None and (tensor := tensors[name]).shape is not None:
            tensors[name] = replace(tensor, shape=(None,) * len(tensor.shape))
    return replace(part, tensors=tensors, files=(), basis=None)
