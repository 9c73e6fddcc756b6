"""Changing a model. Each edit takes a Graph and returns a new one, with its shapes and constants inferred again.

>>> from inspector import edits, examples
>>> graph = edits.remove_op(examples.classifier(), "softmax")
>>> edits.rename_tensor(graph, graph.outputs[0], "scores").outputs
('scores',)
"""

from inspector.edits.checking import MisfitError
from inspector.edits.names import rename_op, rename_tensor
from inspector.edits.values import set_attribute, set_shape, set_weight
from inspector.edits.wiring import add_output, cut, remove_op, remove_output

__all__ = [
    "MisfitError",
    "add_output",
    "cut",
    "remove_op",
    "remove_output",
    "rename_op",
    "rename_tensor",
    "set_attribute",
    "set_shape",
    "set_weight",
]
