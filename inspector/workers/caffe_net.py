"""Real Caffe, in its own process."""

from typing import Any

import caffe
import numpy as np


def about() -> Any:
    return {"version": caffe.__version__}


class CaffeNet:
    """Layers run one request at a time, so that each top is seen before a later layer overwrites it in place."""

    def __init__(self, model: str, weights: str) -> None:
        self.net = caffe.Net(model, caffe.TEST, weights=weights)
        self.blobs = list(self.net._blobs)
        self.layers = {name: index for index, name in enumerate(self.net._layer_names)}
        self.inputs: Any = {}
        self.done = 0

    def feed(self, inputs: Any) -> None:
        self.inputs = {name: self.net.blobs[name] for name in inputs}
        for name, blob in self.inputs.items():
            blob.data[...] = inputs[name]
        self.done = 0

    def forward(self, layer: str, top: int) -> np.ndarray:
        """Run on to a layer, and return one of its tops."""
        last = self.layers[layer]
        if last >= self.done:
            self.net._forward(self.done, last)
            self.done = last + 1
        return _values(self._top(layer, top))

    def outputs(self, inputs: Any, wanted: Any) -> Any:
        """Run the whole net, and return some blobs as they are at the end."""
        self.feed(inputs)
        self.net._forward(0, len(self.net.layers) - 1)
        return [_values(self.net.blobs[name]) for name in wanted]

    def backward(self, tops: Any, blobs: Any) -> Any:
        """From the gradients of some tops, those of the inputs and of some layers' blobs, by name."""
        last = len(self.net.layers) - 1
        self.net._forward(0, last)
        self.net.clear_param_diffs()
        for layer, top, gradient in tops:
            self._top(layer, top).diff[...] = gradient
        self.net._backward(last, 0)
        weights = {name: self.net.layers[self.layers[layer]].blobs[index] for name, (layer, index) in blobs.items()}
        return {name: blob.diff for name, blob in {**self.inputs, **weights}.items()}

    def _top(self, layer: str, index: int) -> Any:
        return self.blobs[self.net._top_ids(self.layers[layer])[index]]


def _values(blob: Any) -> np.ndarray:
    return blob.data if blob.count else np.empty(tuple(blob.shape), np.float32)


load = CaffeNet
