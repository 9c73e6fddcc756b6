"""The Edits tab: the Python that repeats the edits, and the model beside its original."""

import inspector
from inspector.edits.history import script
from widgets.copyable import CopyableCode
from widgets.diff.view import DiffView
from widgets.panel import Panel
from widgets.session import ViewState


class EditsPanel(Panel):
    def __init__(self, session: ViewState) -> None:
        super().__init__(session, "Edits", "gi-edits")

    def _build(self) -> None:
        self.code = CopyableCode(self.session.activity, hint="This repeats the edits in Python.")
        self.diff_view: DiffView | None = None
        self.children = (self.code,)
        for name in ("graph", "tab"):
            self.follow(self.session, name, self._update)
        self._update()

    def _update(self) -> None:
        session, earlier = self.session, self.diff_view
        if not self.is_open:
            return
        self.code.text = script(session.edits, session.opening)
        if earlier and earlier.diff.b is session.graph:
            return
        with session.activity.running("Finding the differences"):
            diff = inspector.diff(session.original, session.graph)
            self.diff_view = DiffView(diff, inputs=session.given_inputs, activity=session.activity)
            self.children = (self.code, self.diff_view)
            if earlier:
                earlier.close()
