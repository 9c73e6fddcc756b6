"""Failures that are expected."""

from collections.abc import Callable, Mapping
from typing import Any

from inspector.oplab.labels import label


class Known:
    """A failure that is expected. A case that it covers and that passes is reported, so that a fix gets noticed.

    It covers the checks on `runtime` and through `target`, for the cases that have the given `choices` and that
    `when(choices)` accepts. An argument that is left out matches everything.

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

    def covers(self, choices: Mapping[str, Any]) -> bool:
        same = all(label(choices.get(name)) == label(value) for name, value in self.choices.items())
        return same and (self.when is None or bool(self.when(choices)))

    def __repr__(self) -> str:
        return f"<Known: {self.reason}>"
