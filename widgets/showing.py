"""`show`: from whatever a user has to a view in the notebook."""

from collections.abc import Mapping
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import display

import inspector
from inspector.base.errors import InputError
from inspector.base.lazy import is_a
from inspector.conversion import Conversion, Registry, Target
from inspector.graph import Graph
from widgets.model_view import ModelView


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
    """Display a model (a path, a ModelProto or a Graph), a conversion or a report, and return its view.

    With no model, it offers the examples, a path and an upload. `to` chooses a target, `rules` converts with your own
    rules, and `inputs` are what comparing and timing run on; a report brings its own, with its tolerance, runtimes and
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

        return _displayed(Picker(lambda *paths: inspector.load(*paths, **load_options), **options))
    if is_a(model, "inspector.oplab", "Grid", "Suite", "Results"):
        from widgets.oplab import OpLab

        return _displayed(OpLab(model, to=to, rules=rules))
    if not (isinstance(model, Graph | Conversion) or is_a(model, "inspector.comparison.report", "Report")):
        model = inspector.load(model, weights, **load_options)
    elif weights is not None or load_options:
        given = next(iter(load_options), "weights")
        raise InputError(f"show() takes {given!r} only with a file to open, not with a {type(model).__name__}.")
    picture_output = None

    def display_view(view: ModelView) -> None:
        nonlocal picture_output
        _displayed(view)
        if picture and get_ipython() is not None:
            view.add_class("gi-pictured")
            picture_output = display({"text/plain": ""}, raw=True, display_id=True)  # before a rule can print

    view = ModelView(model, before_work=display_view, **options)
    if picture_output:
        picture_output.update(_picture(view), raw=True)
    return view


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


def _picture(view: ModelView) -> dict[str, Any]:
    """A picture inside a widget's own output is lost when the notebook is opened again, so it is an output of its own.

    The view is sent first, and the browser draws it while this is painted. The stylesheet hides the output that
    follows the view for as long as that is live.
    """
    from inspector.drawing.painting import picture

    image = picture(view.graph_view.scene, view.graph_view.colouring)
    return {"image/png": image, "text/plain": f"<Picture of {view.graph.title!r}>"}
