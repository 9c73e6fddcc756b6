"""Deciding whether an isolated error is a fault, or what rounding does to these ops on these inputs.

Most results are simply within the tolerance. For the others, the reference runs again on inputs that are nudged by
about a rounding error. An element may be off by as much as that moves it, which covers ties, roundings that flip and
ill-conditioned ops alike, and leaves the tolerance tight everywhere else.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inspector.base.text import count
from inspector.comparison import ops
from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.comparison.findings import Verdict
from inspector.comparison.numerics.detections import are_rows, check_rows
from inspector.comparison.numerics.metrics import Check, check, distance, measure, tolerance_of, verdict_on
from inspector.graph import Graph

POINTWISE_SHARE = 0.3
"""Of the type's tolerance, what ops that sum nothing are allowed."""

_ROW_SHARE = 10
"""Boxes are decoded with exponentials, and pair up within this many tolerances."""

_ABSOLUTE_SHARE = 0.1
_UNDERFLOW = 1e-30
_ROUNDING = 2.0**-24
_LONG_SUM = 4096
_RANDOM_NUDGES = 12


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
    """The user's own, in place of ours."""

    @cached_property
    def detects(self) -> bool:
        return ops.any_of(ops.DETECTING, (*self.nodes, *self.others))

    def check(self, name: str, want: np.ndarray, got: np.ndarray) -> Check:
        share = self._share(want, got)
        if self.detects and are_rows(want, got):
            return check_rows(want, got, _ROW_SHARE * share, self._nearby(name, share))
        if want.shape != got.shape:
            return check(want, got)
        metrics = measure(want, got)
        tolerance = share if tolerance_of(want.dtype) else self.tolerance or 0.0
        if tolerance and metrics.scale:
            floor = _ABSOLUTE_SHARE * share if ops.any_of(ops.APPROXIMATED, self.nodes) else _UNDERFLOW
            tolerance = max(tolerance, floor / metrics.scale)
        outcome = verdict_on(metrics, tolerance)
        if outcome.ok or want.dtype.kind in "OSU":
            return outcome
        return self._second_look(name, want, got, outcome, share)

    def _share(self, want: np.ndarray, got: np.ndarray) -> float:
        if self.tolerance is not None:
            return self.tolerance
        share = tolerance_of(want.dtype, got.dtype, *float_types(self.runner.graph, self.nodes), *self.other_types)
        if share <= tolerance_of(np.float32) and all(node.op in ops.POINTWISE for node in self.nodes):
            return share * POINTWISE_SHARE
        return share * max(1, math.sqrt(self._terms(want) / _LONG_SUM))

    def _terms(self, want: np.ndarray) -> int:
        """The length of the longest plain sum. Matrix products are summed in blocks, and round far less."""
        if not self._floats or all(node.op in ops.POINTWISE for node in self.nodes):
            return 1
        largest = max(self._floats.values(), key=np.size)
        if ops.any_of(ops.STATISTICS, self.nodes):
            return math.prod(largest.shape[2:])
        if ops.any_of(ops.RUNNING, self.nodes):
            return max(largest.shape, default=1)
        return 1 if any(map(ops.is_heavy, self.nodes)) else largest.size // max(want.size, 1)

    @cached_property
    def _floats(self) -> dict[str, np.ndarray]:
        return {n: x for n, x in self.feeds.items() if isinstance(x, np.ndarray) and tolerance_of(x.dtype) and x.size}

    def _second_look(self, name: str, want: np.ndarray, got: np.ndarray, outcome: Check, share: float) -> Check:
        assert outcome.metrics is not None
        # Adding the same number again and again rounds the same way each time, so the error grows with the length.
        drift = self._terms(want) * _ROUNDING / 2 if any(map(_is_flat, self._floats.values())) else 0
        allowed = max(outcome.tolerance, drift) * (outcome.metrics.scale or 1) if outcome.tolerance else 0.0
        errors = distance(want, got)
        beyond = errors > allowed
        total = int(np.count_nonzero(beyond))
        if any(np.isnan(values).any() for values in self._floats.values()):
            beyond &= ~self._hangs_on_nan(name, want)
        left = int(np.count_nonzero(beyond))
        for number, other in enumerate(self._nearby(name, max(share, 4 * drift)) if left else ()):
            if other.shape == want.shape:
                beyond &= errors > allowed + distance(want, other)
            left = int(np.count_nonzero(beyond))
            if not left or (number >= 3 and left > max(total / 2, 8) and not self._ranks):
                break
        if left:
            return outcome
        note = f"Rounding or a tie explains the error in {count(max(total, 1), 'element')}."
        is_weak = total > want.size / 2 and outcome.metrics.max_rel > 0.01
        return replace(outcome, verdict=Verdict.OK, note=note, weak=is_weak)

    def _hangs_on_nan(self, name: str, want: np.ndarray) -> np.ndarray:
        """The elements that depend on a NaN that was fed in. Runtimes disagree on whether a maximum keeps one.

        An element that a Where takes from its other operand does not, and is held to the reference.
        """
        hangs = np.zeros(want.shape, bool)
        if not any(node.op == "IsNaN" for node in self.nodes):
            for stand_in in (-1e4, 1e4):
                filled = {n: np.where(np.isnan(x), np.asarray(stand_in, x.dtype), x) for n, x in self._floats.items()}
                if (other := self._rerun(name, filled)) is not None and other.shape == want.shape:
                    hangs |= distance(want, other) > 0
        return hangs

    @cached_property
    def _ranks(self) -> bool:
        has_indices = any(ops.family(node) == "Pooling" and len(node.writes) > 1 for node in self.nodes)
        return has_indices or ops.any_of(ops.RANKING, self.nodes)

    def _rerun(self, name: str, changed: Mapping[str, np.ndarray]) -> np.ndarray | None:
        result = self.runner.run(self.nodes, {**self.feeds, **changed}, [name]).get(name)
        return result if isinstance(result, np.ndarray) else None

    def _nearby(self, name: str, share: float) -> Iterator[np.ndarray]:
        for changed in self._nudges(share) if self.nodes else ():
            if (result := self._rerun(name, changed)) is not None:
                yield result

    def _nudges(self, share: float) -> Iterator[dict[str, np.ndarray]]:
        # Whole numbers are exact, and may be indices, which a nudge would send to another row.
        rounds = ops.any_of(ops.ROUNDING, self.nodes)
        inexact = {name: x for name, x in self._floats.items() if rounds or not np.array_equal(x, np.trunc(x))}
        size, random = share / 4, np.random.default_rng(0)
        if self._ranks and self._floats:
            name, values = max(self._floats.items(), key=lambda item: item[1].size)
            yield from ({name: tilted} for tilted in _tilts(values))
        if inexact:
            for sign in (1, -1):
                yield {name: _times(x, 1 + sign * size) for name, x in inexact.items()}
            for _ in range(_RANDOM_NUDGES):
                signs = {name: random.integers(2, size=x.shape, dtype=np.int8) * 2 - 1 for name, x in inexact.items()}
                yield {name: _times(x, 1 + signs[name] * np.float32(size)) for name, x in inexact.items()}


def _times(values: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(values * factor, values.dtype)


def _tilts(values: np.ndarray) -> Iterator[np.ndarray]:
    """The values with their ties broken towards either end of each axis, and of all but the first together."""
    step = np.spacing(np.maximum(np.abs(np.nan_to_num(values)), np.asarray(1e-20, values.dtype)))
    ramps = [np.arange(size).reshape(-1, *[1] * (values.ndim - axis - 1)) for axis, size in enumerate(values.shape)]
    ramps.append(np.arange(math.prod(values.shape[1:])).reshape(values.shape[1:]))
    for ramp in ramps:
        if ramp.size > 1:
            yield from (np.asarray(values + sign * ramp * step, values.dtype) for sign in (2, -2))


def _is_flat(values: np.ndarray) -> bool:
    """Whether much of it is runs of one number, as the feature maps of a blank picture are."""
    flat = values.reshape(-1)
    return bool(np.count_nonzero((flat[1:] == flat[:-1]) & (flat[1:] != 0)) > np.count_nonzero(flat) / 4)
