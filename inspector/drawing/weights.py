"""A tensor up close: its statistics, a histogram, and pictures of a weight's filters."""

import base64
import html
import io
import math
from collections.abc import Sequence

import numpy as np

from inspector.drawing import markup
from inspector.forward.statistics import Statistics, is_numeric, statistics_of
from inspector.graph import Tensor

_MOST_FILTERS = 64
_MOST_PIXELS = 128
"""Rows and columns of a matrix that its picture shows."""

_NEGATIVE, _ZERO, _POSITIVE = (42, 111, 176), (247, 247, 247), (201, 48, 44)


def weights_html(tensor: Tensor) -> str:
    """This reads the values."""
    values = tensor.read()
    if values.size <= 1 or not is_numeric(values):
        return values_html(values)
    return markup.section("Statistics", statistics_html(statistics_of(values))) + _filters(values) + values_html(values)


def values_html(values: np.ndarray) -> str:
    text = np.array2string(values, threshold=200, edgeitems=3 if values.ndim < 5 else 1, precision=5, max_line_width=44)
    return markup.section("Values", markup.code(text[:4000]), is_open=values.size <= 16)


def statistics_html(figures: Statistics, more: Sequence[tuple[str, str]] = ()) -> str:
    """A histogram and a table, with `more` rows at its end."""
    counts = [("Zeros", figures.zeros), ("NaN", figures.nans), ("Infinite", figures.infinities)]
    rows = [(label, f"{number:,} ({number / figures.size:.1%})" if number else "0") for label, number in counts]
    if not figures.histogram:
        return markup.note("No value is finite.", is_error=True) + markup.table(rows)
    spread = {
        "Least": figures.least,
        "Greatest": figures.greatest,
        "Mean": figures.mean,
        "Deviation": figures.deviation,
    }
    rows = [*((label, f"{value:.5g}") for label, value in spread.items()), *rows, *more]
    return _histogram(np.array(figures.histogram), figures.least, figures.greatest) + markup.table(rows)


def image_html(pixels: np.ndarray, description: str) -> str:
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "png", compress_level=1)
    source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return f'<img alt="{html.escape(description)}" src="{source}">'


def _histogram(counts: np.ndarray, low: float, high: float) -> str:
    """A bin that has any value at all is given a visible height, as outliers are what one looks for."""
    heights = np.where(counts > 0, np.maximum(counts / counts.max() * 100, 2), 0)
    bars = "".join(f'<rect x="{x}" y="{100 - h:.1f}" width="0.88" height="{h:.1f}"/>' for x, h in enumerate(heights))
    return (
        f'<svg class="gi-histogram" role="img" aria-label="Histogram" viewBox="0 0 {len(counts)} 100" '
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
    picture = image_html(pixels, "Filters")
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
