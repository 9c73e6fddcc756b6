"""Saving a weight from a view."""

from pathlib import Path

import numpy as np

from inspector.base.files import file_name, numbered, staged
from inspector.base.npz import savable
from inspector.graph import Tensor


def save_weights(tensor: Tensor) -> Path:
    """Write a constant as .npy in the kernel's folder, never over another file."""
    stem, values = file_name(tensor.file_name, plain=True), savable(tensor.read())
    path = next(path for path in numbered(Path(f"{stem}.npy")) if not path.exists())
    with staged(path) as scratch:
        np.save(scratch, values, allow_pickle=False)
    return path.absolute()
