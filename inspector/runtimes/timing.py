"""Measured time by op."""

import time

from inspector.graph import Graph
from inspector.runtimes.runtime import Arrays


def time_by_op(graph: Graph, inputs: Arrays, repeat: int = 3) -> dict[str, float]:
    """The least seconds that each op took in `repeat` runs: on onnxruntime, or for Caffe on the interpreter.

    An op that the runtime does not run as such, a Constant or a call of a function, is left out.
    """
    if graph.format == "onnx":
        from inspector.runtimes.builtin import OnnxRuntime

        samples = OnnxRuntime().profile(graph, inputs, repeat)
    else:
        samples = _between_yields(graph, inputs, repeat)
    least: dict[str, float] = {}
    for name, seconds in samples:
        least[name] = min(seconds, least.get(name, seconds))
    return least


def _between_yields(graph: Graph, inputs: Arrays, repeat: int) -> list[tuple[str, float]]:
    """The interpreter runs each layer when its first top is asked for."""
    from inspector.runtimes.interpreter import Interpreter

    session, samples = Interpreter().open(graph, [node.writes[0] for node in graph.nodes if node.writes]), []
    for _ in range(repeat):
        start = time.perf_counter()
        for name, _values in session(inputs):
            samples.append((graph.producers[name].name, time.perf_counter() - start))
            start = time.perf_counter()
    return samples
