"""Writing arrays to an .npz one at a time, under any names. `np.savez` takes them as keywords, and keeps some."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np


def write_npz(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Types that .npy cannot name are widened without loss: strings to Unicode, bfloat16 and its kin to float32."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in _flattened(arrays):
            if values.dtype.hasobject or values.dtype.isbuiltin == 2:
                values = values.astype(str if values.dtype.hasobject else np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


def _flattened(arrays: Iterable[tuple[str, object]]) -> Iterator[tuple[str, np.ndarray]]:
    """The members of a sequence need not have one shape, so each is an array of its own: `name[0]`, `name[1]`..."""
    for name, value in arrays:
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            yield from ((f"{name}[{index}]", member) for index, member in enumerate(value))
        else:
            yield name, np.asarray(value)
