"""The script that runs in Caffe's or OpenCV's own Python, and the messages that it exchanges with ours.

It imports nothing of this package and keeps to Python 3.6, which is the newest that Caffe 1.0 is built for.
"""

import json
import os
import sys
from typing import Any, BinaryIO, Dict, List, Optional, Sequence, Tuple  # noqa: UP035

import numpy as np

Message = Dict[str, Any]  # noqa: UP006
Arrays = List[np.ndarray]  # noqa: UP006
Packet = Tuple[Message, Arrays]  # noqa: UP006


def send(stream: BinaryIO, message: Message, arrays: Sequence[np.ndarray] = ()) -> None:
    """One line of JSON, and then the arrays' bytes."""
    header = [message, [[array.dtype.str, array.shape] for array in arrays]]
    stream.write(json.dumps(header).encode() + b"\n")
    for array in arrays:
        stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stream.flush()


def receive(stream: Any) -> Optional[Packet]:  # noqa: UP045
    """None when the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        return None
    message, described = json.loads(line.decode())
    arrays = [np.empty(shape, dtype) for dtype, shape in described]
    for array in arrays:
        if stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            return None
    return message, arrays


class CaffeNet:
    """Layers run one request at a time, so that each top is seen before a later layer overwrites it in place."""

    def __init__(self, message: Message) -> None:
        import caffe

        self.net = caffe.Net(message["model"], caffe.TEST, weights=message["weights"])
        self.blobs = list(self.net._blobs)
        self.layers = {name: index for index, name in enumerate(self.net._layer_names)}
        self.inputs = [self.net.blobs[name] for name in message["inputs"]]
        self.done = 0

    @staticmethod
    def version() -> str:
        import caffe

        return caffe.__version__

    def feed(self, message: Message, arrays: Arrays) -> Arrays:
        for index, blob in enumerate(self.inputs):
            blob.data[...] = arrays[index]
        self.done = 0
        return []

    def top(self, layer: str, index: int) -> Any:
        return self.blobs[self.net._top_ids(self.layers[layer])[index]]

    def forward(self, message: Message, arrays: Arrays) -> Arrays:
        """Run on to a layer, and return one of its tops."""
        last = self.layers[message["layer"]]
        if last >= self.done:
            self.net._forward(self.done, last)
            self.done = last + 1
        top = self.top(message["layer"], message["top"])
        return [top.data if top.count else np.empty(tuple(top.shape), np.float32)]

    def backward(self, message: Message, arrays: Arrays) -> Arrays:
        """From the gradients of some tops, those of the inputs and then of some layers' blobs."""
        last = len(self.net.layers) - 1
        self.net._forward(0, last)
        self.net.clear_param_diffs()
        for index, (layer, top) in enumerate(message["tops"]):
            self.top(layer, top).diff[...] = arrays[index]
        self.net._backward(last, 0)
        weights = [self.net.layers[self.layers[layer]].blobs[index] for layer, index in message["blobs"]]
        return [blob.diff for blob in self.inputs + weights]


class OpenCVNet:
    def __init__(self, message: Message) -> None:
        import cv2

        self.inputs, self.is_caffe = message["inputs"], "weights" in message
        if self.is_caffe:
            self.net = cv2.dnn.readNetFromCaffe(message["model"], message["weights"])  # type: ignore[attr-defined]
            self.net.enableFusion(False)
        else:
            self.net = cv2.dnn.readNetFromONNX(message["model"])

    @staticmethod
    def version() -> str:
        import cv2

        return cv2.__version__

    def forward(self, message: Message, arrays: Arrays) -> Arrays:
        for index, name in enumerate(self.inputs):
            self.net.setInput(arrays[index], name)
        if not self.is_caffe:
            return [_array(values) for values in self.net.forward(message["tensors"])]
        layers = sorted({layer for layer, _ in message["tops"]})
        results = self.net.forwardAndRetrieve(layers)
        tops = {layer: results[index] for index, layer in enumerate(layers)}
        return [_array(tops[layer][index]) for layer, index in message["tops"]]


def _array(values: Any) -> np.ndarray:
    """OpenCV hands over an empty tensor as None."""
    return np.empty(0, np.float32) if values is None else np.asarray(values)


def serve(kind: Any) -> None:
    """Answer requests until the other side closes the pipe."""
    # The libraries print, so the answers move to a descriptor of their own, and all printing goes to the log.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    send(answers, {"version": kind.version()})
    nets: Dict[int, Any] = {}  # noqa: UP006
    for message, arrays in iter(lambda: receive(sys.stdin.buffer), None):
        for key in message["forget"]:
            nets.pop(key, None)
        try:
            if message["call"] == "load":
                nets[message["net"]], results = kind(message), []
            else:
                results = getattr(nets[message["net"]], message["call"])(message, arrays)
        except Exception as error:
            send(answers, {"error": str(error)})
        else:
            send(answers, {}, results)


if __name__ == "__main__":
    serve(CaffeNet if sys.argv[1] == "caffe" else OpenCVNet)
