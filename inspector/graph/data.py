"""Where a constant's values are. Nothing is read or computed until it is asked for, and nothing is kept after."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import reading


class Data(Protocol):
    def read(self) -> np.ndarray:
        """The values. Callers must not write to them."""


@dataclass(frozen=True, slots=True)
class OpenedFile:
    """A file as it was when a model was opened. It holds no handle and no memory map."""

    path: Path
    size: int
    stamp: tuple[int, ...]

    @classmethod
    def at(cls, path: Path) -> "OpenedFile":
        # On Windows, a path and its open file give different times of change.
        with reading(path), path.open("rb") as stream:
            status = os.fstat(stream.fileno())
        return cls(path.absolute(), status.st_size, _stamp(status))

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open it for reading, provided that it is the same before and after the block."""
        try:
            stream = self.path.open("rb")
        except OSError as error:
            raise InputError(f"{self.path}: can no longer be read ({error.strerror}). Load the model again.") from error
        with stream:
            self._check(stream)
            yield stream
            self._check(stream)

    def _check(self, stream: BinaryIO) -> None:
        status = os.fstat(stream.fileno())
        if (status.st_size, _stamp(status)) != (self.size, self.stamp):
            raise InputError(f"{self.path}: has changed since it was opened. Load the model again.")


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """A copy can keep the size and the time of modification, as `cp -p` does. Nothing can set the time of change."""
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True, slots=True)
class Stored:
    """Values that lie one after another in a file."""

    file: OpenedFile
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        with self.file.open() as stream:
            values = np.fromfile(stream, self.dtype, math.prod(self.shape), offset=self.offset)
        return values.reshape(self.shape)


@dataclass(frozen=True, slots=True, eq=False)
class Held:
    """Values in memory."""

    array: np.ndarray

    def read(self) -> np.ndarray:
        view = self.array.view()
        view.flags.writeable = False
        return view


@dataclass(frozen=True, slots=True, eq=False)
class Computed:
    """Values that a function computes each time, usually from other constants."""

    function: Callable[[], np.ndarray]
    sources: tuple["Data | None", ...] = ()
    """The constants that it reads, where its maker has said."""

    def read(self) -> np.ndarray:
        return self.function()


@dataclass(frozen=True, slots=True)
class Missing:
    """Weights that a model needs and does not have. `reason` is the whole message for whoever reads them."""

    reason: str

    def read(self) -> np.ndarray:
        raise InputError(self.reason)
