"""Trains the example classifier: `python -m inspector.examples.train` rewrites its ONNX file and its caffemodel.

It takes under a minute and needs only NumPy. Each layer below returns its result and its backward pass.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from inspector import formats
from inspector.examples.pictures import CLASSES, pictures
from inspector.graph import Held

Weights = dict[str, np.ndarray]
Layer = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]

FOLDER = Path(__file__).parent
SHAPES = {
    "conv1": (8, 1, 3, 3),
    "conv2": (8, 8, 3, 3),
    "conv3": (16, 16, 3, 3),
    "conv4": (24, 16, 3, 3),
    "dense": (4, 24),
}
PIXELS = (0, 2, 3)

NET = """
<ir_version: 8, opset_import: ["" : 17]>
classifier (float[batch, 1, 24, 24] image) => (float[batch, 4] probabilities) {
    [conv1] conv1 = Conv <pads = [1, 1, 1, 1]> (image, "conv1.weight", "conv1.bias")
    [norm1] norm1 = BatchNormalization (conv1, "norm1.scale", "norm1.shift", "norm1.mean", "norm1.variance")
    [relu1] relu1 = Relu (norm1)
    [conv2] conv2 = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (relu1, "conv2.weight", "conv2.bias")
    [relu2] relu2 = Relu (conv2)
    [pool] pool = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (relu1)
    [join] join = Concat <axis = 1> (relu2, pool)
    [conv3] conv3 = Conv <pads = [1, 1, 1, 1]> (join, "conv3.weight", "conv3.bias")
    [add] add = Add (join, conv3)
    [relu3] relu3 = Relu (add)
    [conv4] conv4 = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (relu3, "conv4.weight", "conv4.bias")
    [relu4] relu4 = Relu (conv4)
    [mean] mean = GlobalAveragePool (relu4)
    [flatten] flatten = Flatten (mean)
    [dense] dense = Gemm <transB = 1> (flatten, "dense.weight", "dense.bias")
    [softmax] probabilities = Softmax (dense)
}
"""


def _windows(x: np.ndarray, stride: int) -> Layer:
    """The 3 x 3 windows of a map with a border of zeros, as (N, C, H, W, 3, 3)."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])

    def backward(gradient: np.ndarray) -> np.ndarray:
        total, size = np.zeros_like(padded), x.shape[2]
        for i, j in np.ndindex(3, 3):
            total[:, :, i : i + size : stride, j : j + size : stride] += gradient[..., i, j]
        return total[:, :, 1:-1, 1:-1]

    return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::stride, ::stride], backward  # type: ignore[call-overload]


def _convolve(x: np.ndarray, name: str, stride: int, weights: Weights, gradients: Weights) -> Layer:
    windows, scatter = _windows(x, stride)
    kernel = weights[f"{name}.weight"]

    def backward(gradient: np.ndarray) -> np.ndarray:
        gradients[f"{name}.weight"] = np.einsum("nohw,nchwij->ocij", gradient, windows, optimize=True)
        gradients[f"{name}.bias"] = gradient.sum(PIXELS)
        return scatter(np.einsum("nohw,ocij->nchwij", gradient, kernel, optimize=True))

    y = np.einsum("nchwij,ocij->nohw", windows, kernel, optimize=True)
    return y + weights[f"{name}.bias"][:, None, None], backward


def _pool(x: np.ndarray) -> Layer:
    windows, scatter = _windows(x, 2)
    y = windows.max((4, 5))
    return y, lambda gradient: scatter((windows == y[..., None, None]) * gradient[..., None, None])


def _normalise(x: np.ndarray, weights: Weights, gradients: Weights) -> Layer:
    mean, variance = x.mean(PIXELS, keepdims=True), x.var(PIXELS, keepdims=True)
    for name, value in (("norm1.mean", mean), ("norm1.variance", variance)):
        weights[name] += 0.05 * (value.ravel() - weights[name])
    deviation, scale = np.sqrt(variance + 1e-5), weights["norm1.scale"][:, None, None]
    unit = (x - mean) / deviation

    def backward(g: np.ndarray) -> np.ndarray:
        gradients["norm1.scale"], gradients["norm1.shift"] = (g * unit).sum(PIXELS), g.sum(PIXELS)
        return scale / deviation * (g - g.mean(PIXELS, keepdims=True) - unit * (g * unit).mean(PIXELS, keepdims=True))

    return unit * scale + weights["norm1.shift"][:, None, None], backward


def _gradients(weights: Weights, images: np.ndarray, labels: np.ndarray) -> Weights:
    """The gradient of the cross-entropy loss with respect to each learned weight."""
    found: Weights = {}
    conv1, back_conv1 = _convolve(images, "conv1", 1, weights, found)
    norm1, back_norm1 = _normalise(conv1, weights, found)
    conv2, back_conv2 = _convolve(norm1.clip(0), "conv2", 2, weights, found)
    pool, back_pool = _pool(norm1.clip(0))
    join = np.concatenate([conv2.clip(0), pool], axis=1)
    conv3, back_conv3 = _convolve(join, "conv3", 1, weights, found)
    conv4, back_conv4 = _convolve((join + conv3).clip(0), "conv4", 2, weights, found)
    mean = conv4.clip(0).mean((2, 3))
    dense = mean @ weights["dense.weight"].T + weights["dense.bias"]

    odds = np.exp(dense - dense.max(1, keepdims=True))
    g = (odds / odds.sum(1, keepdims=True) - np.eye(len(CLASSES), dtype=np.float32)[labels]) / len(labels)
    found["dense.weight"], found["dense.bias"] = g.T @ mean, g.sum(0)
    g = (g @ weights["dense.weight"])[..., None, None] * (conv4 > 0) / conv4[0, 0].size
    g = back_conv4(g) * (join + conv3 > 0)
    g_conv2, g_pool = np.split(g + back_conv3(g), 2, axis=1)
    back_conv1(back_norm1((back_conv2(g_conv2 * (conv2 > 0)) + back_pool(g_pool)) * (norm1 > 0)))
    return found


def train(steps: int = 600) -> Weights:
    """Adam, on fresh pictures at every step."""
    rng, weights = np.random.default_rng(0), {}
    for name, shape in SHAPES.items():
        weights[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = np.zeros(shape[0])
    weights |= {f"norm1.{k}": np.full(8, v) for k, v in {"scale": 1, "shift": 0, "mean": 0, "variance": 1}.items()}
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    first, second = ({name: np.zeros_like(value) for name, value in weights.items()} for _ in range(2))
    for step in range(steps):
        for name, gradient in _gradients(weights, *pictures(32, seed=1000 + step)).items():
            first[name] += 0.1 * (gradient - first[name])
            second[name] += 0.01 * (gradient**2 - second[name])
            weights[name] -= 0.005 * (1 - step / steps) * first[name] / (np.sqrt(second[name]) + 1e-6)
    return weights


def write(weights: Weights, folder: Path) -> None:
    model = onnx.parser.parse_model(NET)
    model.producer_name, model.doc_string = "graph-inspector", f"Classes: {', '.join(CLASSES)}."
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, folder / "classifier.onnx")

    factor = np.float32(1000)  # Caffe stores BatchNorm's statistics multiplied by its third blob.
    blobs = {name: [weights[f"{name}.weight"], weights[f"{name}.bias"]] for name in SHAPES}
    blobs["norm1"] = [weights["norm1.mean"] * factor, weights["norm1.variance"] * factor, np.array([factor])]
    blobs["scale1"] = [weights["norm1.scale"], weights["norm1.shift"]]
    net = formats.load(FOLDER / "classifier.prototxt", random_weights=0)
    tensors = dict(net.tensors)
    for layer, values in blobs.items():
        for name, value in zip(net.node(layer).weights, values, strict=True):
            tensors[name] = replace(tensors[name], data=Held(value))
    with tempfile.TemporaryDirectory() as scratch:
        formats.write(replace(net, tensors=tensors), Path(scratch, "classifier.prototxt"))
        (folder / "classifier.caffemodel").write_bytes(Path(scratch, "classifier.caffemodel").read_bytes())


if __name__ == "__main__":
    write(train(), FOLDER)
