"""The pieces into which two models are cut, so that each piece of one can be held to its piece of the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from inspector.comparison.align.layouts import SAME, Layout
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Failure, Group, Value, reads_of
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.comparison.numerics.tolerances import Judge, float_types


@dataclass(frozen=True, slots=True)
class Link:
    """A tensor of side a, and the tensor of side b that stands for it."""

    a: str
    b: str
    layout: Layout = SAME


@dataclass(frozen=True, slots=True)
class Sides:
    """Both models, running on one sample."""

    a: ActivationCache
    b: ActivationCache
    tolerance: float | None
    accumulates: bool = True
    """Whether side b also runs on its own tensors. A verdict needs only side a's."""


Pair = tuple[Value, Value]
"""What side a expects and what side b gives, in side a's layout."""


@dataclass(frozen=True, slots=True)
class Trial:
    """What a segment gave on one sample, for each of its results."""

    judge: Judge
    isolated: Mapping[Link, Pair]
    accumulated: Mapping[Link, Pair] = field(default_factory=dict)
    feeds_b: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Segment:
    """Ops of both sides that should give equal `results` from equal `feeds`. Either side may have none."""

    a: Group
    b: Group
    feeds: tuple[Link, ...]
    results: tuple[Link, ...]
    names_a: tuple[str, ...]
    """What the report calls side a's ops."""
    names_b: tuple[str, ...]
    step: int | None = None
    known: tuple[Verdict, str] | None = None
    """The verdict and its reason, where no run is needed to tell."""
    is_quiet: bool = False
    """Whether it gets a row in the report only when something is wrong."""
    is_constant: bool = False
    """Whether it gives the same on every sample."""
    expected_error: float = 0.0
    """The relative error that a conversion's step brings by design."""

    def trial(self, sides: Sides) -> Trial:
        feeds_a = sides.a.feeds(self.a)
        own = self._own_feeds(sides)
        feeds_b = own | {link.b: laid_out(link, sides.a[link.a], own.get(link.b)) for link in self.feeds}
        want = {link: sides.a[link.a] for link in self.results}
        types = frozenset(float_types(sides.b.graph, self.b))
        tolerance = sides.tolerance
        if tolerance is None and self.expected_error > tolerance_of(np.float32, *types):
            tolerance = self.expected_error
        judge = Judge(sides.a.runner, self.a, feeds_a, self.b, types, tolerance)
        accumulated = {}
        if sides.accumulates:
            accumulated = {link: _pair(link, want[link], sides.b[link.b]) for link in self.results}
            if all(_is_equal(own[name], feeds_b[name]) for name in own):
                return Trial(judge, accumulated, accumulated, feeds_b)
        got = feeds_b | sides.b.runner.run(self.b, feeds_b, [link.b for link in self.results])
        isolated = {link: _pair(link, want[link], got[link.b]) for link in self.results}
        return Trial(judge, isolated, accumulated, feeds_b)

    def _own_feeds(self, sides: Sides) -> dict[str, Value]:
        """Side b's own values for what its ops read. Unless it accumulates, only where side a's cannot stand in."""
        written = {name for node in self.b for name in node.writes}
        passed_on = [link.b for link in self.results if link.b not in written]
        replaced = () if sides.accumulates else {link.b for link in self.feeds if link.layout == SAME}
        return {name: sides.b[name] for name in (*reads_of(sides.b.graph, self.b), *passed_on) if name not in replaced}


def laid_out(link: Link, value: Value, like: Value | None = None) -> Value:
    """Side a's value as side b holds it."""
    return link.layout.to_b(value, getattr(like, "shape", None)) if isinstance(value, np.ndarray) else value


def _pair(link: Link, want: Value, got: Value) -> Pair:
    if isinstance(want, np.ndarray) and isinstance(got, np.ndarray):
        return want, link.layout.to_a(got, want.shape)
    return _tensor(want), _tensor(got)


def _tensor(value: Value) -> Value:
    """A sequence is compared as its items, end to end."""
    if isinstance(value, np.ndarray | Failure):
        return value
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return np.concatenate([item.reshape(-1) for item in value] or [np.zeros(0)])
    return np.array(repr(value), object)


def _is_equal(a: Value, b: Value) -> bool:
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return a is b
    return a.shape == b.shape and np.array_equal(a.flat[:64], b.flat[:64]) and np.array_equal(a, b)
