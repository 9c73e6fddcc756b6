"""Segments whose side b rounds. Side a's ops get the same roundings, and what differs then is a fault."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from inspector.comparison.align.layouts import Dims, Layout
from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.comparison.findings import Clue, Verdict
from inspector.comparison.numerics.metrics import Check, distance, local_scale, measure, tolerance_of, verdict_on
from inspector.comparison.numerics.tolerances import Judge
from inspector.comparison.precision.weights import RoundedWeight
from inspector.comparison.segments import Link, Segment, Sides, Trial
from inspector.graph import Graph, Tensor
from inspector.graph.quantization import Quantizer, Rounding, finfo, is_half
from inspector.runtimes.headroom import MASK, divisors, masked_tensors

Roundings = tuple[Rounding, ...]

_FLOAT_RTOL = 1e-4
"""Integer kernels sum exactly and float ones do not, so they agree only as well as a long sum does."""

_CEILING_MARGIN = 1.01
"""More than a step of 8 bits."""

_LOST = 0.25
"""A divisor that is off by this fraction of itself has underflowed."""


@dataclass(frozen=True, slots=True)
class Encoded(Layout):
    """Side b holds the tensor in a narrow type."""

    quantizer: Quantizer = field(kw_only=True, compare=False)

    def to_b(self, values: np.ndarray, like: Dims | None = None) -> np.ndarray:
        return self.quantizer.encode(values)

    def to_a(self, values: np.ndarray, shape: Dims) -> np.ndarray:
        return self.quantizer.decode(values)


def rounded(values: Any, roundings: Iterable[Rounding]) -> Any:
    if isinstance(values, np.ndarray) and values.dtype == np.float32:
        for rounding in roundings:
            values = rounding.quantizer.round(values)
    return values


def with_weights(
    runner: Runner, nodes: Group, weights: Iterable[Tensor], results: Iterable[str] | None = None
) -> Runner:
    """A runner of only these ops, with other values for some weights."""
    part = runner.graph.part(nodes, results)
    return Runner(replace(part, tensors={**part.tensors, **{t.name: t for t in weights}}, basis=None), runner.runtime)


@dataclass(frozen=True, eq=False, kw_only=True)
class RoundedSegment(Segment):
    operands: Mapping[str, Roundings]
    """By side a's tensor, what side b has done to it when its ops read it."""
    rounded: Mapping[Link, Roundings] = field(default_factory=dict)
    """What side b does to each result."""
    weights: tuple[RoundedWeight, ...] = ()
    slack: float = 0.0
    """The steps of the roundings that have no place on side a, such as that of a folded bias."""
    misreads: tuple[Clue, ...] = ()
    plain: Segment | None = None
    """The same segment with the dequantized model as side b."""
    masked: frozenset[str] = frozenset()
    divisors: frozenset[str] = frozenset()
    ceiling: tuple[float, Clue] | None = None
    """Where side a ends in a Relu and side b in a Relu6 or another Clip: its upper bound, and the sentence for it."""

    @cached_property
    def is_scaled(self) -> bool:
        """Whether it computes with quantized values, and not only with narrow floats."""
        roundings = (r for chain in (*self.operands.values(), *self.rounded.values()) for r in chain)
        quantizers = (*(r.quantizer for r in roundings), *(weight.quantizer for weight in self.weights))
        return bool(self.slack) or any(quantizer.is_scaled for quantizer in quantizers)

    @cached_property
    def faults(self) -> tuple[Clue, ...]:
        """What is wrong with its scales and zero points, whatever the inputs."""
        return (*self.misreads, *(w.fault for w in self.weights if w.quantizer.is_scaled and w.fault))

    @cached_property
    def runners(self) -> dict[Runner, Runner]:
        """For side a's runner, one with side b's weights. Clearing it closes that session."""
        return {}

    def trial(self, sides: Sides) -> Trial:
        trial = super().trial(sides)
        return replace(trial, judge=RoundingJudge(**_fields(trial.judge), segment=self))

    def runner_for(self, exact: Runner) -> Runner:
        """Of side a's ops, with side b's quantized weights."""
        weights = [weight.rounded for weight in self.weights if weight.quantizer.is_scaled and not weight.fault]
        if weights and exact not in self.runners:
            self.runners[exact] = with_weights(exact, self.a, weights, dict.fromkeys(link.a for link in self.results))
        return self.runners.get(exact, exact)


def _fields(instance: Any) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in instance.__dataclass_fields__}


def as_rounded(segments: Iterable[Segment], a: Graph, b: Graph) -> list[Segment]:
    """A conversion's segments, where side b has narrow floats."""
    special = frozenset(masked_tensors(a)), frozenset(divisors(a))
    return [_narrow(s, b, *special) if type(s) is Segment and not s.known else s for s in segments]


def _narrow(segment: Segment, b: Graph, masked: frozenset[str], divisors: frozenset[str]) -> RoundedSegment:
    types = {link: b.tensors[link.b].dtype for link in segment.feeds}
    narrow = {k: Quantizer(t) for k, t in types.items() if t is not None and is_half(t)}
    feeds = tuple(replace(k, layout=Encoded(quantizer=narrow[k])) if k in narrow else k for k in segment.feeds)
    operands = {link.a: (Rounding(link.b, quantizer),) for link, quantizer in narrow.items()}
    fields = {**_fields(segment), "feeds": feeds}
    return RoundedSegment(**fields, operands=operands, masked=masked, divisors=divisors)


@dataclass(frozen=True, kw_only=True)
class RoundingJudge(Judge):
    """Its own fields are those of the exact ops. The figures of a sound layer are against those."""

    segment: RoundedSegment

    @cached_property
    def inner(self) -> Judge:
        """Of side a's ops with side b's roundings."""
        feeds = {name: rounded(value, self.segment.operands.get(name, ())) for name, value in self.feeds.items()}
        exact = {key: value for key, value in _fields(self).items() if key != "segment"}
        return Judge(**{**exact, "runner": self.segment.runner_for(self.runner), "feeds": feeds})

    @cached_property
    def expected(self) -> Mapping[str, Value]:
        inner = self.inner
        if not self.nodes or (inner.runner is self.runner and all(inner.feeds[n] is x for n, x in self.feeds.items())):
            return {}
        return inner.runner.run(self.nodes, inner.feeds, [link.a for link in self.segment.results])

    def target(self, name: str, want: np.ndarray) -> np.ndarray:
        """What side b should give, before it rounds its result."""
        expected = self.expected.get(name)
        return expected if isinstance(expected, np.ndarray) else want

    def check(self, name: str, want: np.ndarray, got: np.ndarray, sample: Any = None) -> Check:
        segment = self.segment
        if not segment.is_scaled and name not in segment.divisors and (outcome := self._if_close(want, got)):
            return outcome
        expected = self.target(name, want)
        if expected.shape != got.shape or not tolerance_of(want.dtype) or self.detects:
            return self.inner.check(name, expected, got, sample)
        if self.passes_ceiling(want):
            return Check(Verdict.DIFFERS, measure(want, got))
        if segment.is_scaled:
            return self._check_scaled(name, want, expected, got, sample)
        got = got.astype(want.dtype, copy=False)
        if name in segment.masked:
            is_mask = (expected <= -MASK) & (got <= -MASK / 2)
            expected, got = np.where(is_mask, 0, expected), np.where(is_mask, 0, got)
        outcome = self.inner.check(name, expected, got, sample)
        if outcome.ok and name in segment.divisors and self.underflows(expected, got).any():
            return replace(outcome, verdict=Verdict.DIFFERS, note="")
        return outcome

    def passes_ceiling(self, want: np.ndarray) -> bool:
        """A calibrated range may clip values that it never met. A bound that is part of the model may not."""
        ceiling = self.segment.ceiling
        return bool(ceiling and want.max(initial=0) > ceiling[0] * _CEILING_MARGIN)

    def _if_close(self, want: np.ndarray, got: np.ndarray) -> Check | None:
        """Most results in a narrow float are near enough to the exact ones, and need no further run."""
        if want.shape != got.shape or not is_half(got.dtype) or self.tolerance is not None:
            return None
        rtol, got = tolerance_of(got.dtype), got.astype(want.dtype)
        outcome = verdict_on(measure(want, got), rtol)
        return outcome if outcome.ok and (distance(want, got) <= rtol * local_scale(want)).all() else None

    def underflows(self, expected: np.ndarray, got: np.ndarray) -> np.ndarray:
        least = max((float(finfo(dtype).smallest_normal) for dtype in self.other_types), default=0)
        with np.errstate(invalid="ignore"):
            return (np.abs(expected) < least) & (np.abs(got - expected) > _LOST * np.abs(expected))

    def _check_scaled(self, name: str, want: np.ndarray, expected: np.ndarray, got: np.ndarray, sample: Any) -> Check:
        segment, step = self.segment, np.float32(self.segment.slack)
        roundings = next((chain for link, chain in segment.rounded.items() if link.a == name), ())
        for rounding in roundings:
            step = step + rounding.quantizer.step(expected)
        expected = rounded(expected, roundings)
        metrics, errors = (
            measure(want, got) if want.shape == got.shape else measure(expected, got),
            distance(expected, got),
        )
        rtol = max(_FLOAT_RTOL, tolerance_of(*self.other_types), self.tolerance or 0)
        allowed = step * 1.001 + rtol * metrics.scale
        is_ok = bool((errors <= allowed).all())
        if not (is_ok or roundings) and want.shape == got.shape:
            # An operand that is quantized at run time may round the other way here and there.
            explained = distance(want, expected)
            is_dynamic = any(r.quantizer.is_dynamic for chain in segment.operands.values() for r in chain)
            is_ok = (
                is_dynamic
                and float(np.mean(errors)) < 0.05 * float(np.mean(explained))
                and errors.max() < explained.max()
            )
            is_ok = is_ok or self.inner.check(name, expected, got, sample).ok
        tolerance = float(np.max(allowed)) / (metrics.scale or 1)
        if is_ok and not segment.faults:
            note = "The model's own scales explain the error." * (metrics.max_rel > tolerance)
            return Check(Verdict.OK, metrics, tolerance, note, weak=metrics.scale == 0)
        found = measure(expected, got)
        return Check(
            Verdict.NAN if found.nan_b + found.inf_b > found.nan_a + found.inf_a else Verdict.DIFFERS, found, tolerance
        )
