"""Files that a view saves when it is asked to. Their names come from a model, so they are made harmless first."""

import re
from pathlib import Path

import numpy as np

from inspector.base.files import numbered, staged
from inspector.base.npz import savable
from inspector.graph import Tensor


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[-100:] or "unnamed"


def save_weights(tensor: Tensor) -> Path:
    """Write a constant as .npy in the kernel's folder, never over another file."""
    stem, values = plain_name(tensor.file_name), savable(tensor.read())
    path = next(path for path in numbered(Path(f"{stem}.npy")) if not path.exists())
    with staged(path) as stand_in:
        np.save(stand_in, values, allow_pickle=False)
    return path.absolute()
