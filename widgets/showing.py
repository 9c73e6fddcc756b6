"""`show`: from whatever a user has to a view in the notebook."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import display

import inspector
from inspector.base.collector import collector_paused
from inspector.base.errors import InputError
from inspector.base.lazy import is_a
from inspector.conversion import Conversion, Registry, Target
from inspector.graph import Graph
from widgets.lifetime import VStack
from widgets.model_view import ModelView
from widgets.picture import SavedPicture


def show(
    model: Any = None,
    weights: Any = None,
    *,
    to: str | Target | None = None,
    rules: Registry | None = None,
    inputs: Any = None,
    colour: str | Mapping[str, Any] | None = None,
    tab: str | None = None,
    height: int = 560,
    picture: bool = True,
    **load_options: Any,
) -> Any:
    """Display a model (a path, a ModelProto or a Graph), a conversion, a report or a diff, and return its view.

    With no model, it offers the examples, a path and an upload. `to` chooses a target, `rules` converts with your own
    rules, and `inputs` are what the view runs the model on; a report brings its own, with its tolerance, runtimes and
    seed. `colour` is as in `ModelView.colour_by`, and `tab` is Graph, Steps or Compare. `picture=False` leaves out the
    image that a saved notebook shows without a kernel.
    `weights` and all further options go to `inspector.load`. A grid of the op lab, or its results, opens in the lab.
    """
    options: dict[str, Any] = {
        "to": to,
        "rules": rules,
        "inputs": inputs,
        "colour": colour,
        "tab": tab,
        "height": height,
    }
    if model is None:
        from widgets.picker import Picker

        picker = Picker(lambda *paths: inspector.load(*paths, **load_options), **options)
        picker.picture = _with_picture(picker, picture)
        return picker
    if is_a(model, "inspector.comparison.graph_diff", "Diff"):
        from widgets.diff.view import DiffView

        diff_view = DiffView(model, inputs=inputs, height=height)
        if pair := _with_picture(diff_view, picture):
            pair.follow(diff_view.a, diff_view.b)
        return diff_view
    if is_a(model, "inspector.oplab", "Grid", "Suite", "Results"):
        from widgets.oplab import OpLab

        return _displayed(OpLab(model, to=to, rules=rules))
    _preload_page()
    opening = _opening(model, weights, load_options)
    if not (isinstance(model, Graph | Conversion) or is_a(model, "inspector.comparison.report", "Report")):
        with collector_paused():
            model = inspector.load(model, weights, **load_options)
    elif weights is not None or load_options:
        given = next(iter(load_options), "weights")
        raise InputError(f"show() takes {given!r} only with a file to open, not with a {type(model).__name__}.")
    saved = None

    def display_view(view: ModelView) -> None:
        nonlocal saved
        view.session.opening = opening or view.session.opening
        saved = _with_picture(view, picture)  # before a rule can print

    view = ModelView(model, before_work=display_view, **options)
    if saved:
        saved.follow(view.graph_view)
    return view


@cache
def _preload_page() -> None:
    """The page fetches ipywidgets' scripts at its first Box. This has it do so while the model loads."""
    VStack().close()


def _with_picture(widget: ipywidgets.Widget, is_wanted: bool) -> SavedPicture | None:
    """Display a widget, and after it the output that will hold its picture."""
    _displayed(widget)
    if not is_wanted or get_ipython() is None:
        return None
    widget.add_class("gi-pictured")
    return SavedPicture()


def _displayed(widget: ipywidgets.Widget) -> ipywidgets.Widget:
    """Display a widget now, so that `show` works anywhere in a cell, and not again if it is that cell's value."""
    shell = get_ipython()
    if shell is not None:
        display(widget)

        def end_of_cell(_result: object) -> None:
            shell.events.unregister("post_run_cell", end_of_cell)
            del widget._ipython_display_

        widget._ipython_display_ = lambda: None
        shell.events.register("post_run_cell", end_of_cell)
    return widget


def _opening(model: Any, weights: Any, options: Mapping[str, Any]) -> str | None:
    """The line of Python that opens the model, if it came from a file."""
    if not isinstance(model, str | os.PathLike):
        return None
    given = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in (model, weights)]
    arguments = [repr(item) for item in given if item is not None] + [f"{k}={v!r}" for k, v in options.items()]
    return f"graph = inspector.load({', '.join(arguments)})"
