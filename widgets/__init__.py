"""Views for Jupyter. They display what `inspector` computes.

>>> from inspector import examples
>>> from widgets import show
>>> view = show(examples.classifier())
"""

from typing import TYPE_CHECKING, Any

from inspector.base.collector import collector_paused

with collector_paused():
    from widgets.canvas import Canvas
    from widgets.graph_view import GraphView
    from widgets.model_view import ModelView
    from widgets.ready_rule import rules_of
    from widgets.showing import show

__all__ = ["Canvas", "GraphView", "ModelView", "OpLab", "rules_of", "show"]

if TYPE_CHECKING:
    from widgets.oplab import OpLab
else:

    def __getattr__(name: str) -> Any:
        """The op lab is imported on first use, as it brings all of `inspector.oplab` with it."""
        if name != "OpLab":
            raise AttributeError(f"module 'widgets' has no attribute {name!r}")
        from widgets.oplab import OpLab

        return OpLab
