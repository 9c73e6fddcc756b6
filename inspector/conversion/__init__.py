"""Converting a graph to a target, one recorded step at a time."""

from inspector.conversion.builder import Builder
from inspector.conversion.conversion import Conversion
from inspector.conversion.driver import convert
from inspector.conversion.registry import ANY_OP, Refusal, Registry, Results, Rule, builtin
from inspector.conversion.steps import Declined, Status, Step
from inspector.conversion.target import Target, add_target, find_target, targets

__all__ = [
    "ANY_OP",
    "Builder",
    "Conversion",
    "Declined",
    "Refusal",
    "Registry",
    "Results",
    "Rule",
    "Status",
    "Step",
    "Target",
    "add_target",
    "builtin",
    "convert",
    "find_target",
    "targets",
]
