"""Pictures as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import files_in
from inspector.base.text import count, shape_text
from inspector.graph import Tensor

if TYPE_CHECKING:
    from PIL import Image, ImageFile

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_BITS_PER_SAMPLE = 258  # A TIFF tag.


@dataclass(frozen=True)
class ImageOptions:
    """How a picture becomes numbers: resized, its channels put in `order`, then `(pixel - mean) * scale`."""

    size: tuple[int, int] | None = None
    """Height and width. By default the model's, or the picture's own where those axes are dynamic."""
    order: Literal["rgb", "bgr"] = "rgb"
    mean: float | Sequence[float] = 0.0
    """One number, or one for each channel in the model's order. Pixels run from 0 to 255."""
    scale: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        if self.order not in ("rgb", "bgr"):
            raise InputError(f"The channel order is 'rgb' or 'bgr', not {self.order!r}.")
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise InputError(f"A picture's size is a height and a width, not {self.size!r}.")


def has_pictures(source: object) -> bool:
    """Whether inputs, as `read_inputs` takes them, name a picture's file."""
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in files_in(source))


def read_image(path: Path, tensor: Tensor, options: ImageOptions) -> np.ndarray:
    """The picture in the layout of this input, channels first or last. A fixed batch is filled with copies."""
    from PIL import Image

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
            image = _decoded(file, _MODES[channels])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as a picture: {error}.") from error
    own = image.height, image.width
    height, width = options.size or [n if isinstance(n, int) else m for n, m in zip(extent, own, strict=True)]
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32).reshape(height, width, -1)
    if image.mode == "F":
        pixels = np.dstack([pixels, pixels, pixels, np.full_like(pixels, 255)][:channels])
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


def _decoded(file: "ImageFile.ImageFile", mode: str) -> "Image.Image":
    """The upright picture, with values from 0 to 255. Deep grey ones become floats, which keeps all their bits."""
    from PIL import Image, ImageOps

    way_out = "Scale its values as the model expects, and give them as an array or an .npy file"
    is_deep_colour = any(";16" in str(tile.args) or "65535" in str(tile.args) for tile in file.tile)
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM"):
        bits = getattr(file, "tag_v2", {}).get(_BITS_PER_SAMPLE, (16,))[0]
        return Image.fromarray((np.asarray(image, np.float64) * 255 / (2**bits - 1)).astype(np.float32))
    if image.mode in ("I", "F"):
        kind = "floats" if image.mode == "F" else "signed or 32-bit integers"
        raise ValueError(f"its pixels are {kind}, and the file does not say which value is white. {way_out}")
    # Pillow keeps only the upper 8 bits of these, and a camera's 10 or 12 bits are in the lower ones.
    if is_deep_colour and np.asarray(image.convert("RGB")).max() < 16:
        raise ValueError(f"it has 16-bit colour and uses at most the lower 12 bits, so it would be black. {way_out}")
    return image.convert(mode)
