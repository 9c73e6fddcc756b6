"""Picking rows by number with BatchReindex, the one stock layer that can rearrange anything."""

import numpy as np

from inspector.base.text import bytes_text
from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import MAX_INTEGER
from inspector.conversion.to_caffe.forms.layout import flat
from inspector.graph import Tensor

MANY_PIECES = 2048
"""Where there can be no table, up to this many slices stand in for it."""

MANY_TERMS = 256
"""Up to this many neighbours of an element are each picked and weighed by layers of their own."""


def check_indexable(b: CaffeBuilder, rows: int) -> None:
    b.need("BatchReindex")
    check_countable(rows)


def check_countable(places: int) -> None:
    if places > MAX_INTEGER:
        raise Refusal(
            f"It picks among {places:,} places, and Caffe's float32 indices are exact only up to {MAX_INTEGER:,}.",
            "Use a smaller input.",
        )


def counting(length: int) -> np.ndarray:
    """The positions along an axis. An absurd length is refused before it takes any memory."""
    check_countable(length)
    return np.arange(length)


def read_index(index: Tensor) -> np.ndarray:
    """The values of a constant that gives places. Absurdly many are refused before they take any memory."""
    check_countable(index.size)
    return index.read()


def lookup(b: CaffeBuilder, rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index.ravel()]`. Values are copied, so a NaN goes only where it is sent."""
    check_indexable(b, rows.dims[0])
    if index.is_constant:
        b.emulate(f"BatchReindex picks the values by an index table of {bytes_text(4 * index.size)}.")
    return b.layer("BatchReindex", [rows, flat(b, index)])
