"""Writing a model's files together, without replacing any that belongs to another model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from inspector import formats
from inspector.api.models import as_graph
from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, check_absent, check_replaceable, is_among, locked, staged
from inspector.graph import FORMATS, Format, Graph

if TYPE_CHECKING:
    from inspector.api.models import Model


def save(graph: "Model", path: PathLike, *, force: bool = False) -> None:
    """Write a model in its own format. If that fails, earlier files stay as they were.

    A weights file is replaced only together with the model that it belongs to, unless `force` is given.
    """
    graph = as_graph(graph)
    with staged_model(graph, path, keep=graph.files, force=force):
        pass


def model_files(path: PathLike, format: Format) -> list[Path]:
    """A model's main file and those that go with it by name, whichever of them `path` is."""
    path = as_path(path)
    suffix = path.suffix.lower()
    if suffix not in format.suffixes and any(suffix in other.suffixes for other in FORMATS.usable()):
        raise InputError(f"{path}: the model is in {format.title} format. End the name with {format.suffixes[0]}.")
    main = path.with_suffix(format.suffixes[0]) if suffix in format.suffixes[1:] else path
    return [main, *format.companions(main)]


@contextmanager
def staged_model(graph: Graph, path: PathLike, *, keep: Iterable[Path], force: bool) -> Iterator[Path]:
    """Yield the main file of the model, written to a scratch folder. If the block succeeds, it moves into place."""
    named, format, keep = as_path(path), FORMATS[graph.format], tuple(keep)
    main, *companions = model_files(named, format)

    def check(files: list[Path]) -> None:
        for old in companions:
            if old.exists() and old not in files:
                raise InputError(
                    f"{main}: the net has no weights, and {old.name} would pass for them. Choose another name."
                )
        if not force:
            check_absent(file for file in files if file.exists() and not _belongs_to(named, file, format))

    with staged(main, keep=keep, check=check) as scratch:
        formats.write(graph, scratch)
        files = [main.with_name(file.name) for file in sorted(scratch.parent.iterdir())]
        with locked(main.parent):  # Checked now as well, since the block may take long.
            for file in files:
                check_replaceable(file, keep)
            check(files)
        yield scratch


def _belongs_to(named: Path, file: Path, format: Format) -> bool:
    """Whether `file` is part of the model that is now at `named`."""
    if not named.exists():
        return False
    if named.suffix.lower() in format.suffixes and is_among(file, model_files(named, format)):
        return True
    if file.suffix in format.suffixes[1:] and file.with_suffix(format.suffixes[0]).exists():
        return False  # It has a main file of its own name, which is not the one that was named.
    try:
        return named == file or is_among(file, formats.load(named).files)
    except InputError:
        return False
