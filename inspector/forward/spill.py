"""Arrays kept out of memory, in a temporary file that has no name and goes with the process."""

import tempfile
import weakref
from contextlib import suppress

import numpy as np

IN_MEMORY = 16 * 2**20
ON_DISK = 2 * 2**30


class Spill:
    """It takes arrays until it is full, or the disk is."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY, prefix="graph-inspector-")  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)
        self._places: dict[str, tuple[int, tuple[int, ...], np.dtype]] = {}
        self._end, self._room = 0, ON_DISK

    def keep(self, name: str, values: np.ndarray) -> None:
        if self._end + values.nbytes > self._room:
            return
        try:
            self._file.seek(self._end)
            self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError:
            with suppress(OSError):  # Closing tries to write the rest.
                self.close()
            return
        self._places[name] = self._end, values.shape, values.dtype
        self._end += values.nbytes

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> np.ndarray:
        start, shape, dtype = self._places[name]
        values = np.empty(shape, dtype)
        self._file.seek(start)
        self._file.readinto(values.reshape(-1).view(np.uint8).data)
        return values

    def close(self) -> None:
        self._places, self._room = {}, -1
        self._close()
