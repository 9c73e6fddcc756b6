"""What the three kinds of comparison share at their start and their end."""

import math
from collections.abc import Sequence

from inspector import runtimes
from inspector.base.errors import InputError
from inspector.comparison.execute.runner import Runner
from inspector.comparison.findings import Layer
from inspector.graph import Graph
from inspector.runtimes.runtime import Runtime

Choice = str | Runtime | None
"""A runtime, its name, or None for the usual one."""

_NOTABLE_DRIFT = 1e-3


def runner_for(graph: Graph, choice: Choice, *, strict: bool = False) -> Runner:
    """Unless the user chooses, `strict` takes real Caffe where there is one."""
    return Runner(graph, runtimes.choose(graph, choice, strict=strict))


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"The tolerance is a share of a tensor's largest magnitude, such as 1e-4; not {tolerance}.")


def drift_notes(graph: Graph, layers: Sequence[Layer]) -> list[str]:
    """Where no layer is at fault and an output still moves a lot, the model magnifies rounding."""
    if any(layer.verdict.is_fault for layer in layers):
        return []
    return [
        f"The output {layer.tensor_a!r} drifts by {layer.accumulated.max_rel:.2g} of its scale, though no layer is at "
        "fault: the model magnifies rounding errors."
        for layer in layers
        if layer.tensor_a in graph.outputs and layer.accumulated and layer.accumulated.max_rel > _NOTABLE_DRIFT
    ]
