"""Progress of long work. The library reports it with `track`; a view can take it over with `shown_by`."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

T = TypeVar("T")

QUIET_SECONDS = 0.5
"""Work that ends sooner shows no bar."""


class Bar(Protocol):
    """The part of tqdm's interface that we use."""

    def update(self, n: int, /) -> object: ...

    def close(self) -> None: ...


def _tqdm_bar(label: str, total: int, done: int) -> Bar:
    from tqdm.auto import tqdm

    return tqdm(desc=label, total=total, initial=done, leave=False, disable=None)


_make_bar: ContextVar[Callable[[str, int, int], Bar]] = ContextVar("make_bar", default=_tqdm_bar)


@contextmanager
def shown_by(make_bar: Callable[[str, int, int], Bar]) -> Iterator[None]:
    """Inside this block, bars come from `make_bar(label, total, done)`."""
    token = _make_bar.set(make_bar)
    try:
        yield
    finally:
        _make_bar.reset(token)


def track(items: Collection[T], label: str) -> Iterator[T]:
    """Yield the items, with a progress bar once the loop has proved slow."""
    bar, start = None, time.monotonic()
    try:
        for done, item in enumerate(items, 1):
            yield item
            if bar is not None:
                bar.update(1)
            elif time.monotonic() - start > QUIET_SECONDS and done < len(items):
                bar = _make_bar.get()(label, len(items), done)
    finally:
        if bar is not None:
            bar.close()
