"""The op lab: build one op from keywords, and test it over a grid of parameters on every runtime and target."""

from inspector.oplab.archive import load
from inspector.oplab.building import build, node
from inspector.oplab.case import Case
from inspector.oplab.grid import Grid, Suite
from inspector.oplab.known import Known
from inspector.oplab.operands import tensor
from inspector.oplab.results import Check, Results, Route, Verdict
from inspector.schemas import declare, one_of

__all__ = [
    "Case",
    "Check",
    "Grid",
    "Known",
    "Results",
    "Route",
    "Suite",
    "Verdict",
    "build",
    "declare",
    "load",
    "node",
    "one_of",
    "tensor",
]
