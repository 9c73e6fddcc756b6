"""Rules for the recurrent layers."""

from collections.abc import Callable, Sequence

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import filled
from inspector.conversion.to_onnx.scan import scan
from inspector.conversion.to_onnx.sizes import Size
from inspector.graph import Node, Tensor

LONGEST_UNROLLED = 16
"""Up to this many steps are unrolled, since some runtimes lack Scan. More, or a dynamic number, make a Scan."""

Advance = Callable[[Tensor, Sequence[Tensor], Tensor], list[Tensor]]
"""From the gates' inputs, the states and `cont` to the next states, the hidden one first."""


@builtin("LSTM", to="onnx")
def lstm(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """Caffe's `cont` input can start a new sequence at any step, and ONNX's LSTM cannot, so the cell is unrolled."""
    return _recur(node, b, lambda gates, states, cont: _lstm_cell(b, gates, states[1], cont))


@builtin("RNN", to="onnx")
def rnn(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """Caffe's `cont` input can start a new sequence at any step, and ONNX's RNN cannot, so the cell is unrolled.
    Caffe also puts the hidden states through a further layer.
    """
    hidden, *last = _recur(node, b, lambda gates, states, cont: [b.op("Tanh", [gates])])
    return [b.op("Tanh", [_at_every_step(b, hidden, *b.weights(node)[-2:])]), *last]


@builtin("Lstm", to="onnx")
def text_lstm(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's LSTM, with the gates put from the order i, f, o, g into its own i, o, f, c, and a second bias of zeros."""
    (x,), (weight, hidden_weight, bias), size = b.inputs(node), b.weights(node), node.native.num_output

    def reordered(values: np.ndarray) -> np.ndarray:
        return values.reshape(4, -1)[[0, 2, 1, 3]]

    matrices = [matrix.derive(reordered, (1, *matrix.dims)) for matrix in (weight, hidden_weight)]
    biases = bias.derive(lambda values: np.pad(reordered(values), [(0, 4), (0, 0)]), (1, 8 * size))
    return b.op("Squeeze", [b.op("LSTM", [x, *matrices, biases], hidden_size=size, main=True)], axes=[1])


@builtin("LSTMUnit", to="onnx")
def lstm_unit(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """One step of an LSTM without its weights, for which ONNX has no op: it is decomposed into its four gates."""
    cell, gates, cont = b.inputs(node)
    return _lstm_cell(b, gates, cell, b.op("Unsqueeze", [cont], axes=[2]))[::-1]


def _lstm_cell(b: OnnxBuilder, gates: Tensor, cell: Tensor, cont: Tensor) -> list[Tensor]:
    parts = b.op("Split", [gates], axis=b.rank(gates) - 1, num_outputs=4 if b.opset >= 18 else None, outputs=4)
    admit, forget, reveal = (b.op("Sigmoid", [part]) for part in parts[:3])
    remembered = b.op("Mul", [b.op("Mul", [forget, cont]), cell])
    cell = b.op("Add", [remembered, b.op("Mul", [admit, b.op("Tanh", [parts[3]])])])
    return [b.op("Mul", [reveal, b.op("Tanh", [cell])]), cell]


def _at_every_step(b: OnnxBuilder, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A fully connected layer on (steps, batch, ...), in one Gemm."""
    y = b.op("Gemm", [b.op("Flatten", [x], axis=2), weight, bias], transB=1)
    return b.reshape(y, [*b.dims(x)[:2], b.dims(weight)[0]])


def _recur(node: Node, b: OnnxBuilder, advance: Advance) -> list[Tensor]:
    """The hidden state at every step, and then the last states if the layer exposes them."""
    layer, (x, cont, *others), (weight, bias, *weights) = node.native, b.inputs(node), b.weights(node)
    steps, batch = b.dims(x)[:2]
    drive = _at_every_step(b, x, weight, bias)
    if layer.has_static:
        drive = b.op("Add", [drive, b.op("Gemm", [b.op("Flatten", [others.pop(0)]), weights.pop(0)], transB=1)])
    if layer.expose_hidden:
        states = [b.op("Squeeze", [state], axes=[0]) for state in others]
    else:
        states = [filled(b, [batch, layer.num_output], 0.0)] * layer.states
        b.note(
            f"{node.name!r} starts from zero states at every run, where Caffe carries them over from the last run if "
            "`cont` starts with 1. To carry them yourself, set its expose_hidden."
        )

    def step(*operands: Tensor) -> list[Tensor]:
        *before, inflow, continues = operands
        gates = b.op("Gemm", [b.op("Mul", [before[0], continues]), weights[0], inflow], transB=1)
        after = advance(gates, before, continues)
        return [*after, after[0]]

    sequences = [drive, b.op("Unsqueeze", [cont], axes=[2])]
    if isinstance(steps, Size) or steps > LONGEST_UNROLLED:
        *states, hidden = scan(b, step, states, sequences)
    else:
        history = []
        for index in range(steps):
            *states, latest = step(*states, *(b.op("Gather", [sequence, index]) for sequence in sequences))
            history.append(b.op("Unsqueeze", [latest], axes=[0]))
        hidden = b.op("Concat", history, axis=0, main=True) if steps > 1 else history[0]
    return [hidden, *(b.op("Unsqueeze", [state], axes=[0]) for state in states[: layer.exposed])]
