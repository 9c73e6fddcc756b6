"""LSTM, GRU and RNN."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from inspector.base.limits import MAX_GENERATED_BYTES
from inspector.base.text import bytes_text
from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import add, clip, multiply, subtract
from inspector.conversion.to_caffe.forms.functions import hard_sigmoid, softsign
from inspector.conversion.to_caffe.forms.indexing import crop, flip, take
from inspector.conversion.to_caffe.forms.layout import concat, folded, reshape, split, uniform
from inspector.conversion.to_caffe.forms.linear import dense
from inspector.conversion.to_caffe.forms.logic import above, select
from inspector.conversion.to_caffe.forms.transposition import move_axis
from inspector.conversion.to_caffe.rules.support import is_used, rule, unsupported
from inspector.graph import Node, Tensor

Activation = Callable[[Tensor], Tensor]

_MAX_STEPS = 2048

_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


@dataclass(frozen=True)
class _Direction:
    """One direction's operands. A state is (batch, hidden), and None stands for an operand that is left out."""

    weight: Tensor
    recurrence: Tensor
    input_bias: Tensor
    hidden_bias: Tensor
    peepholes: Tensor | None
    states: list[Tensor | None]
    """The first hidden state, and an LSTM's first cell state."""
    activations: list[Activation]
    is_reversed: bool


@rule("LSTM", "GRU", "RNN")
def recurrent(node: Node, b: CaffeBuilder) -> list[Tensor | None]:
    """Caffe has no GRU, and its RNN and LSTM have no options, so the steps are unrolled."""
    x, _, _, _, lengths, *_ = b.inputs(node, 8)
    is_batch_first = bool(node.attrs.get("layout"))
    x = move_axis(b, x, 1, 0) if is_batch_first else x
    steps, batch, _ = x.dims
    if lengths and lengths.is_constant and (lengths.read() == steps).all():
        lengths = None
    runs = [_run(node, b, x, lengths, direction) for direction in _directions(node, b)]
    hidden = runs[0][0].dims[-1]
    results: list[Tensor | None] = [None] * len(runs[0])
    for index, parts in enumerate(zip(*runs, strict=True)):
        if is_used(b, node, index):
            view = [1, batch, hidden] if index else [steps, 1, batch, hidden]
            joined = concat(b, [reshape(b, part, view) for part in parts], len(view) - 3)
            results[index] = move_axis(b, joined, len(view) - 2, 0) if is_batch_first else joined
    return results


def _directions(node: Node, b: CaffeBuilder) -> Iterator[_Direction]:
    _, weights, recurrences, biases, _, *states, peepholes = b.inputs(node, 8)
    count, rows, _ = weights.dims
    activations, each = _activations(node, b, count), len(_USUAL[node.op])
    states = [move_axis(b, state, 1, 0) if state and node.attrs.get("layout") else state for state in states]

    def part(operand: Tensor, index: int) -> Tensor:
        return reshape(b, split(b, operand, 0, [1] * count)[index], operand.dims[1:])

    for index in range(count):
        own = partial(part, index=index)
        input_bias, hidden_bias = split(b, own(biases) if biases else uniform([2 * rows], 0), 0, [rows, rows])
        yield _Direction(
            own(weights),
            own(recurrences),
            input_bias,
            hidden_bias,
            own(peepholes) if peepholes else None,
            [own(state) if state and not _is_zero(state) else None for state in states[: 1 + (node.op == "LSTM")]],
            activations[index * each : (index + 1) * each],
            is_reversed=index == 1 or node.attrs.get("direction") == "reverse",
        )


def _is_zero(x: Tensor) -> bool:
    return x.is_constant and not x.read().any()


def _activations(node: Node, b: CaffeBuilder, directions: int) -> list[Activation]:
    alphas, betas = (iter(node.attrs.get(name, ())) for name in ("activation_alpha", "activation_beta"))

    def named(name: str) -> Activation:
        if layer := {"sigmoid": "Sigmoid", "tanh": "TanH", "relu": "ReLU", "softplus": "BNLL"}.get(name.lower()):
            return lambda x: b.layer(layer, [x])
        match name.lower():
            case "softsign":
                return lambda x: softsign(b, x)
            case "leakyrelu":
                slope = next(alphas, 0.01)
                return lambda x: b.layer("ReLU", [x], negative_slope=slope)
            case "hardsigmoid":
                alpha, beta = next(alphas, 0.2), next(betas, 0.5)
                return lambda x: hard_sigmoid(b, x, alpha, beta)
        known = "Sigmoid, Tanh, Relu, LeakyRelu, HardSigmoid, Softsign or Softplus"
        raise unsupported("activation", name, "which has no form here", f"Use {known}.")

    return [named(name) for name in node.attrs.get("activations") or _USUAL[node.op] * directions]


def _run(node: Node, b: CaffeBuilder, x: Tensor, lengths: Tensor | None, cell: _Direction) -> list[Tensor]:
    """Every step's hidden state, and the last states."""

    def lstm_layer() -> list[Tensor]:
        usual = list(node.attrs.get("activations", [])) in ([], _USUAL["LSTM"], _USUAL["LSTM"] * 2)
        if lengths or cell.peepholes or not usual or "clip" in node.attrs:
            raise Refusal("Caffe's LSTM has no sequence lengths, peepholes, clip or other activations.")
        return _lstm_layer(b, x, cell, needs_cell=is_used(b, node, 2))

    def step_by_step() -> list[Tensor]:
        return _unrolled(node, b, x, lengths, cell)

    if node.attrs.get("input_forget"):
        raise unsupported("input_forget", 1, "and ONNX does not define how the gates are coupled", "Set it to 0.")
    return b.first(lstm_layer, step_by_step) if node.op == "LSTM" else step_by_step()


def _lstm_layer(b: CaffeBuilder, x: Tensor, cell: _Direction, *, needs_cell: bool) -> list[Tensor]:
    b.need("LSTM")
    steps, batch, _ = x.dims
    hidden = cell.recurrence.dims[1]
    gates = np.arange(4 * hidden).reshape(4, hidden)[[0, 2, 1, 3]]
    blobs = [take(b, t, 0, gates) for t in (cell.weight, add(b, cell.input_bias, cell.hidden_bias), cell.recurrence)]
    sequence = flip(b, x, 0) if cell.is_reversed else x
    if needs_cell or any(cell.states):
        states = [
            reshape(b, state, [1, batch, hidden]) if state else uniform([1, batch, hidden], 0) for state in cell.states
        ]
        bottoms = [sequence, uniform([steps, batch], 1), *states]
        y, *last = b.layer("LSTM", bottoms, blobs, tops=3, num_output=hidden, expose_hidden=True, main=True)
    else:
        # A 0 in the second bottom starts a new sequence. Otherwise the state would carry over from the last run.
        goes_on = folded(lambda: np.repeat([False, True], [batch, (steps - 1) * batch]), [], [steps, batch])
        y = b.layer("LSTM", [sequence, goes_on], blobs, num_output=hidden, main=True)
        last = [crop(b, y, 0, steps - 1, steps)]
    b.explain("Caffe's LSTM has one bias and orders its gates i, f, o, g. ONNX has two, and the order i, o, f, c.")
    return [flip(b, y, 0) if cell.is_reversed else y, *last]


def _unrolled(node: Node, b: CaffeBuilder, x: Tensor, lengths: Tensor | None, cell: _Direction) -> list[Tensor]:
    steps, batch, width = x.dims
    _check_length(steps, b.source.tensors[node.inputs[2]])
    hidden = cell.recurrence.dims[1]
    inputs = split(b, dense(b, reshape(b, x, [steps * batch, width]), cell.weight, cell.input_bias), 0, [batch] * steps)
    states = [state or uniform([batch, hidden], 0) for state in cell.states]
    forms: dict[str, Callable[..., list[Tensor]]] = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}
    outputs = list(inputs)
    for time in reversed(range(steps)) if cell.is_reversed else range(steps):
        new = forms[node.op](node, b, cell, inputs[time], *states)
        outputs[time] = new[0]
        if lengths:
            running = reshape(b, above(b, lengths, time), [batch, 1])
            outputs[time] = select(b, running, new[0], 0)
            new = [select(b, running, *pair) for pair in zip(new, states, strict=True)]
        states = new
    if lengths:
        states = [select(b, reshape(b, above(b, lengths, 0), [batch, 1]), state, 0) for state in states]
    return [concat(b, outputs, 0), *states]


def _check_length(steps: int, recurrences: Tensor) -> None:
    if steps > _MAX_STEPS:
        reason = f"and at most {_MAX_STEPS:,} steps are unrolled"
    elif recurrences.is_constant and (added := (steps - 1) * recurrences.nbytes) > MAX_GENERATED_BYTES:
        reason = (
            f"and a copy of the recurrent weights for each step adds {bytes_text(added)}, past the limit of "
            f"{bytes_text(MAX_GENERATED_BYTES)}"
        )
    else:
        return
    raise unsupported("sequence length", steps, reason, "Run it in parts.")


def _activate(node: Node, b: CaffeBuilder, activation: Activation, x: Tensor) -> Tensor:
    limit = node.attrs.get("clip")
    return activation(x if limit is None else clip(b, x, -limit, limit))


def _rnn_step(node: Node, b: CaffeBuilder, cell: _Direction, x: Tensor, state: Tensor) -> list[Tensor]:
    return [_activate(node, b, cell.activations[0], add(b, x, dense(b, state, cell.recurrence, cell.hidden_bias)))]


def _gru_step(node: Node, b: CaffeBuilder, cell: _Direction, x: Tensor, state: Tensor) -> list[Tensor]:
    hidden = state.dims[1]
    sizes = [2 * hidden, hidden]
    (x_gates, x_new), (w_gates, w_new) = split(b, x, 1, sizes), split(b, cell.recurrence, 0, sizes)
    b_gates, b_new = split(b, cell.hidden_bias, 0, sizes)
    gates = _activate(node, b, cell.activations[0], add(b, x_gates, dense(b, state, w_gates, b_gates)))
    update, reset = split(b, gates, 1, [hidden, hidden])
    if node.attrs.get("linear_before_reset"):
        carried = multiply(b, reset, dense(b, state, w_new, b_new))
    else:
        carried = dense(b, multiply(b, reset, state), w_new, b_new)
    new = _activate(node, b, cell.activations[1], add(b, x_new, carried))
    return [add(b, multiply(b, subtract(b, 1, update), new), multiply(b, update, state))]


def _lstm_step(node: Node, b: CaffeBuilder, cell: _Direction, x: Tensor, state: Tensor, memory: Tensor) -> list[Tensor]:
    hidden = state.dims[1]
    sums = split(b, add(b, x, dense(b, state, cell.recurrence, cell.hidden_bias)), 1, [hidden] * 4)
    peepholes = split(b, cell.peepholes, 0, [hidden] * 3) if cell.peepholes else None

    def gate(index: int, seen: Tensor) -> Tensor:
        total = add(b, sums[index], multiply(b, seen, peepholes[index])) if peepholes else sums[index]
        return _activate(node, b, cell.activations[0], total)

    fresh = multiply(b, gate(0, memory), _activate(node, b, cell.activations[1], sums[3]))
    memory = add(b, multiply(b, gate(2, memory), memory), fresh)
    return [multiply(b, gate(1, memory), cell.activations[2](memory)), memory]
