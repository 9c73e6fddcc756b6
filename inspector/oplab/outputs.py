"""Comparing a case's outputs with the expected values."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from inspector.base.text import count
from inspector.comparison.numerics.detections import check_rows
from inspector.comparison.numerics.metrics import check as compare
from inspector.comparison.numerics.metrics import distance, tolerance_of
from inspector.graph import FORMATS, Graph
from inspector.oplab.case import Case
from inspector.oplab.results import CaseCheck, CaseVerdict
from inspector.oplab.specification import in_one_order


def check_outputs(check: CaseCheck, graph: Graph, precision: np.dtype | None = None) -> CaseCheck:
    """The check with its verdict, from its `expected` values and the `outputs` that `graph` gave in `precision`."""
    case, faults, errors, wrong = check.case, [], [], {}
    expected, outputs = (in_one_order(case.graph, arrays) for arrays in (check.expected, check.outputs))
    check = replace(check, expected=expected, outputs=outputs)
    for name in (name for name in case.graph.outputs if name not in case.ignored):
        want, got = check.expected.get(name), check.outputs.get(name)
        if want is None:
            faults.append(f"Nothing says what {name!r} should be. Return it from `expect`, or name it in `ignore`.")
        elif got is None:
            faults.append(f"It gives no {name!r}.")
        elif not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
            return replace(check, verdict=CaseVerdict.SKIP, reason=f"Only tensors are compared, and {name!r} is none.")
        elif not FORMATS[graph.format].only_float32 and got.dtype != (
            dtype := case.graph.tensors[name].dtype or want.dtype
        ):
            faults.append(f"{name!r} has the type {got.dtype}, not {dtype}.")
        else:
            tolerance, got = (
                _tolerance(case, want.dtype, got.dtype if precision is None else precision),
                _without_ties(case, name, want, got),
            )
            outcome = (check_rows if case.op == "DetectionOutput" else compare)(want, got, tolerance)
            errors += [outcome.metrics.max_rel] if outcome.metrics else []
            if not outcome.ok and outcome.metrics and want.shape == got.shape and want.dtype.kind not in "OSUc":
                wrong[name] = distance(want, got) > tolerance * (outcome.metrics.scale or 1)
                faults.append(f"{name}: {_worst(want, got, wrong[name])}")
            elif not outcome.ok:
                faults.append(f"{name}: {outcome.note or 'it differs.'}")
    if not errors and not faults:
        return replace(check, verdict=CaseVerdict.SKIP, reason="It has no output to check.")
    verdict = CaseVerdict.FAIL if faults else CaseVerdict.PASS
    return replace(check, verdict=verdict, reason=" ".join(faults), error=max(errors, default=None), wrong=wrong)


def _tolerance(case: Case, want: np.dtype, got: np.dtype) -> float:
    given = case.options.tolerance
    if isinstance(given, Mapping):
        given = given.get(want.name)
    elif not tolerance_of(want):
        given = None  # A single tolerance applies to floats only. Integers must be exact.
    return (tolerance_of(want) and tolerance_of(want, got)) if given is None else given


def _without_ties(case: Case, name: str, want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """`got`, with the expected value wherever a quantized output only rounded a tie the other way."""
    tie_steps = case.data.tie_steps.get(name)
    if tie_steps is None or not want.shape == got.shape == tie_steps.shape:
        return got
    return np.where(np.isclose(np.abs(got - want), tie_steps, rtol=0.01, atol=0), want, got)


def _worst(want: np.ndarray, got: np.ndarray, wrong: np.ndarray) -> str:
    place = np.unravel_index(np.argmax(distance(want, got)), want.shape)
    where = f"at [{', '.join(map(str, place))}] " * bool(place)
    amount = f"{np.count_nonzero(wrong):,} of {count(want.size, 'element')} wrong"
    return f"{amount}; {where}it is {float(got[place]):.7g}, not {float(want[place]):.7g}."
