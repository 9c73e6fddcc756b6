"""Moving a dumped tensor's name to the op with which the device's layer really ends."""

import math
from bisect import bisect
from collections.abc import Container, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from inspector.base.files import file_name
from inspector.comparison.align.fingerprints import relative_l2_error
from inspector.comparison.align.layouts import Layout
from inspector.comparison.align.topology import Topology
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.dump_side import DumpSide, forms_of
from inspector.graph import Tensor

_EQUAL = 1e-5
_FUSED = 3


class _Fit(NamedTuple):
    """How far a dumped tensor, in some layout, is from one of the model's."""

    distance: float
    name: str
    key: str
    layout: Layout


def resolve_fused_names(store: DumpSide, cache: ActivationCache) -> None:
    """A device's layer may be only part of the op that it is named after, or that op fused with the next.

    The op `bn` may end in the layer `bn/scale`, and the layer `conv` may hold the ReLU's result. A name moves only if
    the values then agree far better.
    """
    topology, keys = Topology(store.graph, everything=True), store.keys
    spare = sorted((file_name(key), key) for key in store.spare)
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
                got = store.values(part, Tensor(result, want.dtype, want.shape))
                fits += [_Fit(relative_l2_error(want, got, form), result, part, form) for form in forms_of(want, got)]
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
