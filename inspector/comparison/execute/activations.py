"""A model's tensors on one sample, computed a few ops at a time and held only while they are needed."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping

from inspector.comparison.execute.runner import Group, Runner, Value, reads_of
from inspector.graph import Node

KEPT_TENSORS = 64 * 2**20
"""Bytes of tensors that no waiting op reads, kept in case they are asked for again."""

_SMALL = 4096
_LEAP_OPS, _LEAP_BYTES = 500, 64 * 2**20


class ActivationCache:
    """Computes each tensor when it is first asked for.

    A tensor is held until all its readers have run, and for a while after. If it is asked for later, it is computed
    again. Memory therefore follows the width of the model and not its depth.
    """

    def __init__(
        self,
        runner: Runner,
        inputs: Mapping[str, Value],
        groups: Iterable[Group] = (),
        fill: Callable[[str], Value] | None = None,
        *,
        looks_back: bool = True,
        adjust: Callable[[str, Value], Value] | None = None,
    ) -> None:
        """Each of `groups` runs as one. `fill` gives the values of further inputs, and `adjust` changes each result.

        Unless it `looks_back`, it will be asked for tensors in topological order, and keeps only the latest spent ones.
        """
        self.runner, self.graph, self.inputs, self._fill = runner, runner.graph, inputs, fill
        self._adjust = adjust
        self.pinned: dict[str, Value] = {}
        """Values that are held whatever happens, and stand in for the model's own."""
        self._groups = {node: group for group in groups for node in group}
        self._live: dict[str, Value] = {}
        self._spent: OrderedDict[str, Value] = OrderedDict()
        self._spent_bytes, self._budget = 0, KEPT_TENSORS if looks_back else 0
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
            if self._adjust:
                results = {key: self._adjust(key, value) for key, value in results.items()}
            self._record(group, reads, results)
            if name in results:
                return results[name]
        return self._get(name)

    def feeds(self, nodes: Group) -> dict[str, Value]:
        return {name: self[name] for name in reads_of(self.graph, nodes)}

    def collect(self, nodes: Group, names: Collection[str]) -> dict[str, Value]:
        """Tensors that these ops write, computed in their order, so that no op runs twice."""
        return {name: self[name] for node in nodes for name in node.writes if name in names} | {
            name: self[name] for name in names if name not in self.graph.producers
        }

    def leap_to(self, nodes: Group) -> None:
        """Run what comes before these ops in a few large groups, as nobody will ask for the tensors in between."""
        tensors, groups, nbytes = self.graph.tensors, list[list[Node]](), 0
        written = {name for node in nodes for name in node.writes}
        ends = ({name for node in nodes for name in node.reads} - written) & self.graph.producers.keys()
        for node in self.graph.cut(outputs=ends).nodes if ends else ():
            if self._runs(node):
                if not groups or len(groups[-1]) == _LEAP_OPS or nbytes > _LEAP_BYTES:
                    groups.append([])
                    nbytes = 0
                groups[-1].append(node)
                nbytes += sum(tensors[name].nbytes for name in node.reads)
        self._groups = self._groups | {node: group for group in map(tuple, groups) for node in group}

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._live.pop(name, None)
            self._spent_bytes -= _nbytes(self._spent.pop(name, None))

    def fork(self) -> "ActivationCache":
        """A cache that starts with what this one holds, and can run ahead without costing it anything."""
        twin = ActivationCache(self.runner, self.inputs, fill=self._fill)
        twin.pinned, twin._groups = {**self._spent, **self._live, **self.pinned}, self._groups
        return twin

    def _has(self, name: str) -> bool:
        if name in self._live or name in self._spent or name in self.pinned or name in self.inputs:
            return True
        return name not in self.graph.producers or self.graph.tensors[name].is_constant

    def _get(self, name: str) -> Value:
        for store in (self.pinned, self._live, self._spent, self.inputs):
            if name in store:
                return store[name]
        tensor = self.graph.tensors[name]
        return self._fill(name) if self._fill and not tensor.is_constant else tensor.read()

    def _runs(self, node: Node) -> bool:
        return not all(self.graph.tensors[name].is_constant for name in node.writes)

    def _readers(self, name: str) -> set[Node]:
        """The ops that have still to read a tensor."""
        if name not in self._waiting:
            self._waiting[name] = set(filter(self._runs, self.graph.readers[name]))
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
        while self._spent_bytes > self._budget and len(self._spent) > len(results) + 1:
            self.forget([next(iter(self._spent))])


def _nbytes(value: Value | None) -> int:
    return getattr(value, "nbytes", 0)
