"""The line of a view that shows work in progress, and what went wrong."""

import functools
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec

from inspector.base.errors import InspectorError
from inspector.base.progress import shown_by
from inspector.base.text import escape, for_notebook
from inspector.drawing import markup
from inspector.drawing.assets import script
from widgets.base import WEB
from widgets.markup import Markup

P = ParamSpec("P")

_REDRAW_SECONDS = 0.1


class Activity(Markup):
    """Jupyter hides what a widget's callback raises in its log. Here it appears in the view, which stays usable."""

    _esm = script(WEB / "activity.js")

    def __init__(self) -> None:
        super().__init__(actions={"dismiss": lambda _: self._clear(), "offer": self._accept})
        self._offer: tuple[str, Callable[[], object]] | None = None
        self._labels: list[str] = []
        self.error: BaseException | None = None
        """The error being shown. It stays until it is dismissed, or the next labelled task starts."""
        self._is_old = False
        self._failure = ""

    @contextmanager
    def running(self, label: str = "") -> Iterator[None]:
        """Show `label` and any progress while the block runs. Its error, or an interrupt, is shown and not raised."""
        if label and self._is_old:
            self._failure, self.error, self._offer = "", None, None
        self._labels.append(label)
        earlier_offer = self._offer
        try:
            self._show()
            with shown_by(lambda title, total, done: _Bar(self, title, total, done)):
                yield
        except (Exception, KeyboardInterrupt) as error:
            self._failure, self.error, self._is_old = _failure_html(error, label), error, False
            self._offer = self._offer if self._offer is not earlier_offer else None
        finally:
            self._labels.remove(label)
            self._is_old = self._is_old or not self._labels
            self._show()

    def guard(self, callback: Callable[P, object]) -> Callable[P, None]:
        """The callback, running as in `running`."""

        @functools.wraps(callback)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
            with self.running():
                callback(*args, **kwargs)

        return guarded

    def offer(self, label: str, callback: Callable[[], object]) -> None:
        """Put a button beside the error that is about to be raised."""
        self._offer = label, callback

    def close(self) -> None:
        super().close()
        self.error = self._offer = None

    def _accept(self, _value: object) -> None:
        offer = self._offer
        self._clear()
        if offer:
            self.guard(offer[1])()

    def _clear(self) -> None:
        self._failure, self.error, self._offer = "", None, None
        self._show()

    def _show(self, progress: str = "") -> None:
        label = next(filter(None, reversed(self._labels)), "")
        progress = progress or (label and f"<progress></progress> {escape(label)}…")
        busy = f'<div class="gi-progress" role="status">{progress}</div>' if progress else ""
        dismiss = (markup.button(self._offer[0], "offer") if self._offer else "") + markup.button("Dismiss", "dismiss")
        failure = f'<div class="gi-error gi-failure" role="alert"><div>{self._failure}</div>{dismiss}</div>'
        self.html = busy + (failure if self._failure else "")


def _failure_html(error: BaseException, label: str) -> str:
    if isinstance(error, KeyboardInterrupt):
        return escape(f"{label or 'The work'} was interrupted.")
    if isinstance(error, InspectorError):
        return escape(for_notebook(str(error)))
    trace = markup.code("".join(traceback.format_exception(error)))
    return escape(f"{type(error).__name__}: {error}") + markup.section("Traceback", trace, is_open=False)


class _Bar:
    def __init__(self, activity: Activity, label: str, total: int, done: int) -> None:
        self._activity, self._label, self._total, self._done = activity, label, total, done
        self._shown_at = 0.0
        self.update(0)

    def update(self, n: int, /) -> None:
        self._done += n
        if time.monotonic() - self._shown_at > _REDRAW_SECONDS:
            self._shown_at = time.monotonic()
            text = escape(f"{self._label}: {self._done:,} of {self._total:,}")
            self._activity._show(f'<progress value="{self._done}" max="{self._total}"></progress> {text}')

    def close(self) -> None:
        self._activity._show()
