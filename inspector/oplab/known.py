"""Failures that are expected."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from inspector.oplab.labels import label
from inspector.oplab.results import Route

if TYPE_CHECKING:
    from inspector.oplab.case import Case


class Known:
    """A failure that is expected. A case that it covers and that passes is reported, so that a fix gets noticed.

    It covers the checks on `runtime` and through `target`, of the cases that have the given `choices` and for whose
    choices `when` is true. What is not given narrows nothing.

    >>> Known("OpenCV drops the last window", runtime="opencv", ceil_mode=1)
    <Known: OpenCV drops the last window>
    """

    def __init__(
        self,
        reason: str,
        *,
        runtime: str | None = None,
        target: str | None = None,
        when: Callable[[Mapping[str, Any]], bool] | None = None,
        **choices: Any,
    ) -> None:
        self.reason, self.runtime, self.target, self.when, self.choices = reason, runtime, target, when, choices

    def covers_case(self, case: "Case") -> bool:
        same = all(label(case.choices.get(name)) == label(value) for name, value in self.choices.items())
        return same and (self.when is None or bool(self.when(case.choices)))

    def covers(self, case: "Case", route: Route) -> bool:
        return self.runtime in (None, route.runtime) and self.target in (None, route.target) and self.covers_case(case)

    def __repr__(self) -> str:
        return f"<Known: {self.reason}>"
