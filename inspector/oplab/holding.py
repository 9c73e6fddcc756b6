"""Holding outputs to the expected values."""

from collections.abc import Mapping

import numpy as np

from inspector.base.text import count
from inspector.comparison.detections import check_rows
from inspector.comparison.metrics import check, distance, tolerance_of
from inspector.oplab.case import Case
from inspector.oplab.results import Verdict
from inspector.runtimes.runtime import Arrays


def hold(case: Case, expected: Arrays, outputs: Arrays, *, typed: bool) -> tuple[Verdict, str, float | None]:
    """The verdict, its reason and the largest error. `typed` is false for Caffe, which has only float32."""
    errors: list[float] = []
    for name in case.graph.outputs:
        if name in case.ignored:
            continue
        if name not in expected:
            return Verdict.FAIL, f"The expected function gives no {name!r}. Return it, or name it in `ignore`.", None
        if name not in outputs:
            return Verdict.FAIL, f"It gives no {name!r}.", None
        want, got = expected[name], outputs[name]
        if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
            return Verdict.SKIP, f"{name!r} is not a tensor, and only tensors are compared.", None
        if typed and got.dtype != (dtype := case.graph.tensors[name].dtype or want.dtype):
            return Verdict.FAIL, f"{name!r} has the type {got.dtype}, not {dtype}.", None
        tolerance = _tolerance(case, want.dtype, got.dtype)
        if name in case.sample.slack and want.shape == got.shape:
            got = np.where(np.isclose(np.abs(got - want), case.sample.slack[name], rtol=0.01, atol=0), want, got)
        outcome = check_rows(want, got, tolerance) if case.op == "DetectionOutput" else check(want, got, tolerance)
        errors += [outcome.metrics.max_rel] if outcome.metrics else []
        if not outcome.ok:
            allowed = tolerance * ((outcome.metrics and outcome.metrics.scale) or 1)
            detail = _worst(want, got, allowed) if want.shape == got.shape else outcome.note
            return Verdict.FAIL, f"{name}: {detail}", max(errors, default=None)
    if not errors:
        return Verdict.SKIP, "It has no output to check.", None
    return Verdict.PASS, "", max(errors)


def _tolerance(case: Case, want: np.dtype, got: np.dtype) -> float:
    given = case.terms.tolerance
    if isinstance(given, Mapping):
        given = given.get(want.name)
    elif not tolerance_of(want):
        given = None  # One number for all types is about rounding, which whole numbers do not have.
    return (tolerance_of(want) and tolerance_of(want, got)) if given is None else given


def _worst(want: np.ndarray, got: np.ndarray, allowed: float) -> str:
    errors = distance(want, got)
    place = np.unravel_index(np.argmax(errors), errors.shape)
    where = f"at [{', '.join(map(str, place))}] " * bool(place)
    share = f"{max(np.count_nonzero(errors > allowed), 1):,} of {count(want.size, 'element')} wrong"
    return f"{share}; {where}it is {float(got[place]):.7g}, not {float(want[place]):.7g}."
