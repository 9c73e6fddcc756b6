"""Deciding whether an isolated error is a fault, or what rounding does to these ops on these inputs.

Most results are simply within rtol of their local scale. The others get a second look: the reference runs again on
inputs that are nudged by about a rounding error, and an element may be off by as much as that moves it. This covers
ties, roundings that flip and ill-conditioned ops alike, and leaves the tolerance tight everywhere else.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from inspector.base.text import count
from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.detections import are_rows, check_rows
from inspector.comparison.numerics.metrics import (
    Check,
    check,
    distance,
    local_scale,
    measure,
    movement,
    tolerance_of,
    verdict_on,
)
from inspector.comparison.numerics.reruns import Reruns, float_feeds, requantizes
from inspector.comparison.numerics.scales import least_scale
from inspector.graph import Graph

if TYPE_CHECKING:
    from inspector.comparison.execute.samples import Sample

POINTWISE_FACTOR = 0.3
"""Ops that sum nothing get this much of the type's rtol."""

_ROW_FACTOR = 10
"""Boxes are decoded with exponentials, and pair up within this many times rtol."""

_ATOL_FACTOR = 0.1
"""Functions that runtimes approximate get this much of rtol as an absolute tolerance."""

_UNDERFLOW = 1e-30
_UNIT_ROUNDOFF = 2.0**-24
_LONG_SUM = 4096


def float_types(graph: Graph, nodes: Group) -> set[np.dtype]:
    dtypes = (graph.tensors[name].dtype for node in nodes for name in (*node.inputs[:1], *node.writes) if name)
    return {dtype for dtype in dtypes if dtype is not None and tolerance_of(dtype)}


@dataclass(frozen=True)
class Judge:
    """Judges results against what some of the reference's ops give for `feeds`."""

    runner: Runner
    nodes: Group
    feeds: Mapping[str, Value]
    others: Group = ()
    """The ops that gave the results."""
    other_types: frozenset[np.dtype] = frozenset()
    tolerance: float | None = None
    """The user's own rtol, in place of ours."""

    @cached_property
    def detects(self) -> bool:
        return any(node.traits.detecting for node in (*self.nodes, *self.others))

    def check(self, name: str, want: np.ndarray, got: np.ndarray, sample: "Sample | None" = None) -> Check:
        """`sample` tells whether values that the reference leaves undefined are left out. Without it, none are."""
        rtol, reruns = self._rtol(want, got), Reruns(self.runner, self.nodes, self.feeds, name)
        if self.detects and are_rows(want, got):
            return check_rows(want, got, _ROW_FACTOR * rtol if tolerance_of(want.dtype) else 0, reruns.nudged(rtol))
        if want.shape != got.shape:
            return check(want, got)
        metrics = measure(want, got)
        tolerance = rtol if tolerance_of(want.dtype) else self.tolerance or 0.0
        if tolerance and metrics.scale:
            atol = _ATOL_FACTOR * rtol if any(node.traits.approximated for node in self.nodes) else _UNDERFLOW
            tolerance = max(tolerance, atol / metrics.scale)
        outcome = verdict_on(metrics, tolerance)
        if outcome.ok and metrics.nan_a == want.size > 0 and self.feeds:
            return replace(outcome, verdict=Verdict.NOT_COMPARED, note="It is all NaN on both sides.", weak=True)
        if want.dtype.kind in "OSU" or (outcome.ok and metrics.max_abs <= rtol * least_scale(metrics.scale)):
            return outcome
        even_axes = self.nodes[-1].traits.even_axes if self.nodes else 0
        scale = local_scale(want, even_axes) if tolerance_of(want.dtype) else np.asarray(metrics.scale or 1)
        allowed = self._allowed(scale, outcome, rtol)
        if outcome.ok and metrics.max_abs <= allowed.min():
            return outcome
        return self._second_look(_Mismatches(want, got, outcome, scale, allowed), reruns, rtol, sample)

    def _rtol(self, want: np.ndarray, got: np.ndarray) -> float:
        if self.tolerance is not None:
            return self.tolerance
        rtol = tolerance_of(want.dtype, got.dtype, *float_types(self.runner.graph, self.nodes), *self.other_types)
        if rtol <= tolerance_of(np.float32) and all(node.traits.pointwise for node in self.nodes):
            return rtol * POINTWISE_FACTOR
        return rtol * max(1, math.sqrt(self._terms(want) / _LONG_SUM))

    def _terms(self, want: np.ndarray) -> int:
        """The length of the longest plain sum. Matrix products are summed in blocks, and round far less."""
        if not self._floats or all(node.traits.pointwise for node in self.nodes):
            return 1
        largest = max(self._floats.values(), key=np.size)
        if any(node.traits.statistics for node in self.nodes):
            return math.prod(largest.shape[2:])
        if any(node.traits.cumulative for node in self.nodes):
            return max(largest.shape, default=1)
        return 1 if any(node.traits.heavy for node in self.nodes) else largest.size // max(want.size, 1)

    @cached_property
    def _floats(self) -> dict[str, np.ndarray]:
        return float_feeds(self.feeds)

    def _allowed(self, scale: np.ndarray, outcome: Check, rtol: float) -> np.ndarray:
        """Each element's absolute tolerance."""
        if not outcome.tolerance:
            return np.zeros(())
        atol = _UNDERFLOW
        if any(node.traits.approximated for node in (*self.nodes, *self.others)):
            # Gelu and Swish multiply an approximation's error by their operand, until it saturates.
            atol = max(_ATOL_FACTOR * rtol, tolerance_of(np.float32))
        if rtol >= tolerance_of(np.float16):  # Devices flush subnormal numbers to zero.
            atol = max(atol, float(np.finfo(np.float16).smallest_normal))
        overall = _overall_tolerance(outcome)
        largest = outcome.metrics.scale if outcome.metrics else 0
        return np.maximum(rtol * scale, np.where(scale < largest, min(atol, overall), overall).astype(scale.dtype))

    def _second_look(self, mismatches: "_Mismatches", reruns: Reruns, rtol: float, sample: "Sample | None") -> Check:
        want = mismatches.want
        if mismatches.left:
            says_nothing = reruns.depends_on_nan(want)
            if sample and sample.ignores_nan:
                says_nothing |= np.isnan(want)
            else:
                says_nothing &= np.isfinite(mismatches.errors)
            if sample and sample.ignores_overflow:
                says_nothing |= reruns.depends_on_overflow(want)
            mismatches.leave_out(says_nothing)
        if not mismatches.left or np.isinf(mismatches.errors[mismatches.beyond]).any():
            return mismatches.verdict()
        # Adding the same number again and again rounds the same way each time, so the error grows with the length.
        drift = self._terms(want) * _UNIT_ROUNDOFF / 2 if any(map(_is_flat, self._floats.values())) else 0
        drift = max(drift, 2 * reruns.summation_error()) if rtol > tolerance_of(np.float64) else 0
        if tolerance_of(want.dtype):
            mismatches.allow(drift * mismatches.scale)
            mismatches.drift = drift
        mismatches.allow_movement(reruns.nudged(max(rtol, 4 * drift)), breaks_ties=reruns.ranks)
        if any(requantizes(self.runner.graph, node) for node in self.nodes):
            mismatches.allow_movement(reruns.with_nudged_scales(), breaks_ties=True)
        # A nudged weight may be a setting, such as a Resize's scale, so it excuses only what the overall scale would.
        if mismatches.left and mismatches.errors[mismatches.beyond].max() <= _overall_tolerance(mismatches.outcome):
            mismatches.allow_movement(reruns.with_nudged_weights(rtol), breaks_ties=False)
        return mismatches.verdict()


class _Mismatches:
    """The elements that are beyond their tolerance, as one reason after another explains them."""

    def __init__(self, want: np.ndarray, got: np.ndarray, outcome: Check, scale: np.ndarray, allowed: np.ndarray):
        self.want, self.got, self.outcome, self.scale, self.allowed = want, got, outcome, scale, allowed
        self.errors = distance(want, got)
        self.beyond = np.asarray(self.errors > allowed)
        self.total, self.flipped, self.undefined, self.drift = self.left, 0, 0, 0.0

    @property
    def left(self) -> int:
        return int(np.count_nonzero(self.beyond))

    def leave_out(self, elements: np.ndarray) -> None:
        self.undefined += int(np.count_nonzero(self.beyond & elements))
        self.beyond &= ~elements

    def allow(self, tolerance: np.ndarray) -> None:
        self.allowed = np.maximum(self.allowed, tolerance)
        self.beyond &= self.errors > self.allowed

    def allow_movement(self, reruns: Iterable[np.ndarray], *, breaks_ties: bool) -> None:
        """Excuse the elements that a rerun moves as far. It gives up early when most are still far off."""
        first = self.left
        for number, other in enumerate(reruns if first else ()):
            if other.shape == self.want.shape:
                excused = self.beyond & (self.errors - self.allowed <= movement(self.want, other))
                self.flipped += int(np.count_nonzero(excused & (breaks_ties or self._jumps_to(other))))
                self.beyond &= ~excused
            if not self.left or (number >= 3 and self.left > max(first / 2, 8) and not breaks_ties):
                break

    def _jumps_to(self, other: np.ndarray) -> np.ndarray | bool:
        """Where a rerun lands on side b's very value, as it does across a step and not along a steep slope."""
        if not tolerance_of(self.want.dtype):
            return True
        tolerance = np.maximum(self.allowed, _overall_tolerance(self.outcome))
        return (self.errors > 4 * tolerance) & (distance(self.got, other) <= np.minimum(tolerance, self.errors / 100))

    def verdict(self) -> Check:
        outcome, metrics = self.outcome, self.outcome.metrics
        assert metrics is not None
        if self.left and not outcome.ok:
            return outcome
        if self.left:
            ratios = np.where(self.beyond, self.errors / self.scale, 0)
            place = np.unravel_index(np.argmax(ratios), ratios.shape)
            note = (
                f"{count(self.left, 'element')} differ among values far smaller than the largest, {metrics.scale:.3g}: "
                f"at {list(map(int, place))} B has {self.got[place].item():.6g}, not {self.want[place].item():.6g}."
            )
            metrics = replace(metrics, max_rel=float(ratios[place]))
            return replace(outcome, verdict=Verdict.DIFFERS, metrics=metrics, note=note, weak=False)
        if outcome.ok:
            return outcome
        reasons = {
            "a tie or a rounding that went the other way": self.flipped,
            "rounding that these ops magnify": self.total - self.flipped - self.undefined,
            "values that A leaves undefined": self.undefined,
        }
        note = " ".join(f"The error in {count(n, 'element')} comes from {why}." for why, n in reasons.items() if n)
        is_weak = self.total > self.want.size / 2 and metrics.max_rel > 0.01
        summed = min(self.drift, metrics.max_rel)
        return Check(Verdict.OK, metrics, outcome.tolerance, note, is_weak, self.flipped, self.undefined, summed)


def _overall_tolerance(outcome: Check) -> float:
    """The absolute tolerance that the tensor's largest magnitude gives."""
    return outcome.tolerance * (outcome.metrics.scale or 1) if outcome.metrics else 0.0


def _is_flat(values: np.ndarray) -> bool:
    """Whether much of it is runs of one number, as the feature maps of a blank picture are."""
    flat = values.reshape(-1)
    return bool(np.count_nonzero((flat[1:] == flat[:-1]) & (flat[1:] != 0)) > np.count_nonzero(flat) / 4)
