"""The arrays in .npy, .npz and .pb files."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import reading

ARRAY_SUFFIXES = frozenset({".npy", ".npz", ".pb"})


def is_litter(path: Path) -> bool:
    """Whether a file browser left it, as macOS does `._a.png` and Windows `Thumbs.db`."""
    return path.name.startswith(".") or path.name.lower() in ("thumbs.db", "desktop.ini", "__macosx")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npy, .npz or .pb file, by name. One that has no name is under ""."""
    if path.suffix.lower() == ".pb":
        return _read_proto(path)
    with reading_numpy(path), path.open("rb") as stream:
        loaded = np.load(stream, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    if others := [name for name, values in arrays.items() if not isinstance(values, np.ndarray)]:
        raise InputError(f"{path}: is a zip file, but {others[0]!r} in it is not a NumPy array.")
    return arrays


@contextmanager
def reading_numpy(path: Path) -> Iterator[None]:
    """Turns the many ways in which NumPy fails on a bad file into one InputError."""
    with reading(path):
        try:
            yield
        except (ValueError, EOFError, MemoryError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{path}: is not a whole .npy or .npz file of plain arrays. Pickled objects are never loaded."
            ) from error


def _read_proto(path: Path) -> dict[str, np.ndarray]:
    import onnx
    from google.protobuf.message import DecodeError

    with reading(path):
        content = path.read_bytes()
    try:
        proto = onnx.TensorProto.FromString(content)
        if proto.data_location == proto.EXTERNAL:
            raise ValueError("its values are in another file")
        return {proto.name: onnx.numpy_helper.to_array(proto)}
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path}: is not a whole ONNX tensor.") from error
