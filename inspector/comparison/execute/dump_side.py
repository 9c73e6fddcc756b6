"""The tensors that a device dumped, as a side of a comparison."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from inspector.base.errors import InputError
from inspector.comparison.align.fingerprints import relative_l2_error
from inspector.comparison.align.layouts import SAME, Dims, Layout, channel_orders, layouts
from inspector.comparison.align.topology import Topology
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.dump_tools import DumpEntry
from inspector.comparison.execute.runner import Group, Value
from inspector.comparison.execute.sides import Activations, Side
from inspector.graph import Graph, Tensor
from inspector.runtimes.runtime import Arrays

CLOSE = 0.3
"""The relative L2 error within which a dumped tensor shows its layout."""

_KEPT_TEXT = 256 * 2**20


class DumpSide(Side):
    """The dumped tensors, read on demand and arranged as the model has them."""

    def __init__(self, graph: Graph, entries: Mapping[str, DumpEntry], keys: dict[str, str]) -> None:
        self.graph, self.entries, self.keys = graph, entries, keys
        self.title = "the device"
        self.rounded_inputs: dict[str, np.ndarray] = {}
        """Inputs as the device quantized them."""
        self._kept: dict[Hashable, np.ndarray] = {}
        self.layouts: dict[str, Layout] = {}
        self.passed_over: dict[str, str] = {}
        """Entries that are named after a tensor, and the entry that was compared in place of each."""

    def describe(self) -> str:
        return self.title

    def activations(self, inputs: Arrays, reference: Activations | None = None) -> Activations:
        assert reference is not None  # A raw file has no shape of its own.
        return _DumpedTensors(self, {key: name for name, key in self.keys.items()}, reference)

    def raw(self, name: str, shape: Dims | None) -> np.ndarray:
        return self.values(self.keys[name], Tensor(name, self.graph.tensors[name].dtype, shape))

    def values(self, key: str, like: Tensor) -> np.ndarray:
        """An entry as it is in its file. Text is slow to read, so the latest are kept."""
        entry = self.entries[key]
        assert entry.read is not None
        if entry.form not in ("text", "hex"):
            return entry.read(like)
        if (place := (key, like.shape, like.dtype)) not in self._kept:
            while sum(values.nbytes for values in self._kept.values()) > _KEPT_TEXT:
                del self._kept[next(iter(self._kept))]
            self._kept[place] = entry.read(like)
        return self._kept[place]

    @property
    def spare(self) -> list[str]:
        """The entries that stand for no tensor."""
        used = {*self.keys.values(), *self.passed_over}
        return [key for key in self.entries if key not in used]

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

    def dumped_inputs(self, title: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        arrays = {}
        for name in names:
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
            forms = forms_of(want, got)
            distances = [relative_l2_error(want, got, form) for form in forms] if len(forms) > 1 else []
            if distances and min(distances) < min(CLOSE, max(distances) / 2):
                self.layouts[name] = forms[int(np.argmin(distances))]
                votes[want.ndim, self.layouts[name].axes] += 1
            elif forms:
                doubtful[name] = want.ndim, forms
        for name, (rank, forms) in doubtful.items():
            self.layouts[name] = forms[int(np.argmax([votes[rank, form.axes] for form in forms]))]


def forms_of(want: np.ndarray, got: np.ndarray) -> list[Layout]:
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
        name = self.names[key]
        if name in self.store.rounded_inputs:
            return self.store.rounded_inputs[name]
        return self.store.read(name, self.reference[name])
