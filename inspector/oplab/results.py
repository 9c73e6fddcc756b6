"""The results of running cases: one CaseCheck for each case on each route."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import count, escape
from inspector.conversion import Conversion, Registry
from inspector.oplab.case import Case
from inspector.oplab.shrinking import shrink


class CaseVerdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    REFUSE = "refuse"
    """The target or the runtime turned the case down, and said why."""
    SKIP = "skip"
    """The runtime is absent, or lacks the op or the type."""
    INVALID = "invalid"
    """The choices do not make a valid op."""
    KNOWN = "known failure"
    FIXED = "unexpected pass"
    """It passes, and is declared as a known failure."""
    BASELINE = "baseline"
    """This runtime gave the values that the others are compared with."""

    @property
    def is_fault(self) -> bool:
        return self in (CaseVerdict.FAIL, CaseVerdict.FIXED)


@dataclass(frozen=True)
class Route:
    """A way to get a case's outputs: a column of the matrix."""

    kind: Literal["source", "converted", "saved", "gradient"]
    runtime: str
    target: str = ""

    @property
    def group(self) -> str:
        titles = {"source": "the op itself", "saved": "saved files", "converted": "to", "gradient": "gradient through"}
        return f"{titles[self.kind]} {self.target}".strip()

    def __str__(self) -> str:
        return {"source": self.runtime, "gradient": self.group}.get(self.kind, f"{self.group} on {self.runtime}")


@dataclass(frozen=True, eq=False, repr=False)
class CaseCheck:
    """The result of one case on one route."""

    case: Case
    route: Route
    retry: Callable[[Case], "CaseCheck"]
    """Checks another case on the same route."""
    verdict: CaseVerdict
    reason: str = ""
    error: float | None = None
    """The largest difference from the expected values, relative to their largest magnitude."""
    expected: Mapping[str, np.ndarray] = field(default_factory=dict)
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    wrong: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each output that failed, which of its elements are wrong."""
    conversion: Conversion | None = None

    def shrink(self) -> "CaseCheck":
        """The same failure on the smallest case that still shows it."""
        if self.verdict not in (CaseVerdict.FAIL, CaseVerdict.KNOWN):
            raise InputError(f"Only a failure can be shrunk, and this is none: {self}")

        def fails_alike(case: Case) -> bool:
            # A wrong value must not turn into a crash on some degenerate case, which would be another fault.
            check = self.retry(case)
            return check.verdict is CaseVerdict.FAIL and bool(check.outputs) == bool(self.outputs)

        return self.retry(shrink(self.case, fails_alike))

    def __str__(self) -> str:
        return f"{self.case.id}, {self.route}: {self.verdict}. {self.reason}".strip()

    def __repr__(self) -> str:
        return f"<Check {self}>"


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Every check of a run."""

    title: str
    checks: tuple[CaseCheck, ...]
    rules: Registry | None
    _rerun: Callable[[Registry | None], "Results"]

    def again(self, rules: Registry | None = None) -> "Results":
        """The same cases on the same routes, with the rules as they are now, or with other rules."""
        return self._rerun(rules or self.rules)

    def __iter__(self) -> Iterator[CaseCheck]:
        return iter(self.checks)

    @cached_property
    def by_case(self) -> Mapping[Case, Mapping[Route, CaseCheck]]:
        """The rows of the matrix."""
        rows: dict[Case, dict[Route, CaseCheck]] = {}
        for check in self.checks:
            rows.setdefault(check.case, {})[check.route] = check
        return rows

    @cached_property
    def routes(self) -> tuple[Route, ...]:
        return tuple(dict.fromkeys(check.route for check in self.checks))

    @property
    def failures(self) -> list[CaseCheck]:
        """The checks that failed, and those that passed though they are declared as known failures."""
        return [check for check in self.checks if check.verdict.is_fault]

    @property
    def invalid(self) -> list[Case]:
        return list(dict.fromkeys(check.case for check in self.having(CaseVerdict.INVALID)))

    def having(self, verdict: str) -> list[CaseCheck]:
        return [check for check in self.checks if check.verdict is CaseVerdict(verdict)]

    @property
    def ok(self) -> bool:
        """Whether nothing failed, and something passed."""
        return not self.failures and any(check.verdict is CaseVerdict.PASS for check in self.checks)

    @property
    def summary(self) -> str:
        tally = Counter(check.verdict for check in self.checks)
        counted = (v for v in CaseVerdict if tally[v] and v not in (CaseVerdict.INVALID, CaseVerdict.BASELINE))
        checks = ", ".join(f"{tally[verdict]:,} {verdict}" for verdict in counted) or "none"
        invalid = f", {len(self.invalid):,} of them invalid" if self.invalid else ""
        return f"{count(len(self.by_case), 'case')}{invalid}. Checks: {checks}."

    def assert_ok(self) -> None:
        """Raise AssertionError, with the first failures, unless `ok`."""
        if not self.ok:
            shown = self.failures or [check for check in self.checks if check.reason]
            verdict = "" if self.failures else " Nothing passed."
            raise AssertionError(f"{self.title}: {self.summary}{verdict}" + "".join(f"\n  {c}" for c in shown[:10]))

    def to_dict(self) -> dict[str, Any]:
        """Every check, ready for JSON."""
        checks = [
            {"case": c.case.id, "route": str(c.route), "verdict": c.verdict.value, "reason": c.reason, "error": c.error}
            for c in self.checks
        ]
        return {"title": self.title, "ok": self.ok, "summary": self.summary, "checks": checks}

    def __repr__(self) -> str:
        return f"<Results of {self.title}: {self.summary}>"

    def _repr_html_(self) -> str:
        """The count of each verdict on each route, and the first failures. `widgets.OpLab` shows every case."""
        tally = Counter((check.route, check.verdict) for check in self.checks)
        verdicts = [verdict for verdict in CaseVerdict if any(tally[route, verdict] for route in self.routes)]
        rows: list[list[object]] = [["", *verdicts]]
        rows += [[route, *(tally[route, verdict] or "" for verdict in verdicts)] for route in self.routes]
        body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows)
        failures = "".join(f"<li>{escape(check)}</li>" for check in self.failures[:5])
        title = f"<b>{escape(self.title)}</b>: {escape(self.summary)}"
        return f'<div>{title}<table style="margin-left:0">{body}</table><ul>{failures}</ul></div>'
