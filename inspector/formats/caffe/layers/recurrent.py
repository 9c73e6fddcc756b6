"""Recurrent layers. Time is axis 0 and the batch is axis 1."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from inspector.formats.caffe.layers.activations import sigmoid
from inspector.formats.caffe.layers.layer import ZEROS, Arrays, Filler, Layer, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import common, product, with_rank
from inspector.graph import Shape
from inspector.graph.sizes import differ


@layer()
class Recurrent(Layer):
    """Each run starts from zero states, or with `expose_hidden` from the last bottoms: nothing carries over."""

    states: ClassVar[int]
    gates: ClassVar[int]
    ignored = ("debug_info",)

    num_output: int = setting(0, "The size of the hidden state.")
    weight_filler: Filler = setting(ZEROS, "The weights before training.")
    bias_filler: Filler = setting(ZEROS, "The biases before training.")
    expose_hidden: bool = setting(False, "Take the first states as further bottoms, and give the last as further tops.")

    @property
    def exposed(self) -> int:
        """How many of the last bottoms, and of the last tops, are states."""
        return self.states * self.expose_hidden

    @property
    def has_static(self) -> bool:
        """Whether the third bottom is an input that is the same at every step."""
        return self.bottom_count - self.exposed == 3

    def check(self) -> None:
        require(self.num_output > 0, "It needs a num_output.")
        fits = self.bottom_count - self.exposed in (2, 3) and self.top_count == 1 + self.exposed
        require(fits, f"It needs {2 + self.exposed} or {3 + self.exposed} bottoms and {1 + self.exposed} tops.")

    def fillers(self) -> Mapping[str, Filler]:
        static = {"static_weight": self.weight_filler} if self.has_static else {}
        return {"weight": self.weight_filler, "bias": self.bias_filler, **static, "hidden_weight": self.weight_filler}

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        rows = self.gates * self.num_output
        static = [(rows, product(bottoms[2][1:]))] if self.has_static else []
        return [(rows, product(bottoms[0][2:])), (rows,), *static, (rows, self.num_output)]

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        require(len(bottoms[0]) > 2, "Its first bottom needs axes for time, the batch and features.")
        steps, batch = common([bottoms[0][:2], with_rank(bottoms[1], 2)], "steps and batch")
        if self.has_static:
            require(len(bottoms[2]) > 1 and not differ(bottoms[2][0], batch), "Its static bottom has another batch.")
        state = common([(1, batch, self.num_output), *bottoms[len(bottoms) - self.exposed :]], "states")
        return [(steps, batch, self.num_output), *[state] * self.exposed]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, cont = bottoms[:2]
        steps, batch = cont.shape
        drive = (x.reshape(steps * batch, math.prod(x.shape[2:])) @ blobs[0].T + blobs[1]).reshape(steps, batch, -1)
        if self.has_static:
            drive += bottoms[2].reshape(batch, -1) @ blobs[2].T
        hidden_weight, *rest = blobs[2 + self.has_static :]
        zeros = np.zeros((batch, self.num_output), np.float32)
        states = [state[0] for state in bottoms[len(bottoms) - self.exposed :]] or [zeros] * self.states
        y = np.empty((steps, batch, self.num_output), np.float32)
        for step, kept in enumerate(cont[..., None]):
            states = self.advance(drive[step] + (kept * states[0]) @ hidden_weight.T, states, kept)
            y[step] = states[0]
        return [self.emit(y, rest), *(state[None] for state in states[: self.exposed])]

    def advance(self, gates: np.ndarray, states: Arrays, kept: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError

    def emit(self, hidden: np.ndarray, blobs: Arrays) -> np.ndarray:
        return hidden


def _lstm_step(gates: np.ndarray, cell: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
    admit, forget, output, candidate = np.split(gates, 4, -1)
    cell = kept * sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
    return [sigmoid(output) * np.tanh(cell), cell]


@layer("LSTM", block="recurrent_param")
class LSTM(Recurrent):
    """Long short-term memory, with gates in the order i, f, o, g. Where `cont` is 0, a new sequence starts."""

    bottoms = ("x", "cont", "static?", "h0?", "c0?")
    tops = ("y", "h?", "c?")
    blobs = ("weight", "bias", "static_weight?", "hidden_weight")
    states, gates = 2, 4

    def advance(self, gates: np.ndarray, states: Arrays, kept: np.ndarray) -> list[np.ndarray]:
        return _lstm_step(gates, states[1], kept)


@layer("RNN", block="recurrent_param")
class RNN(Recurrent):
    """h = tanh(W x + b + U h), and the top is tanh(V h + c). Where `cont` is 0, a new sequence starts."""

    bottoms = ("x", "cont", "static?", "h0?")
    tops = ("y", "h?")
    blobs = ("weight", "bias", "static_weight?", "hidden_weight", "output_weight", "output_bias")
    states, gates = 1, 1

    def fillers(self) -> Mapping[str, Filler]:
        return {**super().fillers(), "output_weight": self.weight_filler, "output_bias": self.bias_filler}

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return [*super().blob_shapes(bottoms), (self.num_output, self.num_output), (self.num_output,)]

    def advance(self, gates: np.ndarray, states: Arrays, kept: np.ndarray) -> list[np.ndarray]:
        return [np.tanh(gates)]

    def emit(self, hidden: np.ndarray, blobs: Arrays) -> np.ndarray:
        return np.tanh(hidden @ blobs[0].T + blobs[1])


@layer("Lstm", block="lstm_param", dialects="caffe_ocr")
class Lstm(Layer):
    """The text nets' LSTM, of (steps, batch, features), with gates in the order i, f, o, g. It starts from zeros."""

    blobs = ("weight", "hidden_weight", "bias")
    ignored = ("clipping_threshold",)  # It clips only gradients.
    neutral: ClassVar = {"batch_size": 1}

    num_output: int = setting(0, "The size of the hidden state.")
    weight_filler: Filler = setting(ZEROS, "The weights before training.")
    bias_filler: Filler = setting(ZEROS, "The biases before training.")

    def check(self) -> None:
        require(self.num_output > 0, "It needs a num_output.")

    def fillers(self) -> Mapping[str, Filler]:
        return {"weight": self.weight_filler, "hidden_weight": self.weight_filler, "bias": self.bias_filler}

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        rows = 4 * self.num_output
        return [(rows, with_rank(bottoms[0], 3)[2]), (rows, self.num_output), (rows,)]

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [(*with_rank(bottoms[0], 3)[:2], self.num_output)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        (x,), (weight, hidden_weight, bias) = bottoms, blobs
        stock = LSTM(num_output=self.num_output, bottom_count=2)
        return stock.forward([x, np.ones(x.shape[:2], np.float32)], [weight, bias, hidden_weight])


@layer("LSTMUnit")
class LSTMUnit(Layer):
    """One step of an LSTM, from the last cell state (1, N, H), the gates' inputs (1, N, 4H) and `cont` (1, N)."""

    bottoms = ("c_before", "gates", "cont")
    tops = ("c", "h")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        cell, gates = with_rank(bottoms[0], 3), with_rank(bottoms[1], 3)
        common([(1, None), cell[:2], gates[:2], bottoms[2]], "first two axes")
        require(not differ(product([4, cell[2]]), gates[2]), "It needs four gate values for each cell.")
        return [cell, cell]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return _lstm_step(bottoms[1], bottoms[0], bottoms[2][..., None])[::-1]
