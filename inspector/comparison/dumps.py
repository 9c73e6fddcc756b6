"""Comparing a model with the tensors that a device dumped while running it."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.files import PathLike, file_name
from inspector.base.text import count
from inspector.comparison.align.by_dump_names import name_entries
from inspector.comparison.align.fingerprints import relative_l2_error
from inspector.comparison.align.layouts import SAME, Dims, Layout, channel_orders, layouts
from inspector.comparison.align.topology import Topology
from inspector.comparison.comparator import Comparator
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.dump_files import Reader, dump_names, open_dump
from inspector.comparison.execute.runner import Group, Value, reads_of
from inspector.comparison.execute.samples import only_sample
from inspector.comparison.execute.sides import Activations, Side
from inspector.comparison.options import Choice, check_tolerance, side_for
from inspector.comparison.report import Report, some
from inspector.comparison.segments import Link, Segment
from inspector.graph import Graph, Tensor
from inspector.runtimes.inputs import Inputs
from inspector.runtimes.runtime import Arrays

_CLOSE, _EQUAL = 0.3, 1e-5
_FUSED = 3


def compare_dump(
    graph: Graph,
    dump: PathLike | Mapping[str, ArrayLike],
    inputs: Inputs | None = None,
    *,
    runtime: Choice = None,
    tolerance: float | None = None,
) -> Report:
    """Compare dumped tensors with the model's. `inputs` are those that the device had, unless the dump holds them too.

    For the isolated error, the ops between two dumped tensors are fed the device's own values.
    """
    check_tolerance(tolerance)
    graph.check_usable()
    title = "the dump" if isinstance(dump, Mapping) else Path(dump).name
    side = side_for(graph, runtime)
    readers, keys, unread = name_entries(graph, open_dump(dump), title)
    if not set(keys) - set(graph.inputs):
        example = next((name for tensor, name in dump_names(graph).items() if tensor not in graph.inputs), "conv1")
        raise InputError(f"{title}: nothing in it is named after a layer of {graph.title}, as {example}.npy would be.")
    store = DumpSide(graph, readers, keys)
    sample = only_sample(graph, store.dumped_inputs(title) if inputs is None else inputs)
    store.find_layouts(ActivationCache(side.runner, sample.arrays))
    _resolve_fused_names(store, ActivationCache(side.runner, sample.arrays))
    side.looks_back = True
    comparator = Comparator(side, store, list(_segments(store)), [sample], tolerance)
    comparator.run()
    return comparator.report((graph.title, title), notes=(*unread, *_notes(store)))


class DumpSide(Side):
    """The dumped tensors, read on demand and arranged as the model has them."""

    def __init__(self, graph: Graph, readers: Mapping[str, Reader], keys: dict[str, str]) -> None:
        self.graph, self.readers, self.keys = graph, readers, keys
        self.layouts: dict[str, Layout] = {}
        self.passed_over: dict[str, str] = {}
        """Entries that are named after a tensor, and the entry that was compared in place of each."""

    def describe(self) -> str:
        return "the device"

    def activations(self, inputs: Arrays, reference: Activations | None = None) -> Activations:
        assert reference is not None  # A raw file has no shape of its own.
        return _DumpedTensors(self, {key: name for name, key in self.keys.items()}, reference)

    def raw(self, name: str, shape: Dims | None) -> np.ndarray:
        return self.readers[self.keys[name]](Tensor(name, self.graph.tensors[name].dtype, shape))

    def read(self, name: str, like: Value) -> np.ndarray:
        shape = getattr(like, "shape", None)
        values = self.raw(name, shape)
        return values if shape is None else self.layouts.get(name, SAME).to_a(values, shape)

    def feeds(self, cache: ActivationCache, nodes: Group) -> dict[str, Value]:
        """The inputs of these ops as the device had them. The model's own replaces one of the wrong shape."""
        feeds = cache.feeds(nodes)
        for name, own in feeds.items():
            if name in self.keys and name not in self.graph.inputs:
                dumped = self.read(name, own)
                if dumped.shape == getattr(own, "shape", dumped.shape):
                    feeds[name] = cache.runner.typed(name, dumped)
        return feeds

    def behind(self, topology: Topology, name: str) -> Group:
        """The ops that compute a tensor from the dumped ones before it."""
        key = self.keys.pop(name, None)
        nodes, _ = topology.behind(name, self.keys)
        if key is not None:
            self.keys[name] = key
        return nodes

    def dumped_inputs(self, title: str) -> dict[str, np.ndarray]:
        arrays = {}
        for name in self.graph.inputs:
            if name not in self.keys:
                raise InputError(f"{title}: does not hold the input {name!r}. Give the inputs that the device had.")
            tensor = self.graph.tensors[name]
            dims = tuple(size if isinstance(size, int) else 1 for size in tensor.shape or ())
            values = self.raw(name, dims)
            layout = None if tensor.shape is None else next(layouts(dims, values.shape), None)
            arrays[name] = layout.to_a(values, dims) if layout else values
        return arrays

    def find_layouts(self, cache: ActivationCache) -> None:
        """Give each tensor the layout (NCHW, NHWC...) that fits the model's values, or else the dump's commonest."""
        votes: Counter[tuple[int, Dims | None]] = Counter()
        doubtful = {}
        for name in (name for node in self.graph.nodes for name in node.writes if name in self.keys):
            if not isinstance(want := cache[name], np.ndarray):
                continue
            got = self.raw(name, want.shape)
            forms = _forms(want, got)
            distances = [relative_l2_error(want, got, form) for form in forms] if len(forms) > 1 else []
            if distances and min(distances) < min(_CLOSE, max(distances) / 2):
                self.layouts[name] = forms[int(np.argmin(distances))]
                votes[want.ndim, self.layouts[name].axes] += 1
            elif forms:
                doubtful[name] = want.ndim, forms
        for name, (rank, forms) in doubtful.items():
            self.layouts[name] = forms[int(np.argmax([votes[rank, form.axes] for form in forms]))]


def _notes(store: DumpSide) -> Iterator[str]:
    for key, other in store.passed_over.items():
        yield f"{other!r} was compared in place of {key!r}, which seems to hold only a part of that op's work."
    if unused := sorted(store.readers.keys() - store.keys.values() - store.passed_over.keys()):
        yield f"{count(len(unused), 'dumped tensor')} matched no layer: {some(list(map(repr, unused)))}."
    if absent := [name for name in store.graph.outputs if name not in store.keys]:
        yield f"The dump lacks the output {absent[0]!r}: the ops after its last tensors were not compared."
    if any(layout.axes for layout in store.layouts.values()):
        yield "The dump holds tensors with their channels in another place than the model does."


class _Fit(NamedTuple):
    """How far a dumped tensor, in some layout, is from one of the model's."""

    distance: float
    name: str
    key: str
    layout: Layout


def _resolve_fused_names(store: DumpSide, cache: ActivationCache) -> None:
    """A device's layer may be only part of the op that it is named after, or that op fused with the next.

    The op `bn` may end in the layer `bn/scale`, and the layer `conv` may hold the ReLU's result. A name moves only if
    the values then agree far better.
    """
    topology, keys = Topology(store.graph, everything=True), store.keys
    spare = sorted((file_name(key), key) for key in store.readers.keys() - keys.values())
    for name in [name for node in topology.nodes for name in node.writes if name in keys]:
        key, stem = keys[name], file_name(keys[name])
        first, last = (bisect(spare, (stem + sign,)) for sign in "_`")  # The backtick sorts right after the underscore.
        parts = [part for _, part in spare[first:last]]
        results = [name, *_followers(topology, name, keys)]
        if not parts and len(results) == 1:
            continue
        del keys[name]
        nodes = store.behind(topology, results[-1])
        wanted = cache.runner.run(nodes, store.feeds(cache, nodes), results)
        fits = []
        for result, part in product(results, [key, *parts]):
            if isinstance(want := wanted[result], np.ndarray):
                got = store.readers[part](Tensor(result, want.dtype, want.shape))
                fits += [_Fit(relative_l2_error(want, got, form), result, part, form) for form in _forms(want, got)]
        plain = min((fit.distance for fit in fits if (fit.name, fit.key) == (name, key)), default=math.inf)
        best = min(fits, key=lambda fit: fit.distance, default=None)
        if best and plain > _EQUAL and best.distance < plain / (2 if best.name == name else 10):
            if best.key != key:
                store.passed_over[key] = best.key
            name, key = best.name, best.key
            store.layouts[name] = best.layout
        keys[name] = key


def _followers(topology: Topology, name: str, dumped: Container[str]) -> Iterator[str]:
    """The results of the few light ops that alone follow a tensor, and were not dumped."""
    for _ in range(_FUSED):
        readers = topology.readers(name)
        if len(readers) != 1 or readers[0].traits.heavy or topology.reads(readers[0]) != [name]:
            return
        if (name := readers[0].writes[0]) in dumped:
            return
        yield name


def _forms(want: np.ndarray, got: np.ndarray) -> list[Layout]:
    forms = list(layouts(want.shape, got.shape))
    if forms and got.ndim < 2:  # A flat file does not say where its channels are.
        forms += [Layout(axes, got.shape) for axes in channel_orders(want.ndim)[:1]]
    return forms


@dataclass(frozen=True)
class _DumpedTensors:
    store: DumpSide
    names: Mapping[str, str]
    reference: Activations

    def __getitem__(self, key: str) -> Value:
        return self.store.read(self.names[key], self.reference[self.names[key]])


def _segments(store: DumpSide) -> Iterator[Segment]:
    graph, keys, topology = store.graph, store.keys, Topology(store.graph, everything=True)
    for name in [name for node in topology.nodes for name in node.writes if name in keys]:
        nodes = store.behind(topology, name)
        feeds = tuple(
            Link(read, keys[read]) for read in reads_of(graph, nodes) if read in keys and read in graph.producers
        )
        yield Segment(nodes, (), feeds, (Link(name, keys[name]),), tuple(node.name for node in nodes), (keys[name],))
