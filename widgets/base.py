"""What our own widgets share: the stylesheet, and actions that the page asks the kernel to carry out."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget

from inspector.drawing.assets import stylesheet
from widgets.lifetime import close_parts

if TYPE_CHECKING:
    from widgets.activity import Activity

WEB = Path(__file__).parent / "web"

Actions = Mapping[str, Callable[[Any], object]]


class ActionWidget(anywidget.AnyWidget):
    """The page sends `{action, value}`, and `actions[action](value)` runs. What goes wrong shows in `activity`."""

    _css = stylesheet(WEB)
    _asker: float | None = None
    """Which of the places where the widget is shown sent the last action."""

    def __init__(self, activity: "Activity | None" = None, actions: Actions | None = None, **traits: Any) -> None:
        self.activity = activity
        self.actions = dict(actions or {})
        super().__init__(**traits)
        self.on_msg(self._receive)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        self._asker = message.get("asker")

        def act() -> None:
            self.actions[message["action"]](message.get("value"))

        (self.activity.guard(act) if self.activity else act)()

    def download(self, name: str, contents: bytes) -> None:
        """Have the browser save a file, in answer to an action."""
        self.send({"download": name, "asker": self._asker}, [contents])

    def close(self) -> None:
        if self.comm is not None:
            super().close()
            close_parts(self)
            self.actions = {}
