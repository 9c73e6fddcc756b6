"""Pictures as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import count, shape_text
from inspector.graph import Tensor

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageOptions:
    """How a picture becomes numbers: resized, its channels put in `order`, then `(pixel - mean) * scale`."""

    size: tuple[int, int] | None = None
    """Height and width. By default the model's, or the picture's own where the model leaves them free."""
    order: Literal["rgb", "bgr"] = "rgb"
    mean: float | Sequence[float] = 0.0
    """One number, or one for each channel in the model's order. Pixels run from 0 to 255."""
    scale: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        if self.order not in ("rgb", "bgr"):
            raise InputError(f"The channel order is 'rgb' or 'bgr', not {self.order!r}.")
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise InputError(f"A picture's size is a height and a width, not {self.size!r}.")


def read_image(path: Path, tensor: Tensor, options: ImageOptions) -> np.ndarray:
    """The picture in the layout of this input, channels first or last. A fixed batch is filled with copies."""
    from PIL import Image, ImageOps

    shape = (None,) * 4 if tensor.shape is None else tensor.shape
    if len(shape) not in (3, 4):
        raise InputError(f"{path}: is a picture, and the input {tensor.name!r} ({shape_text(shape)}) takes none.")
    channels_last = shape[-3] not in _MODES and shape[-1] in _MODES
    channels, *extent = (shape[-1], *shape[-3:-1]) if channels_last else shape[-3:]
    channels = channels if isinstance(channels, int) else 3
    if channels not in _MODES:
        raise InputError(f"{path}: is a picture, and the input {tensor.name!r} has {count(channels, 'channel')}.")
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # Pillow would clip these to 255.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert(_MODES[channels])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as a picture: {error}.") from error
    own = image.height, image.width
    height, width = options.size or [n if isinstance(n, int) else m for n, m in zip(extent, own, strict=True)]
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32).reshape(height, width, -1)
    if options.order == "bgr" and channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    mean, scale = (np.asarray(value, np.float32).reshape(-1) for value in (options.mean, options.scale))
    if not {mean.size, scale.size} <= {1, channels}:
        raise InputError(
            f"The mean and the scale each take one number, or one for each of {count(channels, 'channel')}."
        )
    pixels = (pixels - mean) * scale
    pixels = pixels if channels_last else pixels.transpose(2, 0, 1)
    return pixels if len(shape) == 3 else np.stack([pixels] * (shape[0] if isinstance(shape[0], int) else 1))
