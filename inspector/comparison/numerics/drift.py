"""Measuring how far rounding moves the results of many ops, to judge a run of them as a whole.

No fixed bound serves: some models magnify rounding a hundred thousand times. So the reference runs again with every
tensor perturbed by a few rounding errors. Another run may be off by about as much, in about as many elements.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from inspector.base.text import count
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.detections import are_rows, measure_rows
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
from inspector.comparison.numerics.reruns import requantizes, with_ties_moved
from inspector.graph import Graph
from inspector.graph.traversal import ancestors
from inspector.runtimes.runtime import Runtime

NOTABLE = 1e-3
"""From this relative error on, an output is not called the same, even where rounding explains the error."""

COARSE_RTOL, COARSE_LIMIT = 1e-2, 5e-2
"""A runtime that computes in float16 may be off by the first, plus what rounding every tensor to float16 is measured to
cause. Whatever the cause, no output may be off by more than the second, relative to its largest magnitude."""

_PERTURBATIONS = ((4, 0), (-4, 0), (4, None), (-4, None), (16, 1), (-16, 1), (16, None), (-16, None))
"""Each run's size in rounding errors, and the seed of its signs. Opposite runs cross a threshold from either side, and
those with no seed have one sign throughout, like the bias of a long sum."""

_MARGIN = 4
"""Two runs of one model differ by chance. An error may be so many times as large, in so many times as many elements."""

_HOPELESS = 1e3
"""No later run closes a gap of this ratio that two opposite runs have left."""

_SIGN_PERIOD = 65_521
_ULPS_IN_RTOL = 84
"""A float32 rounding error is this many times less than the type's rtol. Coarser types get as much as their rtol."""


@dataclass(frozen=True)
class DriftJudge:
    """Judges results against what a run of the reference's ops gives for `feeds`."""

    runner: Runner
    nodes: Group
    feeds: Mapping[str, Value]
    errors: Mapping[str, float] = field(default_factory=dict)
    """By tensor, the relative error that the other side was seen to make in the op that computes it."""
    tolerance: float | None = None
    """The user's own rtol, in place of the type's."""
    results: tuple[str, ...] = ()
    """All that will be checked, so that one perturbed run serves them all."""
    _runs: dict[int, dict[str, Value]] = field(default_factory=dict)

    @cached_property
    def detects(self) -> bool:
        return any(node.traits.detecting for node in self.nodes)

    def check(self, name: str, want: np.ndarray, got: np.ndarray, *_: object) -> Check:
        if self.detects and are_rows(want, got):
            return self._check_rows(name, want, got)
        if want.shape != got.shape:
            if self._has_free_size(name) and any(other.shape != want.shape for other in self._perturbed(name)):
                return Check(Verdict.OK, note="A tie changes its size.", flipped=max(abs(want.size - got.size), 1))
            return check(want, got)
        is_float = bool(tolerance_of(want.dtype))
        rtol = tolerance_of(want.dtype, got.dtype) * is_float if self.tolerance is None else self.tolerance
        outcome = verdict_on(measure(want, got), rtol)
        if want.dtype.kind in "OSU" or (outcome.metrics and not outcome.metrics.max_abs and outcome.ok):
            return outcome
        errors = distance(want, got)
        if np.isinf(errors).any():
            return outcome
        scale = np.maximum(local_scale(want), 1e-30, dtype=np.float64)
        # The gap between two indices says nothing of how near the tie was. That between two levels does.
        most = np.inf if self._holds_levels(name, want) else 1

        def relative(gaps: np.ndarray) -> np.ndarray:
            return gaps / scale if is_float else np.where(gaps > rtol * scale, np.minimum(gaps, most), 0)

        excess = _descending(relative(errors) - rtol * is_float)
        if not excess.size:
            return replace(outcome, verdict=Verdict.OK)
        moved = np.zeros(want.shape)
        for number, other in enumerate(self._perturbed(name)):
            if other.shape == want.shape:
                moved = np.maximum(moved, relative(movement(want, other)))
            ratio = _worst_ratio(excess, _descending(moved))
            if ratio <= _MARGIN:
                notable = int(np.count_nonzero(excess > NOTABLE))
                return replace(outcome, verdict=Verdict.OK, flipped=notable, note="Rounding explains the error.")
            if number and _worst_ratio(excess[:1], _descending(moved)) > _HOPELESS:
                break
        return replace(outcome, verdict=Verdict.DIFFERS)

    def _check_rows(self, name: str, want: np.ndarray, got: np.ndarray) -> Check:
        rtol = max(NOTABLE, self.tolerance or 0, tolerance_of(want.dtype, got.dtype))
        metrics = measure_rows(want, got, rtol)
        others = (other for other in self._perturbed(name) if are_rows(want, other))
        changed = (measure_rows(want, other, rtol).unmatched for other in others)
        if not metrics.unmatched or any(metrics.unmatched <= _MARGIN * number for number in changed):
            return Check(Verdict.OK, metrics, rtol, flipped=metrics.unmatched)
        return Check(Verdict.DIFFERS, metrics, rtol, f"Only one side has {count(metrics.unmatched, 'detection')}.")

    def _holds_levels(self, name: str, values: np.ndarray) -> bool:
        """Whether these are quantized values."""
        traits = [node.traits for node in ancestors(self.nodes, [name])] if values.dtype.kind in "iu" else []
        is_chosen = any(each.ranking or each.detecting for each in traits)
        return values.itemsize <= 2 and any(each.quantized for each in traits) and not is_chosen

    def _has_free_size(self, name: str) -> bool:
        return not self.runner.graph.tensors[name].is_fixed

    @cached_property
    def _tied(self) -> Group:
        """The quantized ops in which the other side was seen to round a tie the other way."""
        seen = (node for node in self.nodes if any(map(self.errors.get, node.writes)))
        return tuple(node for node in seen if requantizes(self.runner.graph, node))

    def _perturbed(self, name: str) -> Iterator[np.ndarray]:
        for number, (size, seed) in enumerate(_PERTURBATIONS):
            if name not in self._runs.get(number, ()):
                perturb = partial(self._perturb, size, None if seed is None else _signs(seed))
                feeds = {key: perturb(key, value) for key, value in self.feeds.items()}
                runner, nodes = self.runner, self.nodes
                if self._tied:
                    runner = with_ties_moved(runner, nodes, self._tied, 1 if size > 0 else -1)
                    nodes = runner.graph.nodes
                cache = ActivationCache(runner, feeds, looks_back=False, adjust=perturb)
                self._runs[number] = cache.collect(nodes, {name, *self.results})
            if isinstance(result := self._runs[number].get(name), np.ndarray):
                yield result

    def _perturb(self, size: int, signs: np.ndarray | None, name: str, value: Value) -> Value:
        if not isinstance(value, np.ndarray) or not value.size or not (rtol := tolerance_of(value.dtype)):
            return value
        graph, seen = self.runner.graph, self.errors.get(name, 0.0)
        producer = None if name in self.feeds else graph.producers[name].traits
        breaks_ties = any(node.traits.ranking or node.traits.detecting for node in graph.readers[name])
        if not (seen or breaks_ties) and ((producer and producer.copies) or _is_whole(value)):
            return value  # Whole numbers are exact, and may be indices or sizes.
        ulp = rtol / _ULPS_IN_RTOL if rtol <= tolerance_of(np.float32) else rtol
        step = math.copysign(min(abs(size) * max(ulp, seen), max(rtol, seen)), size)
        values = value.astype(np.promote_types(value.dtype, np.float32), copy=False)
        with np.errstate(all="ignore"):
            reach = np.abs(values)
            if producer and producer.approximated:
                reach = reach + 0.25
            if producer and not producer.pointwise:
                # A sum rounds at the size of its terms, however small the result.
                reach = reach + (values != 0) * (local_scale(value) / 4)
            if producer and producer.even_axes:
                reach = reach + local_scale(value, producer.even_axes) / 4
            if breaks_ties:
                reach = reach + 1e-20
            if signs is not None:
                start = len(name) + sum(name.encode(errors="replace")) * 31
                reach = reach * np.resize(np.roll(signs, start), value.shape)
            return np.where(np.isfinite(reach), values + step * reach, values).astype(value.dtype)


def allowance(
    runtime: Runtime, graph: Graph, errors: Mapping[str, float], tolerance: float | None
) -> tuple[Mapping[str, float], float | None]:
    """A judge's `errors` and `tolerance` for this runtime. One that computes in a coarser type rounds every tensor."""
    if runtime.precision is None:
        return errors, tolerance
    rounding = float(np.finfo(runtime.precision).eps)
    return dict.fromkeys(graph.tensors, rounding), COARSE_RTOL if tolerance is None else tolerance


def _signs(seed: int) -> np.ndarray:
    """From half to all of a step, in either direction. Unequal steps also break a tie of more than two."""
    random = np.random.default_rng(seed)
    return (random.choice([-1, 1], _SIGN_PERIOD) * random.uniform(0.5, 1, _SIGN_PERIOD)).astype(np.float32)


def _is_whole(values: np.ndarray) -> bool:
    return all(np.array_equal(x, np.trunc(x.real)) for x in (values.flat[:64], values))


def _descending(errors: np.ndarray) -> np.ndarray:
    """The positive ones."""
    return np.sort(np.asarray(errors)[errors > 0])[::-1]


def _worst_ratio(errors: np.ndarray, allowed: np.ndarray) -> float:
    """Both are in descending order. Each allowed error stands for `_MARGIN` elements."""
    leaders = errors[::_MARGIN]
    return float((leaders / allowed[: leaders.size]).max()) if leaders.size <= allowed.size else math.inf
