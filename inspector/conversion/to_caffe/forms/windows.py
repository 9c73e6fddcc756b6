"""Where a convolution's or a pooling's window lies along one axis, and how Caffe's fields say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.indexing import crop
from inspector.conversion.to_caffe.forms.tables import check_countable, counting
from inspector.graph import Tensor


@dataclass(frozen=True)
class Window:
    size: int
    """The length of the axis that the window slides over; for a transposed convolution, that is the result's."""
    count: int
    """The number of places that it takes."""
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the end. It is negative when the last elements are never read."""
        return (self.count - 1) * self.stride + self.span - self.before - self.size

    def taps(self) -> np.ndarray:
        """The position that each of the kernel's elements (rows) reads at each place (columns)."""
        check_countable(self.kernel * self.count)
        return np.arange(self.kernel)[:, None] * self.dilation + np.arange(self.count) * self.stride - self.before

    def covered(self, start: int, stop: int) -> np.ndarray:
        """At each place, how many of the kernel's elements lie within these positions."""
        first = counting(self.count) * self.stride - self.before
        before_start, before_stop = (
            np.clip(-((first - end) // self.dilation), 0, self.kernel) for end in (start, stop)
        )
        return before_stop - before_start

    def even_pad(self, slack: int = 0) -> tuple[int, int]:
        """A pad for both ends that yields all these windows, and how many extra ones then come first.

        A layer that rounds its size up can do without `slack` of the padding at the end.
        """
        extra = max(0, -((self.before + slack - self.overhang) // self.stride))
        return self.before + extra * self.stride, extra


STILL = Window(1, 1)
"""The window along an axis of size 1 that is added to make an image of a row."""


def read_windows(
    attrs: Mapping[str, Any], sizes: Sequence[int], counts: Sequence[int], kernel: Sequence[int]
) -> list[Window]:
    """The windows that an ONNX op's attributes describe."""
    rank, mode = len(sizes), attrs.get("auto_pad", "NOTSET")
    strides, dilations = (attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (mode != "VALID" and attrs.get("pads")) or [0] * 2 * rank
    windows = []
    for axis in range(rank):
        geometry = sizes[axis], counts[axis], kernel[axis], strides[axis], dilations[axis]
        before, after = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            padding = max(0, Window(*geometry).overhang)
            before = (padding + (mode == "SAME_LOWER")) // 2
            after = padding - before
        windows.append(Window(*geometry, before, after))
    return windows


def window_fields(windows: Sequence[Window], pads: Sequence[int]) -> dict[str, Any]:
    """The kernel, stride and pad as a person would write them: one number if all axes agree, and no defaults."""
    fields: dict[str, Any] = {}
    settings = [
        ("kernel_size", [window.kernel for window in windows], None),
        ("stride", [window.stride for window in windows], 1),
        ("pad", list(pads), 0),
    ]
    for name, values, default in settings:
        if len(set(values)) == 1:
            fields |= {name: values[0]} if values[0] != default else {}
        elif len(values) == 2:
            fields |= {f"{name.removesuffix('_size')}_{side}": v for side, v in zip("hw", values, strict=True)}
        else:
            fields[name] = values
    return fields


def keep_places(b: CaffeBuilder, y: Tensor, starts: Sequence[int], counts: Sequence[int]) -> Tensor:
    """Cut off the windows that Caffe's even padding, or its rounding up, added."""
    for axis, (start, count) in enumerate(zip(starts, counts, strict=True), 2):
        y = crop(b, y, axis, start, start + count)
    return y
