"""The pieces into which two models are cut, so that each piece of one can be held to its piece of the other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from inspector.comparison.align.layouts import SAME, Layout
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Failure, Group, Runner, Value, reads_of
from inspector.comparison.execute.sides import Activations
from inspector.comparison.findings import Layer, Metrics, Verdict
from inspector.comparison.numerics.detections import are_rows, measure_rows
from inspector.comparison.numerics.drift import NOTABLE, DriftJudge
from inspector.comparison.numerics.metrics import MASK, Check, distance, local_scale, measure, tolerance_of
from inspector.comparison.numerics.ties import EXACT_TIE, differ_by_definition
from inspector.comparison.numerics.tolerances import Judge, float_types

if TYPE_CHECKING:
    from inspector.comparison.execute.samples import Sample


@dataclass(frozen=True, slots=True)
class Link:
    """A tensor of side a, and the tensor of side b that stands for it."""

    a: str
    b: str
    layout: Layout = SAME


B = TypeVar("B", bound=Activations)


@dataclass(frozen=True)
class Sides(Generic[B]):
    """The activations of both sides on one sample."""

    a: ActivationCache
    b: B
    tolerance: float | None
    accumulates: bool = True
    """Whether side b also runs on its own tensors. A layer's verdict needs only side a's."""


Pair = tuple[Value, Value]
"""What side a expects and what side b gives, in side a's layout."""

Row = tuple[Link, Layer, Check]

_NAMED_OPS = 4


@dataclass(frozen=True, slots=True)
class Trial:
    """What a segment gave on one sample, for each of its results."""

    judge: Judge | DriftJudge
    isolated: Mapping[Link, Pair]
    accumulated: Mapping[Link, Pair] = field(default_factory=dict)
    feeds_b: Mapping[str, Value] = field(default_factory=dict)
    runner_b: Runner | None = None

    def exceeds(self, limit: float, *, above_only: bool = False) -> bool:
        """Whether the ops were fed a larger magnitude, or a NaN."""
        within = (x.max(initial=0) <= limit and (above_only or -x.min(initial=0) <= limit) for x in self._floats())
        return limit < np.inf and not all(within)

    @property
    def is_masked(self) -> bool:
        """Whether the ops were fed values that stand for minus infinity."""
        return any(x.min(initial=0) <= -0.99 * MASK for x in self._floats())

    def _floats(self) -> Iterator[np.ndarray]:
        return (x for x in self.judge.feeds.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")

    def layers(self, segment: "Segment", sample: "Sample", *, a_may_stop: bool = False) -> Iterator[Row]:
        """A row for each result. Unless `a_may_stop`, it is no finding when side a's ops cannot be run."""
        for link, (want, got) in self.isolated.items():
            if isinstance(want, Failure):
                outcome = _stopped("A", want, segment.a if a_may_stop else ())
            elif isinstance(got, Failure):
                outcome = _stopped(segment.side.upper(), got, segment.b)
            else:
                outcome = self.judge.check(link.a, want, got, sample)
                if outcome.flipped and self._is_no_rounding(segment, want, got):
                    outcome = Check(Verdict.DIFFERS, outcome.metrics, note=EXACT_TIE)
            layer = replace(
                segment.blank_layer(link, outcome.verdict, outcome.note),
                accumulated=outcome.metrics if self.accumulated is self.isolated else self._drift(link),
                isolated=outcome.metrics,
                tolerance=outcome.tolerance,
                shape_a=getattr(want, "shape", None),
                shape_b=getattr(got, "shape", None),
                weak=outcome.weak,
            )
            yield link, layer, outcome

    def _is_no_rounding(self, segment: "Segment", want: np.ndarray, got: np.ndarray) -> bool:
        """Whether elements that passed for a tie which rounding decided are none."""
        if not (isinstance(self.judge, Judge) and self.runner_b and want.shape == got.shape):
            return False
        differing = distance(want, got) > NOTABLE * local_scale(want) * bool(tolerance_of(want.dtype))
        return differ_by_definition(self.judge, self.runner_b, segment.b, differing)

    def _drift(self, link: Link) -> Metrics | None:
        want, got = self.accumulated.get(link, (None, None))
        if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
            return None
        if self.judge.detects and are_rows(want, got):
            return measure_rows(want, got, NOTABLE)
        return measure(want, got) if want.shape == got.shape else None


def _stopped(side: str, failure: Failure, own: Group) -> Check:
    stops_here = any(node.name == failure.node for node in own)
    reason = f"{side} stops at {failure.node!r}: {failure.reason}"
    return Check(Verdict.STOPPED if stops_here else Verdict.NOT_COMPARED, note=reason)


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

    side: str = "b"
    """The side whose ops `b` are."""

    def blank_layer(self, link: Link, verdict: Verdict, note: str) -> Layer:
        """A layer without figures. It is named after the first of its ops that does more than rearrange."""
        nodes, names = (self.a, {*self.names_a, *self.names_b}) if self.a else (self.b, set(self.names_b))
        named = [node for node in nodes if node.name in names] or nodes
        working = [node for node in named if not node.traits.rearranges] or named
        name = working[0].name if working else link.a
        op = " + ".join(node.op for node in named[:_NAMED_OPS]) + " + …" * (len(named) > _NAMED_OPS)
        return Layer(0, name, op, self.names_a, self.names_b, link.a, link.b, verdict, note=note, step=self.step)

    def again(self, sides: Sides) -> Trial:
        """A trial of this segment alone, for which the ops before it run in a few large groups."""
        sides.a.leap_to(self.a)
        if isinstance(sides.b, ActivationCache):
            sides.b.leap_to(self.b)
        return self.trial(sides)

    def trial(self, sides: Sides) -> Trial:
        """A side that can run a part of itself is fed the other side's tensors: side b if it can, or else side a."""
        return self._feeding_b(sides) if isinstance(sides.b, ActivationCache) else self._feeding_a(sides)

    def _feeding_a(self, sides: Sides) -> Trial:
        runner, feeds = sides.a.runner, sides.a.feeds(self.a)
        for link in self.feeds:
            own, given = paired(link, feeds[link.a], sides.b[link.b])
            # A tensor of the wrong shape is its own layer's fault, and feeds nothing.
            if isinstance(given, np.ndarray) and given.shape == getattr(own, "shape", given.shape):
                feeds[link.a] = runner.typed(link.a, given)
        got = {link: sides.b[link.b] for link in self.results}
        accumulated = {link: paired(link, sides.a[link.a], got[link]) for link in self.results}
        want = runner.run(self.a, feeds, [link.a for link in self.results])
        isolated = {link: paired(link, want[link.a], got[link]) for link in self.results}
        return Trial(Judge(runner, self.a, feeds, tolerance=sides.tolerance), isolated, accumulated)

    def _feeding_b(self, sides: Sides[ActivationCache]) -> Trial:
        feeds_a = sides.a.feeds(self.a)
        own = self._own_feeds(sides)
        feeds_b = own | {link.b: laid_out(link, sides.a[link.a], own.get(link.b)) for link in self.feeds}
        want = {link: sides.a[link.a] for link in self.results}
        precision = sides.b.runner.runtime.precision
        types = frozenset(float_types(sides.b.graph, self.b) | ({precision} if precision is not None else set()))
        tolerance = sides.tolerance
        if tolerance is None and self.expected_error > tolerance_of(np.float32, *types):
            tolerance = self.expected_error
        judge = Judge(sides.a.runner, self.a, feeds_a, self.b, types, tolerance)
        accumulated = {}
        if sides.accumulates:
            accumulated = {link: paired(link, want[link], sides.b[link.b]) for link in self.results}
            if all(_is_equal(own[name], feeds_b[name]) for name in own):
                return Trial(judge, accumulated, accumulated, feeds_b, sides.b.runner)
        got = feeds_b | sides.b.runner.run(self.b, feeds_b, [link.b for link in self.results])
        isolated = {link: paired(link, want[link], got[link.b]) for link in self.results}
        return Trial(judge, isolated, accumulated, feeds_b, sides.b.runner)

    def _own_feeds(self, sides: Sides) -> dict[str, Value]:
        """Side b's own values for what its ops read. Unless it accumulates, only where side a's cannot stand in."""
        written = {name for node in self.b for name in node.writes}
        passed_on = [link.b for link in self.results if link.b not in written]
        replaced = () if sides.accumulates else {link.b for link in self.feeds if link.layout.shape is None}
        return {name: sides.b[name] for name in (*reads_of(sides.b.graph, self.b), *passed_on) if name not in replaced}


def laid_out(link: Link, value: Value, like: Value | None = None) -> Value:
    """Side a's value as side b holds it."""
    return link.layout.to_b(value, getattr(like, "shape", None)) if isinstance(value, np.ndarray) else value


def paired(link: Link, want: Value, got: Value) -> Pair:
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
