"""The JSON files of Polygraphy's --save-inputs and --save-outputs. Each array in them is an .npy file in base64."""

import base64
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import decoded, reading


def holds_samples(path: Path) -> bool:
    return re.match(rb'\s*\[\s*\{\s*"[^"]*"\s*:\s*\{\s*"(array|tensor|polygraphy_class)"', _head(path)) is not None


def holds_results(path: Path) -> bool:
    return re.match(rb'\s*\{\s*"lst"\s*:', _head(path)) is not None


def _head(path: Path) -> bytes:
    with reading(path), path.open("rb") as stream:
        return stream.read(4096).removeprefix(b"\xef\xbb\xbf")


def read_samples(path: Path) -> list[dict[str, np.ndarray]]:
    """The inputs of each iteration."""
    samples = _loaded(path)
    if not isinstance(samples, list) or not all(isinstance(sample, dict) for sample in samples):
        raise InputError(f"{path}: is not a list of inputs, as Polygraphy's --save-inputs writes.")
    return [{name: decode_array(path, name, value) for name, value in sample.items()} for sample in samples]


def read_results(path: Path) -> dict[str, list[dict[str, Any]]]:
    """For each runner, the tensors of each iteration, still to be decoded."""
    try:
        return {str(runner): [dict(run["outputs"]) for run in runs] for runner, runs in _loaded(path)["lst"]}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: does not hold results, as Polygraphy's --save-outputs writes them.") from error


def decode_array(path: Path, name: str, value: Any) -> np.ndarray:
    if isinstance(value, dict):
        value = value.get("values", value)
    if isinstance(value, dict) and "tensor" in value:
        raise InputError(f"{path}: {name!r} is a pickled PyTorch tensor, and pickles are never loaded.")
    try:
        loaded = np.load(io.BytesIO(base64.b64decode(value["array"], validate=True)), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else loaded["arr_0"]
    except (KeyError, TypeError, ValueError, EOFError, MemoryError) as error:
        raise InputError(
            f"{path}: {name!r} is not an array as Polygraphy saves one. Its older files hold pickles, which are never "
            "loaded: save it again with a newer Polygraphy."
        ) from error


def _loaded(path: Path) -> Any:
    if _head(path).startswith(b"\x80"):
        raise InputError(f"{path}: is a pickle, and those are never loaded. A newer Polygraphy saves JSON.")
    try:
        return json.loads(decoded(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not whole JSON: {error}.") from error
