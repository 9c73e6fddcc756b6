"""Closing widgets for good. ipywidgets keeps every widget alive, with all that it refers to, until it is closed."""

from collections.abc import Sequence

import ipywidgets


def close_tree(widget: ipywidgets.Widget) -> None:
    """Close a widget with its children, its layout and its style."""
    if widget.comm is None:
        return
    widget.close()
    close_parts(widget)


def close_parts(widget: ipywidgets.Widget) -> None:
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if isinstance(part, ipywidgets.Widget):
            close_tree(part)


class _Box(ipywidgets.Box):
    children: tuple[ipywidgets.Widget, ...]
    _direction = ""

    def __init__(self, children: Sequence[ipywidgets.Widget] = (), classes: str = "") -> None:
        super().__init__(tuple(children), _dom_classes=("gi", self._direction, *classes.split()))

    def close(self) -> None:
        if self.comm is not None:
            super().close()
            close_parts(self)
            self.children = ()


class VStack(_Box):
    """Widgets below one another, which close with it. `classes` are CSS classes."""

    _direction = "gi-column"


class HStack(_Box):
    """Widgets beside one another, which close with it. `classes` are CSS classes."""

    _direction = "gi-row"
