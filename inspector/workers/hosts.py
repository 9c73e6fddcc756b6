"""What differs between operating systems in starting a process, waiting for it, and learning how it ended."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")

_WINDOWS_CRASHES = {
    0xC0000005: "Access violation",
    0xC0000017: "Out of memory",
    0xC000001D: "Illegal instruction",
    0xC0000094: "Integer division by zero",
    0xC0000095: "Integer overflow",
    0xC00000FD: "Stack overflow",
    0xC0000135: "A DLL was not found",
    0xC0000374: "Heap corruption",
    0xC0000409: "Fatal error",
}

DETACHED: dict[str, Any] = {"start_new_session": True}
"""Popen's options for a process that Ctrl-C does not reach."""

if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}

_READERS = ThreadPoolExecutor(16, "graph-inspector")


def pipe() -> tuple[int, int]:
    """Its ends for reading and writing. Sockets carry tensors twice as fast, but Windows cannot hand one over."""
    if sys.platform == "win32":
        return os.pipe()
    reader, writer = socket.socketpair()
    for end in (reader, writer):
        end.setblocking(True)  # Whatever `socket.setdefaulttimeout` has been told.
    with contextlib.suppress(OSError):  # macOS refuses more than its own limit.
        writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
    return reader.detach(), writer.detach()


def interruptible(read: Callable[[Any], T], stream: Any) -> T:
    """Windows cannot interrupt a read of a pipe, so there another thread reads."""
    if sys.platform != "win32":
        return read(stream)
    reading = _READERS.submit(read, stream)
    while not reading.done():
        wait([reading], timeout=0.1)
    return reading.result()


def was_killed(status: int) -> bool:
    return sys.platform != "win32" and status == -signal.SIGKILL


def crash_cause(status: int) -> str | None:
    """What an exit status says, if it is that of a crash.

    >>> crash_cause(3221225620), crash_cause(1)
    ('Integer division by zero', None)
    """
    if status < 0:
        return signal.strsignal(-status)
    return _WINDOWS_CRASHES.get(status, f"Windows exception 0x{status:X}") if status >= 0xC0000000 else None
