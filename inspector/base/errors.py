"""The errors that users see. Each message is a sentence or two: the file, the place, the cause and a way out."""

import traceback
from typing import Any


class InspectorError(Exception):
    """The base of all our errors. The command line prints it without a traceback and exits with `exit_status`."""

    exit_status = 2


class InputError(InspectorError, ValueError):
    """A model, a data file or an argument cannot be used."""


class RunError(InspectorError):
    """A runtime is absent, rejects a model, or stops while running it. `node` names the op where that is known."""

    exit_status = 1

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.node = node


class VersionError(RunError):
    """A file is of a later version than the runtime reads, which says nothing of its ops."""


class BlockedError(InspectorError):
    """A conversion that has blockers was asked for its result."""

    exit_status = 1


class VerificationError(InspectorError):
    """A converted model differs from its source, or could not be compared with it."""

    exit_status = 1

    def __init__(self, message: str, conversion: Any = None) -> None:
        super().__init__(message)
        self.conversion = conversion
        """What failed, with the repairs that did help. `compare` gives its report."""


class Objection(Exception):
    """A reason why an op cannot be used as it is, and a way out."""

    def __init__(self, reason: str, way_out: str = "") -> None:
        super().__init__(f"{reason} {way_out}".strip())
        self.reason, self.way_out = reason, way_out


def failing_line(error: BaseException, file: str) -> int | None:
    """The last line of a user's file that the error passed through."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    return lines[-1] if lines else None
