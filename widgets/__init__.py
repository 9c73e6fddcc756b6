"""Views for Jupyter. They display what `inspector` works out.

>>> from widgets import show
>>> view = show("model.onnx")  # doctest: +SKIP
"""

from widgets.canvas import Canvas
from widgets.graph_view import GraphView
from widgets.model_view import ModelView
from widgets.ready_rule import rules_of
from widgets.showing import show

__all__ = ["Canvas", "GraphView", "ModelView", "rules_of", "show"]
