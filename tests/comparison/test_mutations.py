"""A small run of `benchmarks.mutations`: what plain onnxruntime tells apart is not ok, and equal models are."""

import pytest

from benchmarks import mutations


@pytest.mark.parametrize("seed", [*range(100), 1290])  # The last differs only on small values, in a second branch.
def test_the_verdict_on_a_random_pair(seed):
    kind, is_right, report = mutations.outcome(seed)
    assert is_right, f"{kind}: {report.summary()}"
