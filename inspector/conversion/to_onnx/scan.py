"""Emitting a Scan, whose body a rule writes with the same calls as everything else."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from onnx import GraphProto

from inspector.conversion.builder import Draft, is_scratch
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.formats.onnx import make_graph, make_node, to_proto
from inspector.graph import Tensor


def scan(
    b: OnnxBuilder, step: Callable[..., Sequence[Tensor]], states: Sequence[Tensor], sequences: Sequence[Tensor]
) -> list[Tensor]:
    """Run `step` along the first axis of the sequences. The results are the last states, then what was collected.

    `step` takes the states and an item of each sequence, and returns the next states and then the items to collect.
    Beyond those it may read only constants.
    """
    inputs = [Tensor(b.scratch_name(), state.dtype, state.shape) for state in states]
    inputs += [Tensor(b.scratch_name(), items.dtype, (items.shape or ())[1:]) for items in sequences]
    outer, b.draft = b.draft, Draft()
    try:
        outputs: list[Tensor] = []
        for result in step(*inputs):  # Each output of a graph needs a name of its own.
            outputs.append(b.copy(result) if result in (*inputs, *outputs) else result)
        inner = b.draft
    finally:
        b.draft = outer

    steps = (sequences[0].shape or (None,))[0]
    results = [Tensor(b.scratch_name(), state.dtype, state.shape) for state in states]
    results += [Tensor(b.scratch_name(), t.dtype, (steps, *(t.shape or ()))) for t in outputs[len(states) :]]
    operands = [b.adopt(tensor, "items") if tensor.is_constant else tensor for tensor in (*states, *sequences)]
    for weight in inner.tensors:
        if not is_scratch(weight.name):
            b.adopt(weight)
    attributes = {"body": _body(b, inner, inputs, outputs), "num_scan_inputs": len(sequences)}
    node = make_node(b.scratch_name(), "Scan", [t.name for t in operands], [t.name for t in results], attributes)
    b.add(node, results, main=True)
    return results


def _body(b: OnnxBuilder, draft: Draft, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> GraphProto:
    """The source's weights stay outside, where they can be streamed, and the body reads them by name."""

    @cache
    def named(name: str) -> str:
        return b.inner_names.fresh(f"step/{name[1:]}") if is_scratch(name) else name

    nodes = [
        replace(node, name=named(node.name), inputs=(*map(named, node.inputs),), outputs=(*map(named, node.outputs),))
        for node in draft.nodes
    ]
    tensors = [
        Tensor(named(tensor.name), tensor.dtype, tensor.shape, tensor.data if is_scratch(tensor.name) else None)
        for tensor in (*inputs, *draft.tensors)
    ]
    starts, ends = ([named(tensor.name) for tensor in side] for side in (inputs, outputs))
    return to_proto(make_graph("step", nodes, tensors, starts, ends, opset=b.opset)).graph
