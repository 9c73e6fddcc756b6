"""One small immutable graph for every model format."""

from inspector.graph.data import Computed, Data, Held, Missing, OpenedFile, Stored
from inspector.graph.graph import Graph
from inspector.graph.node import Node, Problem
from inspector.graph.tensor import Dim, Shape, Tensor

__all__ = [
    "Computed",
    "Data",
    "Dim",
    "Graph",
    "Held",
    "Missing",
    "Node",
    "OpenedFile",
    "Problem",
    "Shape",
    "Stored",
    "Tensor",
]
