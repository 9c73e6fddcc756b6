"""Built-in models, which need no download."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from inspector.api.saving import save
from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, make_folder, staged
from inspector.conversion import Registry
from inspector.examples.pictures import CLASSES, pictures
from inspector.formats import load
from inspector.graph import Graph, Node, Tensor

__all__ = [
    "CLASSES",
    "MODELS",
    "blocked",
    "classifier",
    "classifier_inputs",
    "detector",
    "pictures",
    "write",
    "wrong_rules",
]

_FOLDER = Path(__file__).parent
_CLASSIFIERS = {"onnx": "classifier.onnx", "caffe": "classifier.prototxt"}

_BLOCKED = """
<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1, "ai.onnx.ml" : 1]>
blocked (float[1, 1, 24, 24] image) => (float[1, 1, 24, 24] heat, int64[4, count] peaks)
    <float[1, 8, 24, 24] gelu>
{
    [conv1] conv1 = Conv <pads = [1, 1, 1, 1]> (image, "conv1.weight")
    [gelu] gelu = com.microsoft.QuickGelu <alpha = 1.702> (conv1)
    [conv2] conv2 = Conv <pads = [1, 1, 1, 1]> (gelu, "conv2.weight")
    [sigmoid] heat = Sigmoid (conv2)
    [above] above = ai.onnx.ml.Binarizer <threshold = 0.6> (heat)
    [find] peaks = NonZero (above)
}
"""


def classifier(format: str = "onnx") -> Graph:
    """A small trained net that tells the `CLASSES` apart. It computes the same in both formats."""
    if format not in _CLASSIFIERS:
        raise InputError(f"The classifier comes as 'onnx' or 'caffe', not {format!r}.")
    return load(_FOLDER / _CLASSIFIERS[format])


def classifier_inputs(count: int = 1) -> dict[str, np.ndarray]:
    """A batch of pictures that the classifier was not trained on."""
    return {"image": pictures(count, seed=0)[0]}


def blocked() -> Graph:
    """An ONNX model with two blockers for Caffe: an op with no rule, and one whose size depends on the data."""
    import onnx

    model, rng = onnx.parser.parse_model(_BLOCKED), np.random.default_rng(0)
    for name, shape in {"conv1.weight": (8, 1, 3, 3), "conv2.weight": (1, 8, 3, 3)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("f4"), name))
    return load(model)


def detector() -> Graph:
    """A small SSD in Caffe, with seeded random weights."""
    return load(_FOLDER / "detector.prototxt", random_weights=0)


def wrong_rules() -> Registry:
    """The built-in rules with one wrong one, which gives the ONNX classifier the right shapes and wrong values."""
    rules = Registry()

    @rules.rule("MaxPool", to="caffe")
    def max_pool(node: Node, b: Any) -> Tensor:
        """Caffe's Pooling came out a row and a column too large, so this leaves out the padding."""
        kernel, stride = node.attrs["kernel_shape"][0], node.attrs["strides"][0]
        return b.layer("Pooling", b.inputs(node), pool="MAX", kernel_size=kernel, stride=stride)

    return rules


def write(folder: PathLike = ".") -> None:
    """Put the examples into a folder as files. An example is left out if a file of one of its names is there."""
    folder = as_path(folder)
    make_folder(folder)

    def lacks(*names: str) -> bool:
        return not any((folder / name).exists() for name in names)

    for names in (["classifier.onnx"], ["classifier.prototxt", "classifier.caffemodel"]):
        if lacks(*names):  # Copied, since saving would drop the prototxt's comments.
            with staged(folder / names[0]) as scratch:
                for name in names:
                    shutil.copyfile(_FOLDER / name, scratch.with_name(name))
    if lacks("blocked.onnx"):
        save(blocked(), folder / "blocked.onnx")
    if lacks("detector.prototxt", "detector.caffemodel"):
        save(detector(), folder / "detector.prototxt")


MODELS: dict[str, Callable[[], Graph]] = {
    "Classifier (ONNX)": classifier,
    "Classifier (Caffe)": lambda: classifier("caffe"),
    "Two blockers (ONNX)": blocked,
    "SSD detector (Caffe)": detector,
}
