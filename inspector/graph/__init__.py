"""One small immutable graph for every model format."""

from inspector.graph.data import Computed, Data, Held, Missing, OpenedFile, Stored
from inspector.graph.format import FORMATS, Format
from inspector.graph.graph import Graph
from inspector.graph.node import Node, Problem
from inspector.graph.tensor import Dim, Shape, Tensor
from inspector.graph.traits import Traits, TraitTable

__all__ = [
    "FORMATS",
    "Computed",
    "Data",
    "Dim",
    "Format",
    "Graph",
    "Held",
    "Missing",
    "Node",
    "OpenedFile",
    "Problem",
    "Shape",
    "Stored",
    "Tensor",
    "TraitTable",
    "Traits",
]
