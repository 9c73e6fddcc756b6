"""A rule to copy into a cell, and the way back from that cell to the open view."""

import weakref
from typing import TYPE_CHECKING

import traitlets

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.conversion import Registry, Step
from inspector.conversion.templates import literal, rule_template
from inspector.drawing.assets import script
from widgets.base import WEB, ActionWidget

if TYPE_CHECKING:
    from widgets.activity import Activity
    from widgets.session import Session

_SESSIONS: "weakref.WeakValueDictionary[str, Session]" = weakref.WeakValueDictionary()


def remember(session: "Session") -> None:
    """Make this the view that `rules_of` finds for its model."""
    _SESSIONS[session.graph.title] = session


def rules_of(model: str) -> Registry:
    """The rules of the view of this model that was opened, or that offered a rule, last."""
    if model not in _SESSIONS:
        raise InputError(f"No view of {model!r} is open.{suggestion(model, _SESSIONS)} Run the cell that shows it.")
    return _SESSIONS[model].rules


class ReadyRule(ActionWidget):
    """The text of a rule, with a button that copies it. It takes no room until it is shown."""

    _esm = script(WEB / "ready_rule.js")

    text = traitlets.Unicode().tag(sync=True)

    def __init__(self, activity: "Activity | None" = None) -> None:
        super().__init__(activity, {"hide": lambda _: self.hide()})

    def show(self, session: "Session", step: Step) -> None:
        assert session.conversion is not None
        remember(session)
        binding = f"from widgets import rules_of\nrules = rules_of({literal(session.graph.title)})"
        self.text = rule_template(session.conversion, step, binding=binding)

    def hide(self) -> None:
        self.text = ""
