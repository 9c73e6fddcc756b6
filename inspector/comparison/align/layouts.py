"""How the elements of a tensor of one model are arranged in its counterpart in another."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Dims = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Layout:
    """Side b's tensor is side a's with its axes reordered, then reshaped. The default changes nothing."""

    axes: Dims | None = None
    shape: Dims | None = None

    @property
    def is_odd(self) -> bool:
        """Whether the axes are reordered in another way than between channels first and last."""
        return self.axes is not None and self.axes not in channel_orders(len(self.axes))

    def to_b(self, values: np.ndarray, like: Dims | None = None) -> np.ndarray:
        """`like` is the shape on side b, for a sample of another size than the one on which the layout was found."""
        if self.axes is not None and len(self.axes) == values.ndim:
            values = values.transpose(self.axes)
        for shape in (self.shape, like) if self.shape is not None else ():
            if shape is not None and math.prod(shape) == values.size:
                return values.reshape(shape)
        return values

    def to_a(self, values: np.ndarray, shape: Dims) -> np.ndarray:
        """Side b's values in side a's arrangement, whose shape is `shape`. Values that do not fit stay as they are."""
        axes = self.axes if self.axes is not None and len(self.axes) == len(shape) else tuple(range(len(shape)))
        if self.shape is not None and values.size == math.prod(shape):
            values = values.reshape([shape[axis] for axis in axes])
        return values.transpose(np.argsort(axes)) if self.axes is not None and values.ndim == len(axes) else values


SAME = Layout()


def channel_orders(rank: int) -> list[Dims]:
    """The reorderings from NCHW to NHWC, and back."""
    if rank < 3:
        return []
    return list(dict.fromkeys([(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))]))


def layouts(a: Dims, b: Dims, *, any_order: bool = False) -> Iterator[Layout]:
    """The ways in which a tensor of shape `a` could be one of shape `b`, the plainest first."""
    if math.prod(a) != math.prod(b):
        return
    usual = channel_orders(len(a))
    others = itertools.permutations(range(len(a))) if any_order and len(a) <= 5 else ()
    moved = [axes for axes in dict.fromkeys((*usual, *others)) if _moves_values(a, axes)]
    trim = _squeezed if any_order or len(a) != len(b) else tuple
    fitting = [axes for axes in moved if trim(tuple(a[axis] for axis in axes)) == trim(b)]
    if a == b:
        yield SAME
    yield from (Layout(axes, None if tuple(a[axis] for axis in axes) == b else b) for axes in fitting)
    if a != b:
        yield Layout(None, b)
    if any_order:
        yield from (Layout(axes, b) for axes in usual if axes in moved and axes not in fitting)


def _moves_values(shape: Dims, axes: Dims) -> bool:
    long = [axis for axis in axes if shape[axis] != 1]
    return long != sorted(long)


def _squeezed(shape: Dims) -> Dims:
    return tuple(size for size in shape if size != 1)
