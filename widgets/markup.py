"""A piece of HTML whose links and buttons call Python."""

from typing import TYPE_CHECKING

import traitlets

from inspector.drawing.assets import script
from widgets.base import WEB, Actions, ActionWidget

if TYPE_CHECKING:
    from widgets.activity import Activity


class Markup(ActionWidget):
    """One widget for a whole table or toolbar. Build its HTML with `inspector.drawing.markup`, which escapes text."""

    _esm = script(WEB / "markup.js")

    html = traitlets.Unicode().tag(sync=True)
    entries = traitlets.Dict().tag(sync=True)
    """What its fields hold by now, by their `aria-label`. New HTML would interrupt one who is filling them in."""

    def __init__(self, html: str = "", activity: "Activity | None" = None, actions: Actions | None = None) -> None:
        super().__init__(activity, actions, html=html)
