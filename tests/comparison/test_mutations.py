"""A small run of `benchmarks.mutations`: what plain onnxruntime tells apart is not ok, and equal models are."""

import pytest

from benchmarks import mutations

RARE = [1290, 1404, 1780, 2422, 3470, 4100, 2193, 2751]
"""The first six differ only on small values in a second branch, at a small size, on large values in a second branch, in
one row of a table in a branch, in a condition's threshold, and in its operand. In the others, half of a split Clip
equals another tensor on the first sample."""


@pytest.mark.parametrize("seed", [*range(100), *RARE])
def test_the_verdict_on_a_random_pair(seed):
    kind, is_right, report = mutations.outcome(seed)
    assert is_right, f"{kind}: {report.summary()}"
