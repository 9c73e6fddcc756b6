"""Telling a dump whose channels are last from one whose device skipped a Transpose. Their values are the same."""

from collections.abc import Iterator

import numpy as np

from inspector.comparison.align.fingerprints import relative_l2_error
from inspector.comparison.align.layouts import SAME, Layout
from inspector.comparison.align.topology import Topology
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.dump_side import CLOSE, DumpSide, forms_of
from inspector.graph import Graph


def drop_unproven_layouts(store: DumpSide, cache: ActivationCache) -> None:
    """A transposed tensor may have its channels moved only if tensors that no Transpose gave have theirs moved too."""
    transposed = _transposed(store.graph)
    moved = {name: layout.axes for name, layout in store.layouts.items() if layout.axes and name in store.keys}
    for axes in {axes for name, axes in moved.items() if name in transposed}:
        others = [name for name in store.graph.producers if name in store.keys and name not in transposed]
        if not _is_shown(len(axes), _orders(store, cache, others)):
            for name in (name for name in moved if len(moved[name]) == len(axes)):
                held = store.layouts[name].shape
                store.layouts[name] = Layout(None, held) if held and len(held) < 2 else SAME


def _is_shown(rank: int, orders: Iterator[tuple[int, bool]]) -> bool:
    """Tensors of other ranks count only where none of this rank tells."""
    seen = set()
    for order in orders:
        if order == (rank, True):
            return True
        seen.add(order)
    return (rank, False) not in seen and any(is_moved for _, is_moved in seen)


def _orders(store: DumpSide, cache: ActivationCache, names: list[str]) -> Iterator[tuple[int, bool]]:
    """The rank of each tensor whose values tell, and whether its channels are moved. Earlier faults do not count."""
    topology = Topology(store.graph, everything=True)
    for name in names:
        nodes = store.behind(topology, name)
        want = cache.runner.run(nodes, store.feeds(cache, nodes), [name]).get(name)
        if isinstance(want, np.ndarray) and len(forms := forms_of(want, got := store.raw(name, want.shape))) > 1:
            distances = [relative_l2_error(want, got, form) for form in forms]
            if min(distances) < min(CLOSE, max(distances) / 2):
                yield want.ndim, forms[int(np.argmin(distances))].axes is not None


def _transposed(graph: Graph) -> set[str]:
    """The results of Transposes, and what follows from them without any weights: that may be right in any order."""
    names, weighted = set[str](), set[str]()
    for node in graph.nodes:
        if node.traits.family == "Transpose":
            names.update(node.writes)
        elif node.traits.heavy or node.traits.family == "Pooling" or not weighted.isdisjoint(node.reads):
            weighted.update(() if node.traits.reads_shape else node.writes)
        elif not names.isdisjoint(node.reads):
            names.update(node.writes)
    return names
