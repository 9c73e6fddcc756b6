"""The shape of an error: where in a tensor it lies, and what simple change would cause it."""

import itertools
from collections.abc import Callable

import numpy as np

from inspector.base.text import count
from inspector.comparison.findings import Clue

_RESIDUE = 0.02
"""A pattern fits when it leaves no more than this share of the largest error."""

_SHIFTS = (0, 1, -1, 2, -2)


def pattern(want: np.ndarray, got: np.ndarray, channel_axes: tuple[int, ...] = (1, -1)) -> Clue | None:
    """The first pattern that accounts for the whole difference between two tensors of one shape."""
    if want.shape != got.shape or not want.size or want.dtype.kind in "OSUc":
        return None
    with np.errstate(all="ignore"):
        error = _Error(want, got, channel_axes)
        if not 0 < error.largest < np.inf:
            return None
        tests: list[Callable[[], Clue | None]] = [error.factor, error.offset, error.one_channel, error.permuted]
        tests += [error.swapped, error.shift, error.border, error.by_channel, error.by_position]
        return next(filter(None, (test() for test in tests)), None)


class _Error:
    def __init__(self, want: np.ndarray, got: np.ndarray, channel_axes: tuple[int, ...]) -> None:
        self.want, self.got = (np.atleast_1d(x).astype(np.float32) for x in (want, got))
        self.difference = self.got - self.want
        self.largest = float(np.abs(self.difference).max())
        self.noise = min(max(_RESIDUE * self.largest, 2e-6 * float(np.abs(self.want).max())), self.largest / 3)
        self.wrong = np.abs(self.difference) > self.noise
        rank = self.want.ndim
        self.channel_axes = [a for a in dict.fromkeys(a % rank for a in channel_axes) if self.want.shape[a] > 1]

    def _fits(self, predicted: np.ndarray, got: np.ndarray | None = None) -> bool:
        return bool(np.abs((self.got if got is None else got) - predicted).max() <= self.noise)

    def _rows(self, values: np.ndarray, axis: int) -> np.ndarray:
        return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)

    def factor(self) -> Clue | None:
        ratio = 1 + float(np.sum(self.want * self.difference, dtype=float) / np.sum(self.want**2, dtype=float))
        if self.want.size < 2 or not self._fits(self.want * ratio):
            return None
        if abs(ratio) < 1e-6:
            return Clue("factor", "B's values are all zero.")
        digits = 6 if abs(ratio - 1) > 1e-5 else 9
        return Clue("factor", f"B's values are A's times a constant factor of {ratio:.{digits}g}.")

    def offset(self) -> Clue | None:
        shift = float(self.difference.mean(dtype=float))
        if self.want.size < 2 or not self._fits(self.want + shift):
            return None
        return Clue("offset", f"B's values are A's plus a constant offset of {shift:.4g}.")

    def one_channel(self) -> Clue | None:
        for axis in self.channel_axes:
            (channels,) = np.nonzero(self._rows(self.wrong, axis).any(axis=1))
            if len(channels) == 1:
                return Clue("one channel", f"Only one channel differs: index {channels[0]} of axis {axis}.")
        return None

    def permuted(self) -> Clue | None:
        for axis in self.channel_axes:
            want, got = self._rows(self.want, axis), self._rows(self.got, axis)
            probe = np.random.default_rng(0).standard_normal(want.shape[1])
            order = np.empty(len(want), int)
            order[np.argsort(got @ probe, kind="stable")] = np.argsort(want @ probe, kind="stable")
            if self._fits(want[order], got):
                moved = np.flatnonzero(self._rows(self.wrong, axis).any(axis=1))
                how = f"B's {moved[0]} is A's {order[moved[0]]}"
                how = "they are reversed" if self._fits(want[::-1], got) else f"{len(moved):,} moved, and {how}"
                return Clue("channels permuted", f"The channels are permuted along axis {axis}: {how}.")
        return None

    def swapped(self) -> Clue | None:
        shape = self.want.shape
        for first, second in itertools.combinations(range(len(shape)), 2):
            if min(shape[first], shape[second]) > 1 and self._fits(self.want.swapaxes(first, second).reshape(shape)):
                return Clue("axes swapped", f"B's values are A's with the axes {first} and {second} transposed.")
        return None

    def _planes(self) -> list[tuple[int, ...]]:
        """The axes that may be spatial: with the channels first, or last."""
        rank = self.want.ndim
        return [tuple(range(2, rank)), tuple(range(1, rank - 1))] if 3 <= rank <= 5 else []

    def shift(self) -> Clue | None:
        for axes in self._planes():
            margins = [min(2, (self.want.shape[axis] - 1) // 3) for axis in axes]
            inner = self._window(axes, margins, [0] * len(axes))
            if not self.wrong[inner].any():
                continue
            for steps in itertools.product(*(_SHIFTS[: 2 * margin + 1] for margin in margins)):
                moved = self.want[self._window(axes, margins, steps)]
                if self._fits(moved.flat[::97], self.got[inner].flat[::97]) and self._fits(moved, self.got[inner]):
                    moves = [f"{step:+} along axis {axis}" for axis, step in zip(axes, steps, strict=True) if step]
                    size = count(max(map(abs, steps)), "pixel")
                    return Clue("shift", f"B's values are A's shifted by {size}: {' and '.join(moves)}.")
        return None

    def _window(self, axes: tuple[int, ...], margins: list[int], steps: tuple[int, ...] | list[int]) -> tuple:
        window = [slice(None)] * self.want.ndim
        for axis, margin, step in zip(axes, margins, steps, strict=True):
            window[axis] = slice(margin - step, self.want.shape[axis] - margin - step)
        return tuple(window)

    def border(self) -> Clue | None:
        for axes, width in itertools.product(self._planes(), (1, 2, 3, 4)):
            margins = [width if self.want.shape[axis] > 2 * width else 0 for axis in axes]
            inner = self._window(axes, margins, [0] * len(axes))
            is_thin = width == 1 or all(self.want.shape[axis] >= 4 * width for axis in axes)
            if any(margins) and is_thin and self.wrong.sum() > 3 and not self.wrong[inner].any():
                return Clue("border", f"Only the border differs, {count(width, 'pixel')} deep: look at the padding.")
        return None

    def by_position(self) -> Clue | None:
        """An offset that varies along other axes than the channels', or along two, as a misplaced bias gives."""
        shape = self.difference.shape
        long = [axis for axis, size in enumerate(shape) if size > 1]
        for kept in (*itertools.combinations(long, 1), *itertools.combinations(long, 2)):
            others = tuple(axis for axis in long if axis not in kept)
            if others and self._fits(self.difference.mean(axis=others, keepdims=True), self.difference):
                axes = " and ".join(f"axis {axis}" for axis in kept)
                return Clue("offset", f"B is off by an offset that depends only on the position along {axes}.")
        return None

    def by_channel(self) -> Clue | None:
        for axis in self.channel_axes:
            want, difference = self._rows(self.want, axis), self._rows(self.difference, axis)
            if want.shape[1] < 4:
                continue
            shift = difference.mean(axis=1, keepdims=True)
            if self._fits(shift, difference):
                return Clue("offset", "Each channel is off by a constant offset of its own: look at the bias.")
            centred = want - want.mean(axis=1, keepdims=True)
            slope = np.nan_to_num((centred * difference).sum(axis=1) / (centred**2).sum(axis=1))[:, None]
            if self._fits(shift + slope * centred, difference):
                text = "Each channel is off by a constant factor of its own: look at a scale or an epsilon."
                return Clue("factor", text)
        return None
