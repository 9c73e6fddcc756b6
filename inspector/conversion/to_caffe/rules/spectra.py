"""Fourier transforms. A complex number is a last axis of two."""

import numpy as np

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import multiply
from inspector.conversion.to_caffe.forms.convolution import convolve
from inspector.conversion.to_caffe.forms.layout import folded, reshape
from inspector.conversion.to_caffe.forms.linear import dense
from inspector.conversion.to_caffe.forms.transposition import move_axis, transpose
from inspector.conversion.to_caffe.forms.windows import Window
from inspector.conversion.to_caffe.rules.support import axis_of, number, rule, unsupported
from inspector.graph import Node, Tensor

_AT_ONCE = 2**20
"""The waves that are computed together. In complex doubles, each takes many times the room of its result."""


def _fourier_matrix(length: int, bins: int, samples: int, parts: int, *, inverse: bool = False) -> Tensor:
    """The transform of `length` points as a real matrix, with the axes bin, part, sample and part."""

    def compute() -> np.ndarray:
        matrix, used = np.zeros((bins, 2, samples, parts), np.float32), min(samples, length)
        block = max(_AT_ONCE // used, 1)
        for start in range(0, bins, block):
            stop = min(start + block, bins)
            turns = np.outer(np.arange(start, stop), np.arange(used)) % length / length
            waves = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
            by_part = np.stack([waves, 1j * waves][:parts], axis=-1)
            matrix[start:stop, :, :used] = np.stack([by_part.real, by_part.imag], axis=1)
        return matrix

    return folded(compute, [], [bins, 2, samples, parts])


@rule("DFT")
def dft(node: Node, b: CaffeBuilder) -> Tensor:
    """At a fixed length the transform is a matrix of sines and cosines, which an InnerProduct holds."""
    x, attrs = b.value(node.inputs[0]), b.attrs(node)
    if attrs["inverse"] and attrs["onesided"]:
        raise unsupported("onesided", 1, "which has no form here for the inverse", "Give the whole spectrum.")
    axis, last = axis_of(x, number(b, node, "axis", 2, attrs.get("axis", -2))), len(x.dims) - 2
    samples, parts, bins = x.dims[axis], x.dims[-1], b.output(node).dims[axis]
    matrix = _fourier_matrix(number(b, node, "dft_length", 1, samples), bins, samples, parts, inverse=attrs["inverse"])
    x = move_axis(b, x, axis, last)
    width = samples * parts
    y = dense(b, reshape(b, x, [x.size // width, width]), reshape(b, matrix, [2 * bins, width]))
    return move_axis(b, reshape(b, y, [*x.dims[:last], bins, 2]), last, axis)


@rule("STFT")
def stft(node: Node, b: CaffeBuilder) -> Tensor:
    """It is a Convolution along time, whose kernels are the windowed sines and cosines and whose stride is the hop."""
    signal, _, window, _ = b.inputs(node, 4)
    (batch, samples, parts), (_, frames, bins, _) = signal.dims, b.output(node).dims
    hop = number(b, node, "frame_step", 1)
    length = window.size if window else number(b, node, "frame_length", 3, samples)
    kernels = reshape(b, _fourier_matrix(length, bins, length, parts), [2 * bins, 1, length, parts])
    if window:
        kernels = multiply(b, kernels, reshape(b, window, [length, 1]))
    windows = [Window(samples, frames, length, hop), Window(parts, 1, parts)]
    y = convolve(b, reshape(b, signal, [batch, 1, samples, parts]), kernels, None, windows)
    return reshape(b, transpose(b, reshape(b, y, [batch, 2 * bins, frames])), b.output(node).dims)
