"""Our side of a library's process: starting it, asking it, and hearing its last words."""

import atexit
import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from inspector.base.errors import InputError, RunError
from inspector.workers import hosts, serving

_LOG_BYTES = 1 << 14

# The current folder comes off the path first: it may hold anyone's files, beside a model.
_SCRIPT = """
import sys
sys.path = [folder for folder in sys.path if folder]
import runpy
runpy.run_path(sys.argv[1])["serve"](runpy.run_path(sys.argv[2]), int(sys.argv[3]))
"""

_NOISE = re.compile(
    r"^(?:\[libprotobuf|F\d{4})[^\]]*\] "  # Caffe
    r"|OpenCV\([^)]*\) \S+ error: |\n> ?"
    r"|\[ONNXRuntimeError\] : \d+ : (?:FAIL : )?|\S*onnxruntime\S*\.(?:cc|h):\d+ (?:.*?\) )?"
)
"""What the libraries put around a message: the time, and the place in their source."""


class _Child:
    """One life of a library's process."""

    def __init__(self, python: str, library: str) -> None:
        self.owner, self.has_answered = os.getpid(), False
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        (their_input, requests), (answers, their_output) = hosts.pipe(), hosts.pipe()
        self.requests, self.answers = os.fdopen(requests, "wb"), os.fdopen(answers, "rb")
        module = Path(__file__).with_name(f"{library}_net.py")
        try:
            self.process = subprocess.Popen(
                [python, "-c", _SCRIPT, serving.__file__, module, str(self.owner)],
                stdin=their_input,
                stdout=their_output,
                stderr=self.log,
                env=_environment(python, library),
                **hosts.DETACHED,  # Interrupting a cell is for us to handle.
            )
        except OSError as error:
            self._close()
            raise RunError(f"{python} cannot be started: {error.strerror}") from error
        finally:
            os.close(their_input)
            os.close(their_output)

    @property
    def is_alive(self) -> bool:
        return self.owner == os.getpid() and self.process.poll() is None

    def tell(self, message: dict[str, Any]) -> None:
        with self._or_stop(), contextlib.suppress(OSError):  # It has died, which the next answer will show.
            serving.send(self.requests, message)

    def ask(self, message: dict[str, Any] | None) -> Any:
        with self._or_stop():
            if message is not None:
                self.log.truncate(0)
                self.tell(message)
            try:
                answer = hosts.interruptible(serving.receive, self.answers)
            except (EOFError, OSError):
                raise RunError(self._last_words()) from None
        if "error" in answer:
            raise RunError(_tidy(answer["error"]))
        return answer["result"]

    @contextlib.contextmanager
    def _or_stop(self) -> Iterator[None]:
        """After an interrupt, the rest of one exchange would be taken for the next. Stopping also ends its work."""
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self.owner == os.getpid():
            self.process.kill()
            self.process.wait()
            self._close()

    def _close(self) -> None:
        for stream in (self.requests, self.answers, self.log):
            with contextlib.suppress(OSError):
                stream.close()

    def _last_words(self) -> str:
        status = self.process.wait()
        if hosts.was_killed(status):
            return "it was killed, most likely for lack of memory"
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _LOG_BYTES))
        log = self.log.read().lstrip(b"\0").decode(errors="replace")  # Windows pads a truncated log.
        lines = log.partition("*** Check failure")[0].strip().splitlines()
        reasons = [line for line in lines if re.match(r"\[libprotobuf ERROR|F\d{4}", line)] or lines[-1:]
        ending = f"it aborted ({cause})" if (cause := hosts.crash_cause(status)) else f"it exited with status {status}"
        return ": ".join([ending, *map(_tidy, reasons[:1])])


def _environment(python: str, library: str) -> dict[str, str]:
    environment = {**os.environ, "GLOG_minloglevel": "2", "MPLBACKEND": "agg", "LC_ALL": "C.UTF-8"}
    environment["ORT_DISABLE_TELEMETRY"] = "1"  # Or it would report each model that it loads to its makers.
    # Large pages: much of a cheap op's time otherwise goes to faulting in the memory for its result.
    environment.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    if library == "onnxruntime":  # It has no use for NumPy's threads, which spin while they wait.
        environment["OPENBLAS_NUM_THREADS"] = "1"
    if python == sys.executable:
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    return environment


def _tidy(said: str) -> str:
    return " ".join(_NOISE.sub(" ", said).split())[:600].rstrip(".")


class Process:
    """It starts when it is first needed, and again after it has died. It ends with ours, however that ends."""

    def __init__(self, python: str, library: str, variable: str = "") -> None:
        self.python, self.library = python, library
        self._subject = f"{variable} is {python}, which" if variable else python
        self.starts, self.is_halted = 0, False
        self._about: dict[str, Any] = {}
        self._child: _Child | None = None
        self._forgotten: list[int] = []
        self._lock = threading.Lock()
        atexit.register(self.stop)

    def about(self) -> dict[str, Any]:
        """The library's `version`, and whatever else its module says of it."""
        if not self._about:
            self.start()
        return self._about

    def start(self) -> None:
        with self._lock:
            self._running()

    def launch(self) -> None:
        """Let it start while we do something else. If it cannot, its first use says so."""
        with self._lock, contextlib.suppress(RunError):
            self._launched()

    def stop(self) -> None:
        if self._child is not None:
            self._child.stop()

    def kill(self) -> None:
        """End it from another thread, whose requests then fail until `is_halted` is cleared."""
        self.is_halted = True
        if self._child is not None and self._child.is_alive:
            self._child.process.kill()

    def request(self, net: int, call: str, arguments: dict[str, Any]) -> Any:
        with self._lock:
            return self._running().ask({"net": net, "call": call, "arguments": arguments, "forget": self._drain()})

    def forget(self, net: int) -> None:
        """Free a net. The collector calls this at any moment, so during an exchange it is left for the next."""
        self._forgotten.append(net)
        if self._lock.acquire(blocking=False):
            try:
                if self._child is not None and self._child.is_alive:
                    self._child.tell({"forget": self._drain()})
            finally:
                self._lock.release()

    def _drain(self) -> list[int]:
        return [self._forgotten.pop() for _ in range(len(self._forgotten))]

    def _launched(self) -> _Child:
        if self.is_halted:
            raise RunError("its run was interrupted")
        if self._child is None or not self._child.is_alive:
            self.stop()
            self._child = _Child(self.python, self.library)
            self.starts += 1
        return self._child

    def _running(self) -> _Child:
        if not (child := self._launched()).has_answered:
            try:
                self._about = child.ask(None)
            except RunError as error:
                raise RunError(f"{self._subject} cannot import {self.library}: {error}.") from error
            child.has_answered = True
            if "warning" in self._about:
                warnings.warn(self._about["warning"], stacklevel=1)
        return child


_on_use: ContextVar[Callable[[Process], None] | None] = ContextVar("on_use", default=None)


def use_second_processes(on_use: Callable[[Process], None]) -> None:
    """From now on, this thread has its own process of each library. `on_use` is told of each."""
    _on_use.set(on_use)


def process_for(library: str, variable: str = "") -> Process:
    """In the Python that this environment variable names, or else in ours."""
    on_use, python = _on_use.get(), os.environ.get(variable) if variable else None
    process = _process(library, python or sys.executable, variable if python else "", on_use is not None)
    if on_use:
        on_use(process)
    return process


def onnxruntime_process() -> Process:
    """ONNXRUNTIME_PYTHON may name another environment's build, such as one for a GPU."""
    return process_for("onnxruntime", "ONNXRUNTIME_PYTHON")


@cache
def _process(library: str, python: str, variable: str, is_second: bool) -> Process:
    if variable and not shutil.which(python):
        raise InputError(f"{variable} is {python}, which is not a program.")
    return Process(python, library, variable)


class RemoteNet:
    """A model in a Process. `load` sends it there with a call of "load", again if the process has had to restart."""

    _keys = itertools.count()

    def __init__(self, process: Process, load: Callable[["RemoteNet"], None]) -> None:
        self.process, self._load, self._key = process, load, next(self._keys)
        self._loaded_in = -1
        weakref.finalize(self, process.forget, self._key).atexit = False

    def prepare(self, *, afresh: bool = False) -> None:
        self.process.start()
        if afresh or self._loaded_in != self.process.starts:
            self._loaded_in = self.process.starts
            try:
                self._load(self)
            except BaseException:
                self._loaded_in = -1
                raise

    def call(self, method: str, **arguments: Any) -> Any:
        self.process.start()
        if self._loaded_in != self.process.starts:
            raise RunError("its process was restarted during the run, after another model aborted it")
        return self.process.request(self._key, method, arguments)
