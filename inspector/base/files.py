"""The file system, with errors that users can read. A failure while writing leaves the earlier files as they were."""

import codecs
import itertools
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from inspector.base.errors import InputError
from inspector.base.text import count

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """With `~` expanded. `Path.expanduser` would raise for a file that is merely named like a user, as `~copy.onnx`."""
    if os.name == "nt" and Path(path).parts[:1] != ("~",):  # There any name would pass for a user's.
        return Path(path)
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Inside this block, a failure of the file system is an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from error


def decoded(path: Path) -> str:
    """The text of a file in UTF-8, or in the UTF-16 that PowerShell and spreadsheets write."""
    with reading(path):
        data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def files_in(given: object) -> Iterator[Path]:
    """The files that an argument such as `inputs` names: a file, a folder's contents, or lists and dicts of those."""
    if isinstance(given, str | os.PathLike):
        path = as_path(given).absolute()
        found = (path, *(Path(folder, name) for folder, _, names in os.walk(path) for name in names))
        yield from filter(os.path.isfile, found)
    elif isinstance(given, dict):
        yield from files_in([value for value in given.values() if isinstance(value, str | os.PathLike)])
    elif isinstance(given, list | tuple):
        for item in given:
            yield from files_in(item)


def portable_name(name: str) -> str:
    """`/` becomes `_`, as does every other character that some file system forbids, and long names are cut short."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", name)
    return safe.encode(errors="replace")[:200].decode(errors="ignore") or "_"


def file_name(name: str, *, plain: bool = False) -> str:
    """Text from a model as a file's stem on any system. A `plain` one needs no quotes in a shell either.

    >>> file_name("conv 1/out"), file_name("$(conv 1)", plain=True), file_name("aux.1")
    ('conv 1_out', 'conv_1', 'aux~.1')
    """
    if plain:
        name = re.sub(r"[^\w.-]+", "_", name).strip("._-")[-100:] or "unnamed"
    # Windows takes these for devices, whatever the ending.
    return re.sub(r"(?i)^(aux|con|conin\$|conout\$|nul|prn|(com|lpt)[0-9¹²³])(?= *(\.|$))", r"\1~", portable_name(name))


def numbered(path: Path) -> Iterator[Path]:
    """Names to try in turn for a new file: `net.npy`, then `net-2.npy`, `net-3.npy`..."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be used as a folder: {error.strerror}.") from error


@contextmanager
def staged(
    path: PathLike, *, keep: Iterable[Path] = (), check: Callable[[list[Path]], None] | None = None
) -> Iterator[Path]:
    """Yield a temporary path to write in place of `path`. If the block succeeds, what it wrote is moved into place.

    Files written beside it, such as weights, land beside `path`. None may replace a file in `keep`. `check` gets all
    the destinations just before the move, and raises to stop it. Without one, only `path` may be replaced.
    """
    path, keep = as_path(path), tuple(keep)
    try:
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent, ignore_cleanup_errors=True) as scratch:
            with locked(path.parent):  # On Windows even a stat opens the file, which would hinder another save's move.
                check_replaceable(path, keep)
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new / path.name
            companions = sorted(path.with_name(file.name) for file in new.iterdir() if file.name != path.name)
            with locked(path.parent):
                for companion in companions:
                    check_replaceable(companion, keep)
                if check:
                    check([*companions, path])
                else:
                    check_absent(companions)
                if companions:
                    _swap([*companions, path], new, old)
                else:
                    _move(new / path.name, path, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Inside this block, no other thread or process moves its staged files into the folder."""
    from filelock import FileLock

    file = folder / ".writing.lock"
    with FileLock(file).acquire(poll_interval=0.002):
        try:
            yield
        finally:
            # filelock removes it only on Windows. A process that waits for it sees it go, and makes another.
            if os.name == "posix":
                file.unlink(missing_ok=True)


def check_absent(paths: Iterable[Path]) -> None:
    """Raise if any of these files, which the user did not name, exists."""
    if present := [path for path in paths if path.exists()]:
        others = f", as would {count(len(present) - 1, 'other file')}" * (len(present) > 1)
        raise InputError(
            f"{present[0]}: is already there and would be replaced{others}. Nothing was written. Choose another name, "
            "or allow it with --force (force=True in Python)."
        )


def check_replaceable(path: Path, keep: Iterable[Path]) -> None:
    """Raise if `path` is anything but a plain file, or is one of the files in `keep` under any name."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from error
    if not stat.S_ISREG(mode):
        what = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
        raise InputError(f"{path}: is {what}. Give the name of a file.")
    if is_among(path, keep):
        raise InputError(f"{path}: is one of the files being read, and would be overwritten. Choose another name.")


def is_among(path: Path, files: Iterable[Path]) -> bool:
    """Whether an existing file is one of these, under any name."""
    return any(file.exists() and path.samefile(file) for file in files)


def _move(origin: Path, destination: Path, replaced: Path) -> None:
    try:
        origin.replace(destination)
    except PermissionError as error:
        if os.name != "nt" or not replaced.exists():
            raise
        # Windows says no more than "Access is denied".
        raise InputError(f"{replaced}: cannot be written: it is open in another program, or is read-only.") from error


def _swap(paths: list[Path], new: Path, old: Path) -> None:
    """The old main file (last in `paths`) is moved out first and the new one in last, so no mixed pair is seen."""
    moves = [(path, old / path.name) for path in reversed(paths) if path.exists()]
    moves += [(new / path.name, path) for path in paths]
    try:
        for origin, destination in moves:
            _move(origin, destination, paths[-1].with_name(origin.name))
    except BaseException:
        for origin, destination in reversed(moves):
            if destination.exists() and not origin.exists():
                destination.replace(origin)
        raise
