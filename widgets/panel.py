"""What the Steps and Compare tabs share: observing the view's state, but not their own changes to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets
import traitlets

from widgets.lifetime import VStack, close_tree
from widgets.session import ViewState


class Panel(VStack):
    def __init__(self, session: ViewState, tab: str, classes: str) -> None:
        super().__init__((), classes)
        self.session, self._tab = session, tab
        self._followed: list[tuple[traitlets.HasTraits, Callable[[Any], None], str]] = []
        self._is_quiet = False
        try:
            self._build()
        except BaseException:  # a half-built panel's observers would keep the model in memory
            self.close()
            raise

    def _build(self) -> None:
        """Make the parts, and show the session as it stands."""
        raise NotImplementedError

    @property
    def is_open(self) -> bool:
        """Whether this is the tab that the view shows."""
        return self.session.tab == self._tab

    def follow(self, owner: traitlets.HasTraits, name: str, callback: Callable[[], object]) -> None:
        """Call back when a trait changes, until the panel is closed. What goes wrong shows in the view."""
        guarded = self.session.activity.guard(callback)

        def changed(_change: Any) -> None:
            if not self._is_quiet:
                guarded()

        owner.observe(changed, name)
        self._followed.append((owner, changed, name))

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """Changes made in this block do not call this panel back."""
        before, self._is_quiet = self._is_quiet, True
        try:
            yield
        finally:
            self._is_quiet = before

    def close(self) -> None:
        while self._followed:
            owner, changed, name = self._followed.pop()
            owner.unobserve(changed, name)
        for part in list(vars(self).values()):
            if isinstance(part, ipywidgets.Widget):
                close_tree(part)
        super().close()
