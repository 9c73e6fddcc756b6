"""Writing arrays to an .npz one at a time, under any names. `np.savez` takes them as keywords, and keeps some."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


def savable(given: ArrayLike) -> np.ndarray:
    """Types that .npy cannot name are widened without loss: strings to Unicode, bfloat16 and its kin to float32."""
    values = np.asarray(given)
    if values.dtype.hasobject:
        return values.astype(str)
    return values.astype(np.float32) if values.dtype.isbuiltin == 2 else values


def write_npz(path: Path, arrays: Iterable[tuple[str, ArrayLike]]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in _flattened(arrays):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, savable(values), allow_pickle=False)


def _flattened(arrays: Iterable[tuple[str, ArrayLike]]) -> Iterator[tuple[str, ArrayLike]]:
    """The members of a sequence need not have one shape, so each is an array of its own: `name[0]`, `name[1]`..."""
    for name, value in arrays:
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            yield from ((f"{name}[{index}]", member) for index, member in enumerate(value))
        else:
            yield name, value
