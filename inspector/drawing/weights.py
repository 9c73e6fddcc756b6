"""A constant up close: its statistics, a histogram, and pictures of its filters."""

import base64
import io
import math
from collections.abc import Iterator

import numpy as np

from inspector.drawing import markup
from inspector.graph import Tensor

_BINS = 48
_MOST_FILTERS = 64
_MOST_PIXELS = 128
"""Rows and columns of a matrix that its picture shows."""

_CHUNK = 1 << 22
_NEGATIVE, _ZERO, _POSITIVE = (42, 111, 176), (247, 247, 247), (201, 48, 44)


def weights_html(tensor: Tensor) -> str:
    """This reads the values."""
    values = tensor.read()
    text = np.array2string(values, threshold=200, edgeitems=3, precision=5, max_line_width=44)
    shown = markup.section("Values", markup.code(text[:4000]), is_open=values.size <= 16)
    if values.size <= 1 or values.dtype.kind in "OSUc":
        return shown
    return _statistics(values.reshape(-1)) + _filters(values) + shown


def _statistics(values: np.ndarray) -> str:
    """Computed a piece at a time, so that a large weight needs no copy of itself in float64."""

    def pieces() -> Iterator[np.ndarray]:
        for start in range(0, values.size, _CHUNK):
            piece = values[start : start + _CHUNK].astype(np.float64)
            yield piece[np.isfinite(piece)]

    sums = np.array([(p.size, p.sum(), p.min(), p.max(), np.count_nonzero(p)) for p in pieces() if p.size])
    if not sums.size:
        return markup.note("No value is finite.", is_error=True)
    finite, low, high = int(sums[:, 0].sum()), sums[:, 2].min(), sums[:, 3].max()
    mean, counts, squares = sums[:, 1].sum() / finite, np.zeros(_BINS), 0.0
    with np.errstate(all="ignore"):
        for piece in pieces():
            bins = np.nan_to_num((piece - low) / (high - low) * _BINS, nan=_BINS // 2).clip(0, _BINS - 1)
            counts += np.bincount(bins.astype(np.intp), minlength=_BINS)
            squares += np.square(piece - mean).sum()
    figures = {"Least": low, "Greatest": high, "Mean": mean, "Deviation": math.sqrt(squares / finite)}
    rows = [(label, f"{value:.5g}") for label, value in figures.items()]
    rows.append(("Zeros", f"{(finite - sums[:, 4].sum()) / values.size:.1%}"))
    if finite < values.size:
        rows.append(("NaN or infinite", f"{values.size - finite:,}"))
    return markup.section("Statistics", _histogram(counts, low, high) + markup.table(rows))


def _histogram(counts: np.ndarray, low: float, high: float) -> str:
    """A bin that has any value at all is given a visible height, as outliers are what one looks for."""
    heights = np.where(counts > 0, np.maximum(counts / counts.max() * 100, 2), 0)
    bars = "".join(f'<rect x="{x}" y="{100 - h:.1f}" width="0.88" height="{h:.1f}"/>' for x, h in enumerate(heights))
    return (
        f'<svg class="gi-histogram" role="img" aria-label="Histogram" viewBox="0 0 {_BINS} 100" '
        f'preserveAspectRatio="none">{bars}</svg>'
        f'<div class="gi-range"><span>{low:.3g}</span><span>{high:.3g}</span></div>'
    )


def _filters(values: np.ndarray) -> str:
    if values.ndim == 4 and values.shape[2] * values.shape[3] > 1:
        is_rgb = values.shape[1] == 3
        kernels = values[:_MOST_FILTERS, : 3 if is_rgb else 1, :32, :32].astype(np.float32)
        tiles = [_as_rgb(kernel) if is_rgb else _as_signed(kernel[0]) for kernel in np.nan_to_num(kernels)]
        which = "with their channels as red, green and blue" if is_rgb else "on the first channel; red is positive"
        pixels, caption = _tiled(tiles), f"{len(tiles)} of {len(values):,} filters, {which}"
    elif values.ndim > 1 and 1 < values.shape[0] < values.size:
        matrix = values[:_MOST_PIXELS].reshape(min(len(values), _MOST_PIXELS), -1)[:, :_MOST_PIXELS]
        pixels = _as_signed(np.nan_to_num(matrix.astype(np.float32)))
        caption = "The first {} rows and {} columns; red is positive".format(*matrix.shape)
    else:
        return ""
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "png")
    picture = f'<img alt="Filters" src="data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}">'
    return markup.section("Filters", f'<div class="gi-filters">{picture}</div>{markup.muted(caption)}')


def _unit(values: np.ndarray) -> np.ndarray:
    return values / (np.abs(values).max() or 1)


def _as_rgb(kernel: np.ndarray) -> np.ndarray:
    return ((_unit(kernel).transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)


def _as_signed(plane: np.ndarray) -> np.ndarray:
    channels = [np.interp(_unit(plane), (-1, 0, 1), stops) for stops in zip(_NEGATIVE, _ZERO, _POSITIVE, strict=True)]
    return np.stack(channels, axis=-1).astype(np.uint8)


def _tiled(tiles: list[np.ndarray]) -> np.ndarray:
    """A grid with a transparent line between the tiles."""
    columns = max(math.ceil(math.sqrt(len(tiles))), min(len(tiles), 8))
    height, width = tiles[0].shape[0] + 1, tiles[0].shape[1] + 1
    sheet = np.zeros((math.ceil(len(tiles) / columns) * height - 1, columns * width - 1, 4), np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + height - 1, left : left + width - 1] = np.dstack([tile, np.full(tile.shape[:2], 255)])
    return sheet
