"""Running a model a few ops at a time, holding only the tensors that are still needed."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inspector import formats
from inspector.base.errors import InputError, RunError
from inspector.graph import Graph, Node
from inspector.runtimes.runtime import Arrays, Runtime, Session

Group = tuple[Node, ...]
"""Ops that run together, in running order."""

KEPT_WEIGHTS = 64 * 2**20
KEPT_SESSIONS = 320
KEPT_TENSORS = 64 * 2**20
"""Bytes of tensors that no waiting op reads, kept in case they are asked for again."""

_SMALL = 4096


@dataclass(frozen=True, slots=True)
class Failure:
    """Stands for a tensor that could not be computed, and for all that depend on it."""

    reason: str
    node: str


Value = np.ndarray | Failure


def computed(value: Value) -> np.ndarray:
    if isinstance(value, Failure):
        raise RunError(value.reason, value.node)
    return value


def reads_of(graph: Graph, nodes: Group) -> list[str]:
    """The tensors that must be fed to these ops."""
    written = {name for node in nodes for name in node.writes}
    names = dict.fromkeys(name for node in nodes for name in node.reads)
    return [name for name in names if name not in written and not graph.tensors[name].is_constant]


def with_inputs(graph: Graph, nodes: Group, feeds: Arrays, wanted: Iterable[str]) -> Graph:
    """These ops as a model that takes exactly these arrays, and works out its results even if they are constant."""
    part = graph.part(nodes, wanted)
    tensors = dict(part.tensors)
    for name in part.producers:
        tensors[name] = replace(tensors[name], data=None, shape=None if graph.format == "onnx" else tensors[name].shape)
    for name in part.inputs:
        if isinstance(values := feeds[name], np.ndarray):
            tensors[name] = replace(tensors[name], shape=values.shape, dtype=values.dtype)
    sized = replace(part, tensors=tensors)
    if graph.format == "onnx" or all(tensors[name].shape == part.tensors[name].shape for name in part.inputs):
        return sized
    return formats.with_shapes(sized, {name: feeds[name].shape for name in part.inputs})


class Runner:
    """Runs groups of a model's ops on a runtime. It keeps the latest sessions, up to a budget of weights."""

    def __init__(self, graph: Graph, runtime: Runtime, spare: Runtime | None = None) -> None:
        self.graph, self.runtime, self.spare = graph, runtime, spare
        self.used = {runtime: None}
        self._outputs = frozenset(graph.outputs)
        self._sessions: OrderedDict[Any, tuple[Session, int]] = OrderedDict()
        self._weights = 0

    def describe(self) -> str:
        return " with ".join(runtime.describe() for runtime in self.used)

    def typed(self, name: str, values: np.ndarray) -> np.ndarray:
        """The values in the type that this model has for the tensor. Caffe holds indices as floats, for one."""
        if not isinstance(values, np.ndarray):  # A sequence or a map.
            return values
        with np.errstate(all="ignore"):
            return np.asarray(values, self.graph.tensors[name].dtype, order="C")

    def run(self, nodes: Group, feeds: Mapping[str, Value], wanted: Iterable[str] = ()) -> dict[str, Value]:
        """The tensors that leave the group, and those `wanted`."""
        names = self._leaving(nodes, wanted)
        arrays = {}
        for name in reads_of(self.graph, nodes):
            if isinstance(value := feeds[name], Failure):
                return dict.fromkeys(names, value)
            arrays[name] = self.typed(name, value)
        results: dict[str, Value] = {}
        try:
            if names:
                for name, values in self._session(nodes, arrays, names)(arrays):
                    results[name] = values
        except (RunError, InputError) as error:
            culprit = getattr(error, "node", None) or ""
            failure = Failure(str(error), culprit if culprit in self.graph.by_name else nodes[0].name)
            return dict.fromkeys(names, failure) | results
        return results

    def release(self) -> None:
        self._sessions.clear()
        self._weights = 0

    def _leaving(self, nodes: Group, wanted: Iterable[str]) -> tuple[str, ...]:
        if len(nodes) == 1:
            return nodes[0].writes
        inside, wanted, readers = set(nodes), set(wanted), self.graph.readers
        written = (name for node in nodes for name in node.writes)
        return tuple(n for n in written if n in wanted or n in self._outputs or not inside.issuperset(readers[n]))

    def _session(self, nodes: Group, feeds: Arrays, names: tuple[str, ...]) -> Session:
        key = nodes, names, tuple(getattr(values, "shape", None) for values in feeds.values())
        if key not in self._sessions:
            weights = sum(t.nbytes for node in nodes for n in node.reads if (t := self.graph.tensors[n]).is_constant)
            while self._sessions and (self._weights + weights > KEPT_WEIGHTS or len(self._sessions) >= KEPT_SESSIONS):
                self._weights -= self._sessions.popitem(last=False)[1][1]
            self._sessions[key] = self._open(with_inputs(self.graph, nodes, feeds, names)), weights
            self._weights += weights
        self._sessions.move_to_end(key)
        return self._sessions[key][0]

    def _open(self, part: Graph) -> Session:
        try:
            return self.runtime.open(part)
        except RunError as error:
            if self.spare is None:
                raise
            try:
                session = self.spare.open(part)
            except RunError:
                raise error from None
            self.used[self.spare] = None
            return session


class Flow:
    """A model's tensors on one sample, each computed when it is first asked for.

    A tensor is held until all its readers have run, and for a while after. If it is asked for later, it is computed
    again. Memory therefore follows the width of the model and not its depth.
    """

    def __init__(
        self,
        runner: Runner,
        inputs: Mapping[str, Value],
        groups: Iterable[Group] = (),
        fill: Callable[[str], Value] | None = None,
    ) -> None:
        """Each of `groups` runs as one. `fill` gives the values of further inputs."""
        self.runner, self.graph, self.inputs, self._fill = runner, runner.graph, inputs, fill
        self.pinned: dict[str, Value] = {}
        """Values that are held whatever happens, and stand in for the model's own."""
        self._groups = {node: group for group in groups for node in group}
        self._live: dict[str, Value] = {}
        self._spent: OrderedDict[str, Value] = OrderedDict()
        self._spent_bytes = 0
        self._waiting: dict[str, set[Node]] = {}

    def __getitem__(self, name: str) -> Value:
        stack = [name]
        while not self._has(name):
            producer = self.graph.producers[stack[-1]]
            group = self._groups.get(producer, (producer,))
            reads = reads_of(self.graph, group)
            for read in reads:
                self._hold(read, group)
            if missing := next((read for read in reads if not self._has(read)), None):
                stack.append(missing)
                continue
            results = self.runner.run(group, {read: self._get(read) for read in reads}, [stack.pop()])
            self._record(group, reads, results)
            if name in results:
                return results[name]
        return self._get(name)

    def feeds(self, nodes: Group) -> dict[str, Value]:
        return {name: self[name] for name in reads_of(self.graph, nodes)}

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._live.pop(name, None)
            self._spent_bytes -= _nbytes(self._spent.pop(name, None))

    def fork(self) -> "Flow":
        """A flow that starts with what this one holds, and can run ahead without costing it anything."""
        twin = Flow(self.runner, self.inputs, fill=self._fill)
        twin.pinned, twin._groups = {**self._spent, **self._live, **self.pinned}, self._groups
        return twin

    def _has(self, name: str) -> bool:
        if name in self._live or name in self._spent or name in self.pinned:
            return True
        return name not in self.graph.producers or self.graph.tensors[name].is_constant

    def _get(self, name: str) -> Value:
        for store in (self.pinned, self._live, self._spent, self.inputs):
            if name in store:
                return store[name]
        tensor = self.graph.tensors[name]
        return self._fill(name) if self._fill and not tensor.is_constant else tensor.read()

    def _readers(self, name: str) -> set[Node]:
        """The ops that have still to read a tensor."""
        if name not in self._waiting:
            tensors = self.graph.tensors
            readers = self.graph.readers[name]
            self._waiting[name] = {n for n in readers if not all(tensors[out].is_constant for out in n.writes)}
        return self._waiting[name]

    def _hold(self, name: str, group: Group) -> None:
        """Keep an operand while the group's other operands are being computed."""
        self._readers(name).add(group[0])
        if name in self._spent:
            value = self._spent[name]
            self.forget([name])
            self._live[name] = value

    def _record(self, group: Group, reads: list[str], results: Mapping[str, Value]) -> None:
        self.forget(results)
        self._live.update(results)
        for name in (*reads, *results):
            readers = self._readers(name)
            readers.difference_update(group)
            if not readers and _nbytes(self._live.get(name)) > _SMALL:
                self._spent[name] = self._live.pop(name)
                self._spent_bytes += _nbytes(self._spent[name])
        while self._spent_bytes > KEPT_TENSORS and len(self._spent) > len(results) + 1:
            self.forget([next(iter(self._spent))])


def _nbytes(value: Value | None) -> int:
    return getattr(value, "nbytes", 0)
