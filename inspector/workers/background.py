"""Running models on a second thread, in library processes of its own, so that two cores work."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

from inspector.base.progress import shown_by
from inspector.workers.process import Process, use_second_processes

Submit = Callable[..., Future[Any]]

_SECOND_PROCESSES = threading.Lock()
"""They serve one block at a time, since the end of a block may kill them."""


class _Stop(threading.Event):
    """Stands in for the thread's progress bars: it shows nothing, and once set it ends the loop that reports to it."""

    def update(self, n: int, /) -> None:
        if self.is_set():
            raise CancelledError

    def close(self) -> None:
        pass


@contextmanager
def background() -> Iterator[Submit]:
    """Yield a function that queues a call. What has not finished when the block ends is stopped.

    While another thread is in such a block, each call is made at once, on this thread.
    """
    with ExitStack() as stack:
        if _SECOND_PROCESSES.acquire(blocking=False):
            stack.callback(_SECOND_PROCESSES.release)
            yield stack.enter_context(_second_thread())
        else:
            yield _at_once


def _at_once(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(function(*arguments))
    return future


@contextmanager
def _second_thread() -> Iterator[Submit]:
    futures: list[Future[Any]] = []
    used: set[Process] = set()
    stop = _Stop()

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        with shown_by(lambda *_: stop):
            return function(*arguments)

    def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        futures.append(pool.submit(call, function, *arguments))
        return futures[-1]

    with ThreadPoolExecutor(1, initializer=use_second_processes, initargs=(used.add,)) as pool:
        try:
            yield submit
        finally:
            stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            try:
                while running := [future for future in futures if not future.done()]:
                    for process in list(used):
                        process.kill()
                    wait(running, timeout=0.05)
            finally:
                for process in list(used):
                    process.is_halted = False


class _BlasLimit:
    """Between NumPy's matrix products its threads spin, which takes the cores from the runtimes' processes.

    The limit holds for the whole process, so of blocks that overlap, the first sets it and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._blocks, self._limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        from threadpoolctl import ThreadpoolController

        try:
            with self._lock:
                self._blocks += 1
                if self._blocks == 1:
                    blas = ThreadpoolController().select(user_api="blas")
                    threads = min((library["num_threads"] for library in blas.info()), default=1)
                    self._limit.enter_context(blas.limit(limits=max(1, min(threads, (os.cpu_count() or 1) // 2))))
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                if not self._blocks:
                    self._limit.close()


half_the_cores_for_blas = _BlasLimit()
