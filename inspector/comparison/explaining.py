"""Saying why a culprit's results differ."""

from inspector.comparison.findings import Clue, Layer
from inspector.comparison.running import Value
from inspector.comparison.segments import Segment
from inspector.graph import Graph


def explain(a: Graph, b: Graph, segment: Segment, layer: Layer, want: Value, got: Value) -> tuple[Clue, ...]:
    return (Clue("unknown", layer.note or "No pattern fits the error."),)
