"""What kind of file a path holds, going by its first bytes, since people name model files in every way."""

import re
import stat
from pathlib import Path

from inspector.base.errors import InputError
from inspector.base.files import reading
from inspector.graph import FORMATS

_EXPORT_TORCH = "Export it with torch.onnx.export, and open the .onnx file."
_EXPORT_TF = "Convert it with tf2onnx, and open the .onnx file."
_EXPORT_PADDLE = "Convert it with paddle2onnx, and open the .onnx file."
_UNPACK = "Unpack it, and open the model inside."
_HEAD_BYTES = 4096
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"

# The first pattern that matches the start of the file says what it is, and what to do.
_STAND_INS = [
    (_TEXT_START + rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to fetch the model."),
    (rb"/annex/objects/", "a git-annex pointer", "Run `git annex get` to fetch the model."),
    (
        _TEXT_START + rb"(?i:<!doctype|<!--|<html|<head|<body|<title)",
        "an HTML page",
        "Download the model again, from the link to the raw file.",
    ),
    (_TEXT_START + rb"<\?xml", "an XML file, such as a server's error page or an OpenVINO model", "Get the original."),
]
_OTHER_FILES = [
    *_STAND_INS,
    (rb"PK\x03\x04.*?/(?:data\.pkl|data/|code/|version|archive_format)", "a PyTorch file", _EXPORT_TORCH),
    (rb"PK\x03\x04.{26}(?:metadata|config)\.json", "a Keras file", _EXPORT_TF),
    (rb"\x93NUMPY|PK\x03\x04.{26}[^\x00]*\.npy", "a NumPy file", "Arrays go in as the inputs of a model."),
    (rb"PK\x03\x04|\x1f\x8b|Rar!|7z\xbc\xaf|\xfd7zXZ|BZh\d|.{257}ustar", "an archive", _UNPACK),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF", "a PyTorch file", _EXPORT_TORCH),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, such as PyTorch or Paddle weights",
        "Pickles are never loaded: export the model to ONNX from its own framework.",
    ),
    (rb".{4}TFL3", "a TensorFlow Lite (TFLite) file", "Convert it with `tf2onnx --tflite`, and open the .onnx file."),
    (rb".{4}ORTM", "an onnxruntime .ort file", "Open the .onnx file that it was made from."),
    (
        rb"\x89HDF",
        "an HDF5 file, of Keras weights or a Caffe snapshot",
        "Convert a Keras model with tf2onnx; save Caffe weights as a .caffemodel with net.save.",
    ),
    (rb'GGUF|.{4}\x00{4}\{"', "a file of weights with no graph (GGUF or safetensors)", "Export the model to ONNX."),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|%PDF", "a picture or a document", "Open an .onnx, .prototxt or .caffemodel file."),
    (rb"7767517\s", "an ncnn file", "Open the model that it was made from."),
    (_TEXT_START + rb'\{\s*"base_code"', "a Paddle model", _EXPORT_PADDLE),
    (_TEXT_START + rb'\{\s*"', "a JSON file", "Open an .onnx, .prototxt or .caffemodel file."),
    (_TEXT_START + rb"\[net\]", "a Darknet file", "Convert it to ONNX or Caffe first."),
    (_TEXT_START + rb'node\s*\{\s*name: "[^"]*"\s*op:', "a TensorFlow graph", _EXPORT_TF),
    (rb"\x08\x01\x12" + _LENGTH + rb"\x0a", "a TensorFlow SavedModel", _EXPORT_TF),
    (rb"\x08\x01\x10.\x18", "a Caffe mean image", "Open the .prototxt, and give the mean with the inputs."),
    (rb"\x0a" + _LENGTH + rb"\x08\x00\x10", "a Paddle model", _EXPORT_PADDLE),
    (rb"\x0a" + _LENGTH + rb"\x0a[\x01-\x7f][\w./-]+\x12[\x01-\x7f][A-Z]", "a TensorFlow graph", _EXPORT_TF),
]
_OTHER_SUFFIXES = {
    ".solverstate": ("a Caffe solver's state", "Open the .prototxt, with the .caffemodel that was saved beside this."),
    ".pdmodel": ("a Paddle model", _EXPORT_PADDLE),
    ".pdiparams": ("a file of Paddle weights", _EXPORT_PADDLE),
}
_BINARY_KINDS = {".onnx": "onnx", ".caffemodel": "caffemodel"}


def kind_of(path: Path) -> str:
    """`onnx`, `prototxt`, `caffemodel` or the name of an added format. The error for any other file says what it is."""
    head, suffix = _head(path), path.suffix.lower()
    if suffix not in (*_BINARY_KINDS, ".prototxt"):
        for format in FORMATS.usable(but=("onnx", "caffe")):
            if suffix in format.suffixes:
                return format.name
    if described := _described(head, _OTHER_FILES) or _OTHER_SUFFIXES.get(suffix):
        raise InputError(f"{path}: is {described[0]}, not an ONNX or Caffe model. {described[1]}")
    # An ONNX file opens with its IR version; a caffemodel with its name, or with a layer in the old or new form.
    if re.match(rb"\x08[\x01-\x3f](?:[\x12\x1a\x22\x28\x32\x3a\x42]|$)", head):
        return "onnx"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\x00-\x08\x0e-\x19]", head):
        if suffix not in (*_BINARY_KINDS, ".prototxt") and _is_prose(head):
            raise InputError(f"{path}: is a text file, not a model. Open an .onnx, .prototxt or .caffemodel file.")
        if suffix not in _BINARY_KINDS or re.search(rb"\blayers?\s*:?\s*[{<]", head):
            return "prototxt"
        if not head.startswith(b"\n"):
            raise InputError(f"{path}: is a text file, but a {suffix} file is binary. Download or export it again.")
    if suffix in _BINARY_KINDS:
        return _BINARY_KINDS[suffix]
    if head.startswith((b"\x0a", b"\x12", b"\x1a", b"\xa2\x06")):
        return "caffemodel"
    if suffix == ".prototxt":
        return "prototxt"
    raise InputError(f"{path}: is not an ONNX model, a Caffe prototxt or a caffemodel.")


def _is_prose(head: bytes) -> bool:
    """Whether text has something other than comments, and none of the fields that a net or a solver starts with."""
    text = re.sub(rb"#[^\n]*|\0|^\xef\xbb\xbf|^\xff\xfe|^\xfe\xff", b"", head)
    fields = rb"""\b(?:layers?|state|input_shape)\s*:?\s*[{<\[]|\b(?:name|input|\w*net)\s*:\s*["']|\bbase_lr\s*:"""
    return bool(text.strip()) and not re.search(fields, text)


def check_fetched(path: Path) -> None:
    """Raise if a file of bare values, which has no form of its own to check, is what a failed download leaves."""
    with path.open("rb") as stream:
        if described := _described(stream.read(_HEAD_BYTES), _STAND_INS):
            raise InputError(f"{path}: is {described[0]}, not the model's weights. {described[1]}")


def _described(head: bytes, kinds: list[tuple[bytes, str, str]]) -> tuple[str, str] | None:
    return next(((what, advice) for pattern, what, advice in kinds if re.match(pattern, head, re.DOTALL)), None)


def _head(path: Path) -> bytes:
    with reading(path):
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            raise InputError(f"{path}: there is no such file.") from None
        if stat.S_ISDIR(mode):
            saved_model = (path / "saved_model.pb").exists()
            advice = f"It holds a TensorFlow SavedModel. {_EXPORT_TF}" if saved_model else "Name the model file in it."
            raise InputError(f"{path}: is a folder. {advice}")
        if not stat.S_ISREG(mode):
            raise InputError(f"{path}: is a pipe or a device. Save the model as a file first.")
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    if not head:
        raise InputError(f"{path}: is empty. Download or export it again.")
    return head
