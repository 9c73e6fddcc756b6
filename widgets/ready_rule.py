"""A rule to copy into a cell, and the way back from that cell to the open view."""

import weakref
from typing import TYPE_CHECKING

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.conversion import Registry, Step
from inspector.conversion.templates import literal, rule_template
from widgets.copyable import CopyableCode

if TYPE_CHECKING:
    from widgets.activity import Activity
    from widgets.session import ViewState

_SESSIONS: "weakref.WeakValueDictionary[int, ViewState]" = weakref.WeakValueDictionary()
"""The open views' sessions, the most recently opened or used last."""

_SEEN_KEYS: set[str] = set()


def remember(session: "ViewState") -> None:
    """Make this the view that `rules_of` prefers among those of its model."""
    _SESSIONS.pop(id(session), None)
    _SESSIONS[id(session)] = session
    _SEEN_KEYS.add(session.key)


def rules_of(model: str, key: str | None = None, to: str | None = None) -> Registry:
    """The rules of a view of the model with this name. `key`, from an offered rule, tells such models apart.

    Of several views, it takes one that converts to the target `to`, and the one that was opened or offered a rule last.
    """
    opened = [session for session in _SESSIONS.values() if not session.is_closed]
    found = [session for session in opened if session.original.title == model]
    # A key that this kernel never saw is from before the file moved. The name will do then, if only one model has it.
    if key is not None and (key in _SEEN_KEYS or len({session.key for session in found}) > 1):
        named, found = found, [session for session in found if session.key == key]
        if named and not found:
            raise InputError(
                f"This rule is for another {model!r} than any that is open. Run the cell that shows that model, or "
                "take the first lines of a rule that the right view offers."
            )
    if not found:
        hint = suggestion(model, [session.original.title for session in opened])
        raise InputError(f"No view of {model!r} is open.{hint} Run the cell that shows it.")
    return ([s for s in found if s.conversion and s.conversion.target.name == to] or found)[-1].rules


class ReadyRule(CopyableCode):
    """The text of a rule, with a button that copies it. It takes no room until it is shown."""

    def __init__(self, activity: "Activity | None" = None) -> None:
        hint = "Paste this into a cell, edit it and run it. The view then converts again."
        super().__init__(activity, hint, is_closable=True)

    def show(self, session: "ViewState", step: Step) -> None:
        assert session.conversion is not None
        remember(session)
        names = map(literal, (session.original.title, session.key, session.conversion.target.name))
        binding = "from widgets import rules_of\nrules = rules_of({}, key={}, to={})".format(*names)
        self.text = rule_template(session.conversion, step, binding=binding)
