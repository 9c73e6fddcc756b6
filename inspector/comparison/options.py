"""What the three kinds of comparison share at their start."""

import math

from inspector import runtimes
from inspector.base.errors import InputError
from inspector.comparison.execute.runner import Runner
from inspector.comparison.execute.sides import ModelSide
from inspector.graph import Graph
from inspector.runtimes.runtime import Runtime

Choice = str | Runtime | None
"""A runtime, its name, or None for the usual one."""


def side_for(graph: Graph, choice: Choice, *, strict: bool = False) -> ModelSide:
    """Unless the user chooses, `strict` takes the format's own runtime where it is installed."""
    return ModelSide(Runner(graph, runtimes.choose(graph, choice, strict=strict)), is_chosen=choice is not None)


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"The tolerance is relative to a tensor's magnitude, such as 1e-4; not {tolerance}.")
