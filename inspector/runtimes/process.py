"""A library in a process of its own: it may need another Python, and it may abort."""

import atexit
import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from inspector.base.errors import RunError
from inspector.runtimes import worker

_LOG_BYTES = 1 << 14


class Process:
    """It starts when it is first needed, and again after it has died. It ends with ours, however that ends."""

    def __init__(self, python: str, library: str) -> None:
        self.python, self.library = python, library
        self.starts = 0
        self.forgotten: list[int] = []
        """The nets that nothing refers to any more. They are freed with the next request."""
        self._version = ""
        self._child: Any = None
        self._log: IO[bytes]
        self._owner = os.getpid()
        self._lock = threading.RLock()
        atexit.register(self.stop)

    def version(self) -> str:
        if not self._version:
            self.start()
        return self._version

    def start(self) -> None:
        with self._lock:
            if self._child is not None and self._owner == os.getpid() and self._child.poll() is None:
                return
            self.stop()
            self._log, self._owner = tempfile.TemporaryFile("a+b", buffering=0), os.getpid()  # noqa: SIM115
            # Run with -c, the script's folder stays off the path, where our module names could hide the library's.
            script = "import runpy, sys; del sys.path[0]; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
            environment = {**os.environ, "GLOG_minloglevel": "2", "MPLBACKEND": "agg", "LC_ALL": "C.UTF-8"}
            try:
                self._child = subprocess.Popen(
                    [self.python, "-c", script, worker.__file__, self.library],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=environment,
                    start_new_session=True,  # Interrupting a cell is for us to handle.
                )
            except OSError as error:
                self._log.close()
                raise RunError(f"{self.python} cannot be started: {error.strerror}") from error
            self.starts += 1
            _widen(self._child.stdin, self._child.stdout)
            try:
                self._version = self._exchange(None, ())[0]["version"]
            except RunError as error:
                raise RunError(f"{self.python} cannot import {self.library}: {error}") from error

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None and self._owner == os.getpid():
            child.kill()
            child.wait()
            for stream in (child.stdin, child.stdout, self._log):
                with contextlib.suppress(BrokenPipeError):
                    stream.close()

    def request(self, message: worker.Message, arrays: Sequence[np.ndarray] = ()) -> list[np.ndarray]:
        with self._lock:
            self.start()
            self._log.truncate(0)
            forgotten = [self.forgotten.pop() for _ in range(len(self.forgotten))]
            answer, results = self._exchange({**message, "forget": forgotten}, arrays)
        if "error" in answer:
            raise RunError(_tidy(answer["error"]))
        return results

    def _exchange(self, message: worker.Message | None, arrays: Sequence[np.ndarray]) -> worker.Packet:
        answer = None
        try:
            with contextlib.suppress(BrokenPipeError):
                if message is not None:
                    worker.send(self._child.stdin, message, arrays)
                answer = worker.receive(self._child.stdout)
            if answer is None:
                raise RunError(self._last_words())
            return answer
        finally:
            if answer is None:  # It has died, or we were interrupted and its answer would meet the next request.
                self.stop()

    def _last_words(self) -> str:
        status = self._child.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        lines = self._log.read().decode(errors="replace").partition("*** Check failure")[0].strip().splitlines()
        reasons = [line for line in lines if re.match(r"\[libprotobuf ERROR|F\d{4}", line)] or lines[-1:]
        ending = f"it aborted ({signal.strsignal(-status)})" if status < 0 else f"it exited with status {status}"
        return ": ".join([ending, *map(_tidy, reasons[:1])])


def _widen(*pipes: IO[bytes]) -> None:
    """Tensors cross a pipe one buffer at a time, with a switch of process for each. Linux allows a larger buffer."""
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def _tidy(said: str) -> str:
    """Without the time and the place in the library's source."""
    said = re.sub(r"^(?:\[libprotobuf|F\d{4})[^\]]*\] |OpenCV\([^)]*\) \S+ error: |\n> ?", " ", said)
    return " ".join(said.split())[:600]


class RemoteNet:
    """A model in a Process. `describe` writes its files into a folder, again if the process has had to restart."""

    _keys = itertools.count()

    def __init__(self, process: Process, describe: Callable[[Path], worker.Message]) -> None:
        self.process, self.describe, self.key = process, describe, next(self._keys)
        self._loaded_in = -1
        weakref.finalize(self, process.forgotten.append, self.key)

    def prepare(self, *, afresh: bool = False) -> None:
        self.process.start()
        if afresh or self._loaded_in != self.process.starts:
            with tempfile.TemporaryDirectory(prefix="graph-inspector-") as folder:
                self.process.request({"call": "load", "net": self.key, **self.describe(Path(folder))})
            self._loaded_in = self.process.starts

    def call(self, method: str, arrays: Sequence[np.ndarray] = (), **message: Any) -> list[np.ndarray]:
        self.process.start()
        if self._loaded_in != self.process.starts:
            raise RunError("its process was restarted during the run, after another model aborted it")
        return self.process.request({"call": method, "net": self.key, **message}, arrays)
