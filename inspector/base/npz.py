"""Writing arrays to an .npz one at a time, under any names. `np.savez` takes them as keywords, and keeps some."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def write_npz(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Types that .npy cannot name are widened without loss: strings to Unicode, bfloat16 and its kin to float32."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, given in arrays:
            values = np.asarray(given)
            if values.dtype.hasobject or values.dtype.isbuiltin == 2:
                values = values.astype(str if values.dtype.hasobject else np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
