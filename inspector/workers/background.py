"""Running models on a second thread, in library processes of its own, so that both cores work."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from inspector.workers.process import Process, use_second_processes

Submit = Callable[..., Future[Any]]


@contextmanager
def background() -> Iterator[Submit]:
    """Yield a function that queues a call. What has not finished when the block ends is stopped."""
    futures: list[Future[Any]] = []
    used: set[Process] = set()

    def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        futures.append(pool.submit(function, *arguments))
        return futures[-1]

    with ThreadPoolExecutor(1, initializer=use_second_processes, initargs=(used.add,)) as pool:
        try:
            yield submit
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            try:
                while running := [future for future in futures if not future.done()]:
                    for process in list(used):
                        process.kill()
                    wait(running, timeout=0.05)
            finally:
                for process in list(used):
                    process.is_halted = False
