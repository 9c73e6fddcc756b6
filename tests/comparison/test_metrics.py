"""The figures, the tolerances, and detections in any order."""

import math

import ml_dtypes
import numpy as np
import pytest

from inspector.comparison import Verdict, check, measure, tolerance_of
from inspector.comparison.diagnose.patterns import pattern
from inspector.comparison.numerics.detections import check_rows
from tests.comparison.models import normal

FLT_MAX = np.finfo(np.float32).max


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_figures_follow_their_definitions(scale):
    metrics = measure(*(np.array(values, np.float32) * np.float32(scale) for values in ([3, 4], [4, 3])))
    assert metrics.max_abs == pytest.approx(scale, rel=1e-6)
    assert (metrics.max_rel, metrics.cosine) == pytest.approx((1 / 4, 24 / 25), rel=1e-6)
    assert metrics.snr_db == pytest.approx(10 * math.log10(25 / 2), rel=1e-6)


def test_figures_cover_a_long_tensor_to_its_last_element():
    want, got = normal(200_001), normal(200_001) + normal(200_001, seed=1, scale=0.01)
    want[70_000], got[70_000], got[-1] = -9, -9, want[-1] + 2
    metrics, error = measure(want, got), got.astype(float) - want
    assert (metrics.max_abs, metrics.scale) == pytest.approx((2, 9))
    assert metrics.snr_db == pytest.approx(20 * math.log10(np.linalg.norm(want) / np.linalg.norm(error)), rel=1e-5)


def test_nan_and_infinity_are_counted_and_must_match():
    want = np.array([1, np.nan, np.inf, 2, -np.inf])
    assert check(want, want).ok
    outcome = check(want, np.array([1, np.nan, -np.inf, np.nan, -np.inf]))
    assert outcome.verdict is Verdict.NAN
    metrics = outcome.metrics
    assert (metrics.nan_a, metrics.nan_b, metrics.inf_a, metrics.unmatched) == (1, 2, 2, 2)


@pytest.mark.parametrize("stand_in", [-FLT_MAX, -1e9, -1e4])
def test_a_stand_in_for_infinity_hides_no_error(stand_in):
    want = np.array([stand_in, 1, 2], np.float32)
    assert check(want, want).ok
    assert not check(want, want + np.array([0, 0.001, 0], np.float32)).ok
    assert not check(want, np.array([0, 1, 2], np.float32)).ok


def test_tolerances_follow_scale_and_type():
    want = normal(100)
    assert check(want * 1e6, want * 1e6 + 1).ok
    assert not check(want * 1e-6, want * 1e-6 + 1e-9).ok
    for dtype in (np.float16, ml_dtypes.bfloat16):
        assert check(want, want.astype(dtype)).ok
        assert not check(want, want.astype(dtype).astype(np.float32)).ok
    assert tolerance_of(np.int64, bool) == 0
    assert not check(np.array([-(10**7), 1]), np.array([1 - 10**7, 1])).ok
    assert not check(np.array([10**7]), np.array([10**7 + 1], np.float32)).ok


def test_zero_is_compared_absolutely_and_is_weak_evidence():
    zeros = np.zeros(3, np.float32)
    assert check(zeros, zeros + 1e-7).weak
    assert not check(zeros, zeros + 1e-3).ok


def test_shapes_never_broadcast():
    assert check(np.ones((1, 3)), np.ones(3)).verdict is Verdict.SHAPE


def test_detections_pair_in_any_order_and_without_padding():
    rows = np.column_stack([np.zeros(5), np.ones(5), np.linspace(0.9, 0.5, 5), np.abs(normal(5, 4))])
    assert check_rows(rows, np.vstack([rows[::-1], np.zeros((3, 7))]), 1e-4).ok
    assert not check_rows(rows, rows[:-1], 1e-4).ok
    assert not check_rows(rows, rows + np.eye(7)[4] * 0.01, 1e-4).ok
    assert check_rows(rows, rows[:-1], 1e-4, nearby=[rows[:-1]]).ok


def test_noise_has_no_pattern():
    assert pattern(normal(1, 4, 9, 9), normal(1, 4, 9, 9, seed=1)) is None
