"""The rule for the text nets' greedy CTC decoder."""

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import as_floats, as_indices, filled, padded, sliced
from inspector.graph import Node, Tensor


@builtin("CTCGreedyDecoder", to="onnx")
def ctc_greedy_decoder(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """ONNX has no decoder. An ArgMax finds each step's class, and a running count of those that stay is their place."""
    layer, (x, *cont) = node.native, b.inputs(node)
    steps, batch, classes = b.dims(x)[:3]
    x = b.op("Transpose", [b.reshape(x, [steps, batch, classes])], perm=[1, 0, 2])
    best = as_floats(b, b.op("ArgMax", [x], axis=2, keepdims=0))
    blank = classes - 1 if layer.blank_index < 0 else layer.blank_index
    is_dropped = b.op("Equal", [best, as_floats(b, b.vector([blank]))])
    if layer.ctc_merge_repeated:
        before = sliced(b, padded(b, best, [1], [0], -1.0), {1: (0, steps)})
        is_dropped = b.op("Or", [is_dropped, b.op("Equal", [best, before])])
    scores = []
    if cont:
        stops = as_floats(b, b.op("Equal", [b.op("Transpose", [b.reshape(cont[0], [steps, batch])], perm=[1, 0]), 0.0]))
        # The first step never ends a sequence.
        is_past = b.op("Greater", [b.op("CumSum", [stops, 1]), sliced(b, stops, {1: (0, 1)})])
        is_dropped = b.op("Or", [is_dropped, is_past])
        if len(node.outputs) > 1:
            highest = b.op("Where", [is_past, 0.0, b.op("ReduceMax", [x], axes=[2], keepdims=0)])
            scores.append(b.reshape(b.op("Neg", [b.op("ReduceSum", [highest], axes=[1])]), [-1, 1, 1, 1]))
    # What is dropped goes to a spare place in front.
    stays = as_floats(b, b.op("Not", [is_dropped]))
    places = as_indices(b, b.op("Mul", [b.op("CumSum", [stays, 1]), stays]))
    text = b.op("ScatterElements", [filled(b, [batch, steps + 1], -1.0), places, best], axis=1, main=True)
    return [b.reshape(sliced(b, text, {1: (1, steps + 1)}), [batch, steps, 1, 1]), *scores]
