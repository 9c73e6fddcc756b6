"""How near a float32 model's tensors come to the limits of float16 or bfloat16."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inspector.base.progress import track
from inspector.base.text import count, escape, printable
from inspector.graph import Graph, Node
from inspector.graph.quantization import finfo
from inspector.runtimes.runtime import Arrays, Runtime

MASK = 9.9e3
"""In a masked tensor, a value from minus this downwards stands for minus infinity."""

MARGIN = 2
"""Other inputs give other values, so a tensor should stay this many times below the type's limit."""

SEEDED = "Only seeded inputs were run, so the figures mean little. Give real ones (--inputs)."

_SMALL = 1 << 24
_SATURATING = ("Softmax", "Sigmoid", "Exp", "Tanh")
_CARRYING = ("Eltwise", "Sub", "Mul", "Div", "Where", "Max", "Min", "Clip", "Trilu", "Gather", "Pad", "CastLike")
_SHOWN = 12


def masked_tensors(graph: Graph) -> set[str]:
    """The huge constants of attention masks, and the tensors that carry them until a Softmax turns them into zeros."""

    def carries(node: Node) -> bool:
        return node.traits.copies or node.traits.family in _CARRYING

    ending: set[str] = set()
    for node in reversed(graph.nodes):
        for name in node.reads:
            readers = graph.readers[name]
            if name not in graph.outputs and all(
                reader.traits.family in _SATURATING
                or reader.traits.reads_shape
                or (carries(reader) and ending.issuperset(reader.writes))
                or all(graph.tensors[result].dtype == bool for result in reader.writes)
                for reader in readers
            ):
                ending.add(name)
    floats = {name for name in ending if graph.tensors[name].dtype == np.float32}
    found = {name for name in floats if name in graph.inputs}
    constants = (graph.tensors[name] for name in floats if graph.tensors[name].is_constant)
    found |= {t.name for t in constants if t.nbytes < _SMALL and np.abs(t.read()).max(initial=0) >= MASK}
    for node in graph.nodes:
        is_filled = node.traits.category == "constant" and "value" in node.attrs and not floats.isdisjoint(node.writes)
        if (carries(node) and not found.isdisjoint(node.reads)) or (is_filled and np.min(node.attrs["value"]) < -MASK):
            found.update(floats.intersection(node.writes))
    return found - {name for name in graph.inputs if name in found and _is_only_saturated(graph, name)}


def _is_only_saturated(graph: Graph, name: str) -> bool:
    return all(reader.traits.family in _SATURATING for reader in graph.readers[name])


def divisors(graph: Graph) -> set[str]:
    """The tensors that must not round to zero, as they are divided by, or their logarithm or its root is taken."""
    found: set[str] = set()
    for node in reversed(graph.nodes):
        if node.traits.family != "Sqrt" or not found.isdisjoint(node.writes):
            roles = node.traits.roles
            found.update(name for index, name in enumerate(node.inputs) if roles.get(index) == "positive")
    return found


@dataclass(frozen=True, slots=True)
class Range:
    """The magnitudes in a tensor, over all samples. Masks and values that are not finite are left out."""

    largest: float = 0.0
    least_divisor: float = math.inf
    """If the tensor is divided by, its smallest magnitude above zero."""


@dataclass(frozen=True, slots=True)
class OpHeadroom:
    name: str
    op: str
    largest: float
    """The largest magnitude in its results and its weights."""
    headroom: float
    """The type's limit over `largest`. Below 1, the op overflows."""
    risk: str
    """Why the op is not safe in the type, as a sentence; or nothing."""

    def __str__(self) -> str:
        return self.risk or f"{magnitude(self.headroom)}×, with values up to {magnitude(self.largest)}"


@dataclass(frozen=True, eq=False, repr=False)
class Headroom:
    graph: Graph
    dtype: np.dtype
    ranges: Mapping[str, Range]
    """Of each float32 tensor."""
    masked: frozenset[str]
    is_seeded: bool

    @property
    def limit(self) -> float:
        return float(finfo(self.dtype).max)

    def risk(self, name: str) -> str:
        """Why the type cannot safely hold a tensor, as a clause; or nothing."""
        found, least = self.ranges.get(name, Range()), float(finfo(self.dtype).smallest_normal)
        tensor = self.graph.tensors[name]
        if found.largest * MARGIN > self.limit:
            how = "which overflows" if found.largest > self.limit else "over half of"
            return f"reaches {magnitude(found.largest)}, {how} {self.dtype}'s limit of {magnitude(self.limit)}"
        if found.least_divisor < least:
            return f"is a divisor as small as {found.least_divisor:.3g}, which underflows {self.dtype}'s {least:.3g}"
        if 0 < found.largest < least and not (tensor.is_constant and self._is_only_added(name)):
            return f"is at most {found.largest:.3g}, which underflows {self.dtype}'s {least:.3g}"
        return ""

    def _is_only_added(self, name: str) -> bool:
        """An epsilon or a tiny bias matters only where the sum is as small, and the sum has a range of its own."""
        readers = self.graph.readers[name]
        return all(n.traits.family in ("Eltwise", "Sub", "Max", "Clip") or name in n.inputs[2:] for n in readers)

    @cached_property
    def ops(self) -> tuple[OpHeadroom, ...]:
        """Each op that computes floats, the least headroom first."""
        rows, tensors = [], self.graph.tensors
        for node in self.graph.nodes:
            if any(name in self.ranges and not tensors[name].is_constant for name in node.writes):
                names = [*node.writes, *(name for name in node.reads if tensors[name].is_constant)]
                largest = max(self.ranges.get(name, Range()).largest for name in names)
                risk = next((f"{name!r} {risk}." for name in names if (risk := self.risk(name))), "")
                rows.append(
                    OpHeadroom(node.name, node.op, largest, self.limit / largest if largest else math.inf, risk)
                )
        return tuple(sorted(rows, key=lambda row: (not row.risk, row.headroom)))

    @property
    def ok(self) -> bool:
        return not any(row.risk for row in self.ops)

    def _headline(self) -> str:
        risky = sum(bool(row.risk) for row in self.ops)
        return f"{self.graph.title} in {self.dtype}: {risky:,} of {count(len(self.ops), 'op')} at risk"

    def table(self, most: int | None = None) -> list[list[str]]:
        """The headings, and a row for each of the first ops."""
        rows = ([r.name, r.op, magnitude(r.largest), f"{magnitude(r.headroom)}×", r.risk] for r in self.ops[:most])
        return [["Name", "Op", "Largest", "Headroom", "Risk"], *rows]

    def summary(self) -> str:
        return printable("\n".join([self._headline(), *[SEEDED] * self.is_seeded]))

    def __repr__(self) -> str:
        return f"<Headroom of {self._headline()}>"

    def _repr_html_(self) -> str:
        headings, *rows = self.table(_SHOWN)
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        lines = ["".join(cell("th", text) for text in headings)]
        lines += ["".join(cell("td", escape(text)) for text in row) for row in rows]
        table = "".join(f"<tr>{line}</tr>" for line in lines)
        return f"<b>{escape(self._headline())}</b><table>{table}</table>{SEEDED * self.is_seeded}"


def magnitude(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"


def measure_headroom(
    graph: Graph, runtime: Runtime, samples: Iterable[Arrays], dtype: np.dtype, *, is_seeded: bool
) -> Headroom:
    floats = [
        name for name, t in graph.tensors.items() if t.dtype == np.float32 and (graph.readers[name] or not t.data)
    ]
    masked, divided, ranges = masked_tensors(graph), divisors(graph), dict[str, Range]()

    def record(name: str, values: np.ndarray) -> None:
        largest = max(-values.min(initial=0), values.max(initial=0))
        if name in masked or not np.isfinite(largest):
            is_mask = (np.abs(values) >= MASK if graph.tensors[name].is_constant else values <= -MASK) & (
                name in masked
            )
            largest = np.abs(values).max(initial=0, where=np.isfinite(values) & ~is_mask)
        least = np.abs(values).min(initial=np.inf, where=np.abs(values) > 0) if name in divided else np.inf
        known = ranges.get(name, Range())
        ranges[name] = Range(max(known.largest, float(largest)), min(known.least_divisor, float(least)))

    for name in floats:
        if graph.tensors[name].is_constant:
            record(name, graph.tensors[name].read())
    session = runtime.open(graph, [name for name in floats if name not in ranges])
    for arrays in track(list(samples), "Measuring ranges"):
        for name, values in session(arrays):
            record(name, values)
    return Headroom(graph, dtype, ranges, frozenset(masked), is_seeded)
