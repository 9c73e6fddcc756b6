"""First, back, play, next, last, and a slider that marks the steps that failed."""

from collections.abc import Callable

import traitlets

from inspector.drawing.assets import script
from widgets.activity import Activity
from widgets.base import WEB, ActionWidget


class Transport(ActionWidget):
    """The page asks for one step at a time and waits for the answer, so a fast drag leaves no queue behind it."""

    _esm = script(WEB / "transport.js")

    step = traitlets.Int().tag(sync=True)
    last = traitlets.Int().tag(sync=True)
    failures = traitlets.List(traitlets.Int()).tag(sync=True)
    """The steps that are blockers or mismatches, in order."""
    jumps = traitlets.Bool(True).tag(sync=True)
    """Whether it has a button that goes to the next of them."""

    def __init__(self, activity: Activity, go: Callable[[int], None], jumps: bool = True) -> None:
        super().__init__(activity, {"go": self._answer}, jumps=jumps)
        self._go = go

    def _answer(self, step: int) -> None:
        try:
            self._go(step)
        finally:
            self.send({"done": True})
