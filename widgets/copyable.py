"""Python for the user to copy."""

from typing import TYPE_CHECKING

import traitlets

from inspector.drawing.assets import script
from widgets.base import WEB, ActionWidget

if TYPE_CHECKING:
    from widgets.activity import Activity


class CopyableCode(ActionWidget):
    """Text with a button that copies it. It takes no room while it is empty."""

    _esm = script(WEB / "copyable.js")

    text = traitlets.Unicode().tag(sync=True)
    hint = traitlets.Unicode().tag(sync=True)
    is_closable = traitlets.Bool().tag(sync=True)

    def __init__(self, activity: "Activity | None", hint: str, is_closable: bool = False) -> None:
        super().__init__(activity, {"hide": lambda _: self.hide()}, hint=hint, is_closable=is_closable)

    def hide(self) -> None:
        self.text = ""
