"""Arithmetic on the sizes of axes, which may be numbers, the names of free axes, or unknown."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

from inspector.base.text import count, shape_text
from inspector.formats.caffe.layers.layer import LayerError, require
from inspector.graph import Dim, Shape


def axis_of(axis: int, shape: Sequence[Dim]) -> int:
    """An axis counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise LayerError(f"Its axis {axis} is not one of a bottom of shape {shape_text(shape)}.")
    return axis % len(shape)


def with_rank(shape: Shape, rank: int) -> Shape:
    if len(shape) != rank:
        raise LayerError(f"It needs a bottom with {count(rank, 'axis', 'axes')}, and has {shape_text(shape)}.")
    return shape


def fixed(shape: Shape) -> tuple[int, ...]:
    """A shape that is known to hold only numbers."""
    return cast(tuple[int, ...], shape)


def known_rank(shapes: Iterable[Shape | None]) -> int | None:
    return next((len(shape) for shape in shapes if shape is not None), None)


def as_4d(shape: Shape) -> Shape:
    """Number, channels, height and width as Caffe's older layers see them: missing axes at the end are 1."""
    if len(shape) > 4:
        raise LayerError(f"It takes at most 4 axes, and has a bottom of shape {shape_text(shape)}.")
    return shape + (1,) * (4 - len(shape))


def channel_blob(shape: Shape, *, shared: bool) -> Shape:
    """The shape of a blob with a number for each channel of a bottom, or one that they share."""
    require(len(shape) >= 2, "It needs a bottom with 2 to 4 axes.")
    channels = as_4d(shape)[1]
    return () if shared else (channels,)


def replaced(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def product(sizes: Iterable[Dim]) -> Dim:
    number, free = _factors(sizes)
    if not free or number == 0:
        return number
    return free[0] if number == 1 and len(free) == 1 else None


def total(sizes: Sequence[Dim]) -> Dim:
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) == len(sizes):
        return sum(numbers)
    return sizes[0] if len(sizes) == 1 else None


def plus(size: Dim, amount: int) -> Dim:
    return total([size, amount]) if amount else size


def quotient(above: Iterable[Dim], below: Iterable[Dim], reason: str) -> Dim:
    """One product over another, with free axes cancelled. Raises `reason` if it is known not to divide."""
    (top, top_free), (bottom, bottom_free) = _factors(above), _factors(below)
    if None in top_free or None in bottom_free or Counter(bottom_free) - Counter(top_free):
        return None
    left = list((Counter(top_free) - Counter(bottom_free)).elements())
    if left:
        return left[0] if len(left) == 1 and top == bottom else None
    if bottom == 0 or top % bottom:
        raise LayerError(reason)
    return top // bottom


def _factors(sizes: Iterable[Dim]) -> tuple[int, list[Dim]]:
    sizes = list(sizes)
    return math.prod(s for s in sizes if isinstance(s, int)), [s for s in sizes if not isinstance(s, int)]


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to differ."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def shapes_differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))


def best_known(a: Dim, b: Dim) -> Dim:
    """Of two sizes that must be equal, the one that says more."""
    return b if a is None or (isinstance(b, int) and not isinstance(a, int)) else a


def common(shapes: Sequence[Shape], what: str = "bottoms") -> Shape:
    """The one shape that all of these must have."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shapes_differ(result, shape):
            raise LayerError(f"Its {what} must be alike, and are {shape_text(result)} and {shape_text(shape)}.")
        result = tuple(map(best_known, result, shape))
    return result


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The shape that NumPy would stretch these to."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        wide = {size for size in sizes if size != 1}
        numbers = {size for size in wide if isinstance(size, int)}
        if len(numbers) > 1:
            raise LayerError(f"Its bottoms do not broadcast: {' and '.join(map(shape_text, shapes))}.")
        choices = numbers or wide or {1}
        result.append(next(iter(choices)) if len(choices) == 1 else None)
    return tuple(result)
