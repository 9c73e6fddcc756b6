"""Cases as pytest tests."""

from collections.abc import Callable, Sequence

import pytest

from inspector.oplab.case import Case
from inspector.oplab.checking import GridRunner
from inspector.oplab.results import CaseVerdict


def as_tests(cases: Sequence[Case], runner: GridRunner) -> Callable[..., None]:
    @pytest.mark.parametrize("case", cases, ids=lambda case: case.id)
    def test(case: Case) -> None:
        """It passes only if something was checked and no target refused the case."""
        results = runner.run(case.id, [case])
        if results.failures:
            pytest.fail("\n".join(map(str, results.failures)), pytrace=False)
        if known := results.having(CaseVerdict.KNOWN):
            pytest.xfail(known[0].reason)
        unchecked = [check for check in results.having(CaseVerdict.REFUSE) if check.route.target]
        if not results.ok:
            unchecked = unchecked or [check for check in results if check.reason] or list(results)
        if unchecked:
            pytest.skip(f"{unchecked[0].verdict}, {unchecked[0].route}: {unchecked[0].reason}")

    return test
