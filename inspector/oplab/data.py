"""A case's graph, with its inputs and expected outputs."""

from dataclasses import dataclass, field, replace

from inspector.graph import Graph, Tensor
from inspector.runtimes.runtime import Arrays


@dataclass(frozen=True, eq=False)
class CaseData:
    graph: Graph
    inputs: Arrays
    expected: Arrays | None = None
    """None if they come from running the op on a reference runtime."""
    tie_steps: Arrays = field(default_factory=dict)
    """For a quantized output, the error allowed in each element: one step at a rounding tie, and else 0."""
    saved: Graph | None = None
    """The converted model that a zip holds beside the source."""


def with_results(graph: Graph, expected: Arrays) -> Graph:
    """The graph with its output shapes taken from the expected values, for a custom op that has no `forward`."""
    if not graph.nodes[-1].domain:
        return graph
    found = {n: Tensor(n, x.dtype, x.shape) for n, x in expected.items() if graph.tensors[n].shape is None}
    return replace(graph, tensors={**graph.tensors, **found})
