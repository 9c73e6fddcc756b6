"""The op lab: build one op from keywords, and test it over a grid of parameters on every runtime and target."""

from inspector.oplab.building import build, node
from inspector.oplab.case import Case
from inspector.oplab.grid import Grid, Suite, load
from inspector.oplab.known import Known
from inspector.oplab.operands import tensor
from inspector.oplab.results import CaseCheck, CaseVerdict, Results, Route
from inspector.schemas import declare, one_of

__all__ = [
    "Case",
    "CaseCheck",
    "CaseVerdict",
    "Grid",
    "Known",
    "Results",
    "Route",
    "Suite",
    "build",
    "declare",
    "load",
    "node",
    "one_of",
    "tensor",
]
