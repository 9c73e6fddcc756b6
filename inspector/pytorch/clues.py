"""Saying why an export differs from its module at a culprit: the usual causes, and the line of code."""

import linecache
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inspector.comparison.align.fingerprints import equal_layout
from inspector.comparison.diagnose.clues import explain
from inspector.comparison.execute.runner import Value
from inspector.comparison.findings import Clue, Layer, Verdict
from inspector.comparison.segments import Segment
from inspector.graph import Graph, Node
from inspector.pytorch.calls import DROPOUTS, UNTRACED, VIEW_WRITE, Call, Operand, Place
from inspector.pytorch.tracing import Trace

_MODAL = {*DROPOUTS.split(), "batch_norm", "instance_norm", "rrelu"}
_SAME_WEIGHTS = 1e-5
_MOST_OPS, _MOST_SOURCES = 6, 3


def module_clues(trace: Trace, b: Graph, segment: Segment, layer: Layer, want: Value, got: Value) -> tuple[Clue, ...]:
    """The line of the call, the causes for which there is evidence, and the error's pattern if none is certain."""
    ours = [node for node in segment.a if node.name in segment.names_a]
    theirs = [node for node in segment.b if node.name in segment.names_b]
    certain = [*_modes(b, ours, segment.b), *_state(trace, ours)] or list(_weights(trace, b, ours, segment.b))
    causes = certain or list(_tracing(trace, b, ours, theirs, layer)) or [_translation(ours, theirs, layer)]
    seen = explain(trace.graph, None, segment, layer, want, got) if layer.note or not certain else ()
    sources = list({node.native.place.module: _source(trace, node) for node in ours}.values())[:_MOST_SOURCES]
    return (*sources, *dict.fromkeys(causes), *(clue for clue in seen if clue.kind != "unknown" or layer.note))


def _source(trace: Trace, node: Node) -> Clue:
    place = node.native.place
    where = f"{place.module or 'The root module'} ({trace.types[place.module]})"
    if not place.file:
        return Clue("source", f"{where} calls {node.op}.", place.module)
    code = linecache.getline(place.file, place.line).strip()
    return Clue(
        "source", f"{where}, at {source_line(place)}{': ' * bool(code)}{code}", place.module, [place.file, place.line]
    )


def source_line(place: Place) -> str:
    return f"{Path(place.file).name}:{place.line}"


def _modes(b: Graph, ours: Sequence[Node], theirs: Sequence[Node]) -> Iterator[Clue]:
    is_training = any(node.op in _MODAL and node.native.is_training for node in ours)
    trains = any(_trains(b, node) for node in theirs)
    if is_training and not trains:
        yield Clue("training mode", "The module is in training mode, and the file is not. Call module.eval().")
    elif trains and not is_training:
        yield Clue("training mode", "It was exported in training mode. Call module.eval(), and export it again.")
    elif any(node.native.random_state is not None for node in ours):
        yield Clue("random", "It draws random numbers, and two runtimes never draw the same. Pass them as an input.")


def _trains(b: Graph, node: Node) -> bool:
    flags = (b.tensors.get(name) for at, name in enumerate(node.inputs) if node.traits.roles.get(at) == "training")
    return bool(node.attrs.get("training_mode")) or any(x and x.is_constant and x.read().any() for x in flags)


def _state(trace: Trace, ours: Sequence[Node]) -> Iterator[Clue]:
    for name in (name for node in ours if node.op not in _MODAL for name in node.inputs if name in trace.state):
        text = f"Each call changes {name}, and the file keeps one value of it. Make the state an input and an output."
        yield Clue("state", text, name)


def _weights(trace: Trace, b: Graph, ours: Sequence[Node], theirs: Sequence[Node]) -> Iterator[Clue]:
    """A weight has changed if the file's ops have constants of its size, and none holds its values."""
    constants = [b.tensors[name] for node in theirs for name in node.reads if b.tensors[name].is_constant]
    for name, values in _as_exported(trace, ours, theirs).items():
        rivals = [t.read() for t in constants if t.is_fixed and t.size == values.size > 1 and t.dtype == values.dtype]
        if rivals and name not in trace.state and not any(equal_layout(values, x, rtol=_SAME_WEIGHTS) for x in rivals):
            yield Clue("weights", f"The file holds other values for {name}: they have changed since the export.", name)
            return


def _as_exported(trace: Trace, ours: Sequence[Node], theirs: Sequence[Node]) -> dict[str, np.ndarray]:
    """The ops' weights by name, with a BatchNorm folded in if the file has none. Exporters reorder an RNN's gates."""
    graph = trace.graph
    plain = [node for node in ours if node.traits.category != "recurrent"]
    weights = {n: graph.tensors[n].read() for node in plain for n in node.inputs if graph.tensors[n].is_constant}
    norms = [node for node in ours if node.op == "batch_norm"]
    if not norms or any(node.traits.family == "BatchNormalization" for node in theirs):
        return weights
    layer, call = graph.producers.get(norms[0].inputs[0]), norms[0].native
    operands = {**dict(zip(("x", "mean", "variance", "weight", "bias"), call.args, strict=False)), **call.kwargs}
    own: dict[str, Any] = {
        key: weights.get(norms[0].inputs[x.index]) for key, x in operands.items() if isinstance(x, Operand)
    }
    if layer not in ours or layer is None or layer.traits.family not in ("Conv", "Gemm") or own.get("variance") is None:
        return {}
    kernel, bias, *_ = (*(weights.get(name) for name in layer.inputs[1:]), 0, 0)
    if not isinstance(kernel, np.ndarray) or bias is None or len(kernel) != np.size(own["variance"]):
        return {}
    factors = own.get("weight", 1) / np.sqrt(own["variance"] + operands.get("eps", 1e-5))
    return {
        f"{layer.inputs[1]}, or the scale of {call.place.module}": (kernel.T * factors).T,
        f"the mean or the bias of {call.place.module}": (bias - own["mean"]) * factors + own.get("bias", 0),
    }


def _tracing(trace: Trace, b: Graph, ours: Sequence[Node], theirs: Sequence[Node], layer: Layer) -> Iterator[Clue]:
    """What an exporter that follows one run of the Python code cannot see."""
    calls: list[Call] = [node.native for node in ours]
    if any(node.op == VIEW_WRITE for node in ours) or (not theirs and calls and calls[-1].written):
        yield Clue("in-place write", "The file lacks this write in place. Compute a new tensor, and use that.")
        return
    modules = dict.fromkeys(call.place.module for call in calls)
    escapes = [escape for module in modules for escape in trace.escapes.get(module, ())]
    own = [escape for escape in escapes if any(escape.place == call.place for call in calls)]
    first = {escape.kind: escape.place for escape in reversed((*own, *escapes))}
    if place := first.get("branch"):
        text = f"The branch at {source_line(place)} depends on a tensor's values, and a trace keeps only the way"
        yield Clue("branch", f"{text} that the example took. Use torch.where or torch.cond.")
    elif place := first.get("value"):
        text = f"A tensor becomes a Python or NumPy value at {source_line(place)}, which a trace keeps as a constant."
        yield Clue("branch", f"{text} Keep it a tensor.")
    elif any(node.op == UNTRACED for node in ours):
        yield Clue("branch", "It uses a tensor that was made outside torch, which a trace keeps as a constant.")
    elif any(not b.tensors[name].is_fixed for name in b.inputs):
        place = first.get("size")
        if layer.verdict in (Verdict.SHAPE, Verdict.STOPPED) or (place and _has_other_number(b, ours, theirs)):
            read = f", as read at {source_line(place)}" if place else ""
            text = (
                f"A size of the example seems to be baked into the file{read}. len(), int() and Python loops do that;"
            )
            yield Clue("baked size", f"{text} compute with x.shape as it is, or export with dynamo=True.")


def _has_other_number(b: Graph, ours: Sequence[Node], theirs: Sequence[Node]) -> bool:
    """Whether a number that Python gave to the call is not the constant that the file's op has in its place."""
    numbers = [x for node in ours for x in node.native.args if type(x) in (int, float)]
    tensors = (b.tensors[name] for node in theirs for name in node.reads)
    fixed = [t.read().item() for t in tensors if t.is_constant and t.is_fixed and t.size == 1]
    return bool(numbers and fixed) and not any(np.isclose(x, y) for x in numbers for y in fixed)


def _translation(ours: Sequence[Node], theirs: Sequence[Node], layer: Layer) -> Clue:
    calls = ", ".join(map(_call_text, ours[:_MOST_OPS])) + ", …" * (len(ours) > _MOST_OPS)
    if not theirs:
        return Clue("missing op", f"The file has no op for {calls}.")
    ops = ", ".join(node.op for node in theirs[:_MOST_OPS]) + ", …" * (len(theirs) > _MOST_OPS)
    outcome = "cannot run" if layer.verdict is Verdict.STOPPED else "gives other results from the same inputs"
    return Clue("translation", f"The file has {ops} for {calls}, and that translation {outcome}.")


def _call_text(node: Node) -> str:
    settings = (repr(value) if key.startswith("arg") else f"{key}={value!r}" for key, value in node.attrs.items())
    return f"{node.op}({', '.join(settings)})"
