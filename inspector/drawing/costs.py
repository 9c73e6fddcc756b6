"""What each op costs: parameters, multiply-adds, and the memory of its results."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inspector.base.text import bytes_text, html_summary
from inspector.graph import Graph, Node, Tensor


class Cost(NamedTuple):
    """A figure is None where it depends on a size that is not known, or on the insides of an op."""

    parameters: int
    multiply_adds: int | None
    activation_bytes: int | None


def number_text(value: float) -> str:
    """`25.6 M`."""
    for unit in ("", " k", " M", " G"):
        if abs(value) < 999.5:
            return f"{value:.3g}{unit}"
        value /= 1000
    return f"{value:,.1f} T"


def time_text(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


@dataclass(frozen=True, eq=False, repr=False)
class Costs:
    """The costs of a graph's ops, by name: `Costs(graph)["conv1"].multiply_adds`. A dynamic batch axis counts as 1."""

    graph: Graph

    def __getitem__(self, name: str) -> Cost:
        node = self.graph.node(name)
        if name in self._constant_ops:
            return Cost(self._parameters[name], 0, 0)
        sizes = [self._bytes(self.graph.tensors[tensor]) for tensor in node.writes]
        known = [size for size in sizes if size is not None]
        return Cost(self._parameters[name], self._multiply_adds(node), sum(known) if known == sizes else None)

    @cached_property
    def by_op(self) -> Mapping[str, Cost]:
        return {node.name: self[node.name] for node in self.graph.nodes}

    def totals(self, names: Sequence[str] | None = None) -> list[tuple[str, str]]:
        """The sums over these ops, or all, as labelled text."""
        costs = self.by_op.values() if names is None else [self[name] for name in names]
        rows = []
        for index, (label, text) in enumerate(FIGURES.items()):
            known = [value for cost in costs if (value := cost[index]) is not None]
            if len(known) == len(costs):
                rows.append((label, text(sum(known))))
            else:
                rows.append((label, f"at least {text(sum(known))}" if sum(known) else "not known"))
        return rows

    @cached_property
    def _parameters(self) -> Counter[str]:
        """Each weight counts once, for the first op that computes with it. Indices and scalars are no parameters."""
        graph = self.graph
        user: dict[str, str] = {}
        for node in reversed(graph.nodes):
            onward = None
            if node.name in self._constant_ops:
                onward = next((user[name] for name in node.writes if name in user), None)
            user.update(dict.fromkeys(node.reads, onward or node.name))
        found: Counter[str] = Counter()
        for name, reader in user.items():
            tensor, producer = graph.tensors[name], graph.producers.get(name)
            is_weight = tensor.data is not None and (producer is None or not producer.reads)
            if is_weight and tensor.shape and tensor.is_fixed and tensor.dtype not in ("int64", "bool"):
                found[reader] += tensor.size
        return found

    @cached_property
    def _sizes(self) -> Mapping[str, int]:
        shapes = (self.graph.tensors[name].shape for name in self.graph.inputs)
        batches = {shape[0]: 1 for shape in shapes if shape and len(shape) > 1 and isinstance(shape[0], str)}
        return {**self.graph.sizes, **batches}

    @cached_property
    def _constant_ops(self) -> set[str]:
        producers, tensors = self.graph.producers, self.graph.tensors
        varying = {node.name for name, node in producers.items() if tensors[name].data is None}
        return {node.name for node in producers.values()} - varying

    def _dims(self, tensor: Tensor) -> list[int] | None:
        if tensor.shape is None:
            return None
        dims = [size if isinstance(size, int) else self._sizes.get(size or "", -1) for size in tensor.shape]
        return None if -1 in dims else dims

    def _bytes(self, tensor: Tensor) -> int | None:
        dims = self._dims(tensor)
        return None if dims is None or tensor.dtype is None else math.prod(dims) * tensor.dtype.itemsize

    def _multiply_adds(self, node: Node) -> int | None:
        if (formula := node.traits.multiply_adds) is None:
            return None if node.traits.category == "control" or (node.domain and not node.traits.no_products) else 0
        shapes = [self._dims(self.graph.tensors[name]) for name in (*node.reads, *node.writes[:1])]
        known = [dims for dims in shapes if dims is not None]
        if known != shapes or node.problems:
            return None
        try:
            return formula(node, known[:-1], known[-1])
        except (LookupError, ValueError):  # a model whose operands do not fit the op is still looked at
            return None

    def __repr__(self) -> str:
        return f"<Costs of {self.graph.title!r}: {', '.join(f'{v} {k.lower()}' for k, v in self.totals())}>"

    def _repr_html_(self) -> str:
        return html_summary(f"Costs of {self.graph.title}", self.totals())


FIGURES: Mapping[str, Callable[[float], str]] = {
    "Parameters": number_text,
    "Multiply-adds": number_text,
    "Activations": bytes_text,
}
"""What the fields of a Cost are called, in their order, and how each is worded."""
