"""What runtimes that take a whole model at once have in common.

They run a graph in stages when the tensors asked for would not fit in memory together. When a stage fails, it is run
again one op at a time, which yields all that can be had and finds the op at fault.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from inspector.base.errors import InputError, RunError
from inspector.base.progress import track
from inspector.base.text import count, shape_text
from inspector.formats import with_shapes
from inspector.graph import FORMATS, Graph, Node, Tensor
from inspector.graph.sizes import shapes_differ
from inspector.graph.traversal import ReadsLeft, ancestors
from inspector.runtimes.runtime import Arrays, Runtime, Session

Loaded = Callable[[Arrays], Iterable[Any]]
"""Takes a graph's inputs, and gives its outputs in order. Its RunErrors hold only what the runtime said."""

_FEW = 8
"""For this many tensors, inferring their sizes to plan the stages would take longer than it saves."""


class StagedRuntime(Runtime):
    """A runtime that only needs to `load` a model and give its outputs. Any tensor can then be asked of it."""

    title = ""
    """What messages call it, if not by its name."""
    stage_bytes = 1 << 26
    """How much of the tensors asked for one stage may compute."""

    @abstractmethod
    def load(self, graph: Graph) -> Loaded:
        """Prepare a graph whose outputs are all computed by its nodes, and are in the order of those."""

    def open(self, graph: Graph, tensors: Sequence[str] | None = None) -> Session:
        self.check(graph)
        return _StagedSession(self, graph, graph.outputs if tensors is None else tensors)

    def check(self, graph: Graph) -> None:
        if graph.format not in self.formats:
            raise RunError(f"{graph.title}: {self.title or self.name} does not run {graph.format} models.")
        if absence := self.absence():
            raise RunError(absence)
        graph.check_usable()


class _StagedSession:
    def __init__(self, runtime: StagedRuntime, graph: Graph, wanted: Sequence[str]) -> None:
        self.runtime, self.wanted = runtime, dict.fromkeys(graph.tensor(name).name for name in wanted)
        self.graph = graph.part(ancestors(graph.nodes, self.wanted), self.wanted)
        self.shaped, self.title = self.graph, runtime.title or runtime.name
        self.reshapes = FORMATS[graph.format].reshapes_to_inputs
        self._kept: tuple[Loaded, tuple[str, ...]] | None = None
        """The model stays loaded between calls if it is one stage. With it are the names of its inputs."""

    def __call__(self, inputs: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        live = fitted(self.graph, inputs)
        self._reshape(live)
        # A net that reshapes is loaded at its inputs' sizes. Any other runs as it is written, dynamic axes and all.
        graph = self.shaped if self.reshapes else self.graph
        for name in self.wanted:
            if name not in graph.producers:
                yield name, live[name] if name in live else graph.tensors[name].read()
        stages = self._stages(graph)
        reads_left = ReadsLeft(name for node in graph.nodes for name in node.reads)
        for nodes in track(stages, f"Running on {self.title}"):
            todo = dict.fromkeys(name for node in nodes for name in node.writes if name in self.wanted)
            try:
                for name, values in self._run(graph, nodes, live, reads_left, keep=len(stages) == 1):
                    if name in todo:
                        del todo[name]
                        yield name, values
            except RunError as error:
                self._kept = None
                yield from ((name, values) for name, values in self._blame(graph, nodes, live, error) if name in todo)
            reads_left.release((name for node in nodes for name in node.reads), live)

    def _reshape(self, live: Arrays) -> None:
        shapes = {name: values.shape for name, values in live.items() if isinstance(values, np.ndarray)}
        is_needed = self.reshapes or len(self.wanted) > _FEW
        if is_needed and any(self.shaped.tensors[name].shape != shape for name, shape in shapes.items()):
            self.shaped = with_shapes(self.graph, shapes)
            self._kept = None if self.reshapes else self._kept

    def _stages(self, graph: Graph) -> list[list[Node]]:
        stages: list[list[Node]] = []
        size = 0
        for node in graph.nodes:
            if not stages or size > self.runtime.stage_bytes:
                stages.append([])
                size = 0
            stages[-1].append(node)
            size += sum(self.shaped.tensors[name].nbytes for name in node.writes if name in self.wanted)
        return stages

    def _run(
        self, graph: Graph, nodes: Sequence[Node], live: dict[str, Any], reads_left: Mapping[str, int], keep: bool
    ) -> Iterator[tuple[str, Any]]:
        """Yield the nodes' results that are wanted or read later. The latter are added to `live`."""
        reads = Counter(name for node in nodes for name in node.reads)
        later = {name for node in nodes for name in node.writes if reads_left[name] > reads[name]}
        outputs = [name for node in nodes for name in node.writes if name in later or name in self.wanted]
        if not outputs:
            return
        loaded, inputs = (keep and self._kept) or self._load(graph.part(nodes, outputs), live)
        self._kept = (loaded, inputs) if keep else None
        for name, values in _named(outputs, loaded({name: live[name] for name in inputs})):
            if name in later:
                live[name] = values
            yield name, values

    def _load(self, part: Graph, live: Arrays) -> tuple[Loaded, tuple[str, ...]]:
        part = _fed_from(part, live)
        return self.runtime.load(part), part.inputs

    def _blame(self, graph: Graph, nodes: Sequence[Node], live: Arrays, error: RunError) -> Iterator[tuple[str, Any]]:
        """Yield what the nodes give one at a time, and then raise for the one that fails, or else for them all."""
        live, culprit = dict(live), nodes[0] if len(nodes) == 1 else None
        reads_left = ReadsLeft(name for node in graph.nodes[graph.order[nodes[0].name] :] for name in node.reads)
        for node in track(nodes if culprit is None else (), "Looking for the op that fails"):
            try:
                yield from self._run(graph, [node], live, reads_left, keep=False)
            except RunError as own:
                culprit, error = node, own
                break
            reads_left.release(node.reads, live)
        culprit = culprit or graph.by_name.get(error.node or "")
        what = f"{culprit.name!r} ({culprit.op})" if culprit else "the model"
        message = f"{graph.title}: {self.title} cannot run {what}: {str(error).rstrip('.')}."
        raise RunError(message, culprit.name if culprit else None) from error


def _named(outputs: Sequence[str], results: Any) -> Iterator[tuple[str, Any]]:
    """What a loaded model gave, by name. It may compute each result only when that is asked for."""
    if isinstance(results, Mapping | np.ndarray) or not isinstance(results, Iterable):
        raise RunError(f"the function that `load` returns must give a list of outputs, not {type(results).__name__}")
    absent = object()
    for name, values in zip_longest(outputs, results, fillvalue=absent):
        if name is absent or values is absent:
            raise RunError(f"the function that `load` returns must give {count(len(outputs), 'output')}")
        yield str(name), values


def _fed_from(part: Graph, live: Arrays) -> Graph:
    """The part with every live tensor as an input, even a constant one, and with types and sizes filled in."""
    inputs = tuple(name for name in part.tensors if name in live and name not in part.producers)
    tensors = dict(part.tensors)
    for name in inputs:
        tensor, values = tensors[name], live[name]
        if isinstance(values, np.ndarray) and type(tensor) is Tensor:
            is_open = tensor.shape is None or FORMATS[part.format].reshapes_to_inputs
            tensors[name] = Tensor(name, values.dtype, values.shape if is_open else tensor.shape, label=tensor.label)
        elif tensor.is_constant:
            tensors[name] = replace(tensor, data=None)
    return replace(part, tensors=tensors, inputs=inputs)


def fitted(graph: Graph, inputs: Arrays) -> dict[str, Any]:
    """The graph's inputs, in its own types. Their shapes must fit, unless the format reshapes to its inputs."""
    if absent := [name for name in graph.inputs if name not in inputs]:
        raise InputError(f"{graph.title} needs values for its input {', '.join(map(repr, absent))}.")
    values, reshapes = {}, FORMATS[graph.format].reshapes_to_inputs
    for name in graph.inputs:
        tensor = graph.tensors[name]
        values[name] = value = inputs[name] if tensor.dtype is None else np.asarray(inputs[name], tensor.dtype)
        if not reshapes and tensor.shape is not None and shapes_differ(np.shape(value), tensor.shape):
            said = f"{name!r} has the shape {shape_text(np.shape(value))}, not {shape_text(tensor.shape)}"
            raise RunError(f"{graph.title}: the value given for {said}.")
    return values
