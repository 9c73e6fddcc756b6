"""OpenCV, in its own process: version 4 reads Caffe's files and ONNX, and 5 only ONNX."""

import os
from typing import Any

import cv2
import numpy as np


def about() -> Any:
    return {"version": cv2.__version__}


class OpenCVNet:
    def __init__(self, model: str, weights: str = "", fuses: bool = True) -> None:
        if weights:
            files = [model, weights] if _can_open(model + weights) else [_content(model), _content(weights)]
            self.net = cv2.dnn.readNetFromCaffe(*files)  # type: ignore[attr-defined]
            self.net.enableFusion(fuses)
        elif _can_open(model):
            self.net = cv2.dnn.readNetFromONNX(model)
        else:
            before, (folder, name) = os.getcwd(), os.path.split(model)  # noqa: PTH109
            os.chdir(folder)  # Where it then looks for external weights.
            try:
                self.net = cv2.dnn.readNetFromONNX(name if _can_open(name) else _content(name))
            finally:
                os.chdir(before)

    def tensors(self, inputs: Any, wanted: Any) -> Any:
        self._feed(inputs)
        return [_array(values) for values in self.net.forward(wanted)]

    def tops(self, inputs: Any, wanted: Any) -> Any:
        """Each of `wanted` is a layer, the place of one of its tops, and the blob that OpenCV may call it after."""
        self._feed(inputs)
        known = set(self.net.getLayerNames())
        wanted = [(layer if layer in known else blob, index) for layer, index, blob in wanted]
        layers = sorted({layer for layer, _ in wanted})
        results = self.net.forwardAndRetrieve(layers)
        tops = {layer: results[index] for index, layer in enumerate(layers)}
        return [_array(tops[layer][index]) for layer, index in wanted]

    def _feed(self, inputs: Any) -> None:
        for name, values in inputs.items():
            self.net.setInput(values, name)


def _can_open(path: str) -> bool:
    """On Windows, OpenCV opens only paths in ASCII, which a user's temporary folder need not be."""
    return os.name != "nt" or path.isascii()


def _content(path: str) -> np.ndarray:
    return np.fromfile(path, np.uint8)


def _array(values: Any) -> np.ndarray:
    """OpenCV hands over an empty tensor as None."""
    return np.empty(0, np.float32) if values is None else np.asarray(values)


load = OpenCVNet
