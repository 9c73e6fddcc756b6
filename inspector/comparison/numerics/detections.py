"""Comparing lists of detections, whose rows come in any order."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from inspector.base.text import count
from inspector.comparison.findings import Metrics, Verdict
from inspector.comparison.numerics.metrics import UNBOUNDED, Check, distance, measure

_SSD_COLUMNS, _SSD_LABEL, _SSD_SCORE = 7, 1, 2


def are_rows(want: np.ndarray, got: np.ndarray) -> bool:
    return min(want.ndim, got.ndim) >= 2 and want.shape[-1] == got.shape[-1] > 0 and want.ndim == got.ndim


def _rows(values: np.ndarray) -> np.ndarray:
    """The detections, without the rows of zeros or of -1 that runtimes give in place of none."""
    rows = values.reshape(-1, values.shape[-1]).astype(np.float64)
    if rows.shape[1] == _SSD_COLUMNS:
        return rows[~(rows[:, _SSD_LABEL] < 0) & rows[:, 1:].any(axis=1)]
    return rows


def _partners(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    """For each row of `a`, the index of a row of `b` that equals it, or -1. No row is used twice."""
    partners, free = np.full(len(a), -1), np.ones(len(b), bool)
    if not len(a) or not len(b):
        return partners
    column = int(np.argmax([len(np.unique(values)) * np.isfinite(values).all() for values in b.T]))
    order = np.argsort(b[:, column])
    keys = b[order, column]
    for index, row in enumerate(a):
        slack = tolerance * np.maximum(np.abs(np.nan_to_num(row)), 1)
        if len(row) == _SSD_COLUMNS:  # A corner is a difference of two numbers of the box's size.
            slack[3:] = slack[3:].max()
            slack[:_SSD_SCORE] = np.minimum(slack[:_SSD_SCORE], 0.25)  # The image and the label are whole numbers.
        first = np.searchsorted(keys, row[column] - slack[column])
        near = order[first : np.searchsorted(keys, row[column] + slack[column], "right")]
        near = near[free[near] & np.isclose(b[near], row, rtol=0, atol=slack, equal_nan=True).all(axis=1)]
        if len(near) > 1:  # The nearest, since another may be the only one that a later row can take.
            near = near[[np.argmin(distance(row[None], b[near]).max(axis=1))]]
        if len(near):
            partners[index], free[near[0]] = near[0], False
    return partners


def _unpaired(a: np.ndarray, b: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray, Metrics]:
    """Which rows of `a` are lost, which of `b` are extra, and the errors of the others."""
    partners = _partners(a, b, tolerance)
    lost, extra = partners < 0, ~np.isin(np.arange(len(b)), partners)
    unmatched = int(lost.sum() + extra.sum())
    nonfinite = not (np.isfinite(a[lost]).all() and np.isfinite(b[extra]).all())
    metrics = UNBOUNDED if nonfinite else measure(a[~lost], b[partners[~lost]])
    return lost, extra, replace(metrics, unmatched=unmatched)


def measure_rows(want: np.ndarray, got: np.ndarray, tolerance: float) -> Metrics:
    """The errors of the rows that pair up, and the number that do not."""
    return _unpaired(_rows(want), _rows(got), tolerance)[2]


def check_rows(want: np.ndarray, got: np.ndarray, tolerance: float, nearby: Iterable[np.ndarray] = ()) -> Check:
    """`nearby` are the reference's results for nudged inputs: a row that comes and goes in them is no fault."""
    a, b = _rows(want), _rows(got)
    is_lost, is_extra, metrics = _unpaired(a, b, tolerance)
    if not metrics.unmatched:
        return Check(Verdict.OK, metrics, tolerance, weak=not len(a))
    if not np.isfinite(metrics.max_abs):
        return Check(Verdict.NAN, metrics, tolerance, "A detection has NaN or infinity on one side only.")
    kept = b[~is_extra]
    lost, extra = _without_swaps(a, b, a[is_lost], b[is_extra], tolerance)
    for other in map(_rows, nearby if len(lost) or len(extra) else ()):
        lost = lost[_partners(lost, other, 10 * tolerance) >= 0]
        # The rows that paired up take their partners first, so that a second copy of one finds none.
        extra = extra[_partners(np.concatenate([kept, extra]), other, 10 * tolerance)[len(kept) :] < 0]
        if not len(lost) and not len(extra):
            break
    if len(lost) or len(extra):
        note = f"B lacks {len(lost):,} of A's {count(len(a), 'detection')}, and has {len(extra):,} that A lacks."
        return Check(Verdict.DIFFERS, metrics, tolerance, note)
    note = f"Ties between scores change {count(metrics.unmatched, 'detection')}."
    return Check(Verdict.OK, metrics, tolerance, note, weak=metrics.unmatched > len(a), flipped=metrics.unmatched)


def _without_swaps(
    a: np.ndarray, b: np.ndarray, lost: np.ndarray, extra: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lost and the extra rows, without those that a tie explains.

    Of boxes with one score, either may be the one kept. Each side then has a box of that score which the other lacks.
    """
    if a.shape[1] != _SSD_COLUMNS:
        return lost, extra

    def swapped(rows: np.ndarray, opposite: np.ndarray) -> np.ndarray:
        is_tied = np.maximum(_same_score(rows, a, tolerance), _same_score(rows, b, tolerance)) > 1
        return is_tied & (_same_score(rows, opposite, tolerance) > 0)

    is_copy = np.array([np.count_nonzero((b == row).all(axis=1)) > 1 for row in extra], bool)
    # Suppression removes the copies of a box, unless the box is empty and so overlaps nothing.
    is_copy &= (extra[:, -2:] > extra[:, -4:-2]).all(axis=1)
    return lost[~swapped(lost, extra[~is_copy])], extra[is_copy | ~swapped(extra, lost)]


def _same_score(rows: np.ndarray, among: np.ndarray, tolerance: float) -> np.ndarray:
    """For each row, how many of `among` have its score."""
    scores, own = np.sort(among[:, _SSD_SCORE]), rows[:, _SSD_SCORE]
    slack = np.abs(own) * tolerance / 100
    return np.searchsorted(scores, own + slack, "right") - np.searchsorted(scores, own - slack)
