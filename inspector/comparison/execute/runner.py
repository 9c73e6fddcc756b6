"""Running a few of a model's ops as a model of their own."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inspector import formats
from inspector.base.errors import InputError, RunError
from inspector.graph import FORMATS, Graph, Node, Shape, Tensor
from inspector.runtimes.runtime import Arrays, Runtime, Session

Group = tuple[Node, ...]
"""Ops that run together, in topological order."""

_Key = tuple[Group, tuple[str, ...], tuple[Shape | None, ...]]
"""A session's ops, its results and the shapes that it takes."""

_KEPT_WEIGHTS = 64 * 2**20
_KEPT_SESSIONS = 320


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
    """These ops as a model that takes these arrays, and computes its results even if they are constant."""
    part = graph.part(nodes, wanted)
    tensors, reshapes = dict(part.tensors), FORMATS[graph.format].reshapes_to_inputs
    for name in part.producers:
        tensors[name] = replace(tensors[name], data=None, shape=tensors[name].shape if reshapes else None)
    for name in part.inputs:
        if isinstance(values := feeds[name], np.ndarray):
            tensors[name] = replace(tensors[name], shape=_shape_for(tensors[name], values), dtype=values.dtype)
    sized = replace(part, tensors=tensors)
    if not reshapes or all(part.tensors[name].shape == feeds[name].shape for name in part.inputs):
        return sized
    return formats.with_shapes(sized, {name: feeds[name].shape for name in part.inputs})


def standalone_part(graph: Graph, nodes: Group, feeds: Arrays, outputs: Iterable[str]) -> Graph:
    """These ops as a model that could be saved: it has no file yet, and its shapes are inferred as far as they fit."""
    try:
        part = formats.with_shapes(with_inputs(graph, nodes, feeds, outputs), {})
    except InputError:  # Its shapes are the fault.
        part = graph.part(nodes, outputs)
    return replace(part, name=graph.title, files=())


def _shape_for(tensor: Tensor, values: np.ndarray) -> Shape | None:
    """The shape of the values, with the tensor's dynamic axes kept, so that one session serves any size."""
    if not isinstance(values, np.ndarray):
        return None
    if tensor.shape is None or len(tensor.shape) != values.ndim:
        return values.shape
    return tuple(size if isinstance(axis, int) else None for axis, size in zip(tensor.shape, values.shape, strict=True))


class Runner:
    """Runs groups of a model's ops on a runtime. It keeps the latest sessions, up to a budget of weights."""

    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        self.graph, self.runtime = graph, runtime
        self._outputs = frozenset(graph.outputs)
        self._sessions: OrderedDict[_Key, tuple[Session, int]] = OrderedDict()
        self._weight_bytes = 0

    @cached_property
    def fits(self) -> bool:
        """Whether the model is so small that all its sessions may stay open, for further runs to use."""
        tensors = self.graph.tensors.values()
        return all(tensor.is_fixed for tensor in tensors) and sum(tensor.nbytes for tensor in tensors) <= _KEPT_WEIGHTS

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
        except RunError as error:
            failure = Failure(str(error), self.graph.by_name.get(error.node or "", nodes[0]).name)
        except InputError as error:
            for tensor in self._weights(nodes):
                tensor.read()  # Weights that cannot be read are bad input, and no op's fault.
            failure = Failure(str(error), nodes[0].name)
        else:
            return results
        return dict.fromkeys(names, failure) | results

    def release(self, nodes: Iterable[Node] | None = None) -> None:
        """Close the sessions that begin with one of these ops, or else all."""
        ended = None if nodes is None else set(nodes)
        for key in [key for key in self._sessions if ended is None or key[0][0] in ended]:
            self._weight_bytes -= self._sessions.pop(key)[1]

    def _leaving(self, nodes: Group, wanted: Iterable[str]) -> tuple[str, ...]:
        if len(nodes) == 1:
            return nodes[0].writes
        inside, wanted, readers = set(nodes), set(wanted), self.graph.readers
        written = (name for node in nodes for name in node.writes)
        return tuple(n for n in written if n in wanted or n in self._outputs or not inside.issuperset(readers[n]))

    def _weights(self, nodes: Group) -> list[Tensor]:
        tensors = (self.graph.tensors[name] for node in nodes for name in node.reads)
        return [tensor for tensor in tensors if tensor.is_constant]

    def _session(self, nodes: Group, feeds: Arrays, names: tuple[str, ...]) -> Session:
        key = nodes, names, tuple(_shape_for(self.graph.tensors[name], values) for name, values in feeds.items())
        if key not in self._sessions:
            nbytes = sum(tensor.nbytes for tensor in self._weights(nodes))
            self._make_room(nbytes)
            self._sessions[key] = self.runtime.open(with_inputs(self.graph, nodes, feeds, names)), nbytes
            self._weight_bytes += nbytes
        self._sessions.move_to_end(key)
        return self._sessions[key][0]

    def _make_room(self, nbytes: int) -> None:
        while self._sessions and (self._weight_bytes + nbytes > _KEPT_WEIGHTS or len(self._sessions) >= _KEPT_SESSIONS):
            _, (_, freed) = self._sessions.popitem(last=False)
            self._weight_bytes -= freed
