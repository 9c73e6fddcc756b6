"""Writing files so that a failure leaves the earlier ones as they were."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from inspector.base.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def staged(path: PathLike, *, keep: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a stand-in for `path` in a scratch folder. If the block succeeds, all that it wrote there moves into place.

    Files written beside the stand-in, such as weights, land beside `path`. None may replace a file in `keep`.
    """
    path, keep = Path(path).expanduser(), tuple(keep)
    check_replaceable(path, keep)
    try:
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new / path.name
            companions = sorted(path.with_name(file.name) for file in new.iterdir() if file.name != path.name)
            for companion in companions:
                check_replaceable(companion, keep)
            if companions:
                _swap([*companions, path], new, old)
            else:
                (new / path.name).replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from error


def check_replaceable(path: Path, keep: Iterable[Path]) -> None:
    """Raise if `path` is a folder, or is one of the files in `keep` under any name."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Give the name of a file.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in keep):
        raise InputError(f"{path}: is one of the files being read, and would be overwritten. Choose another name.")


def _swap(paths: list[Path], new: Path, old: Path) -> None:
    """The main file, last in `paths`, leaves first and arrives last, so it never stands beside the wrong weights."""
    moves = [(path, old / path.name) for path in reversed(paths) if path.exists()]
    moves += [(new / path.name, path) for path in paths]
    try:
        for origin, destination in moves:
            origin.replace(destination)
    except BaseException:
        for origin, destination in reversed(moves):
            if destination.exists() and not origin.exists():
                destination.replace(origin)
        raise
