"""Opening JupyterLab on the user's own copies of the notebooks."""

import itertools
import os
import re
import shutil
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

import nbformat

import inspector
from inspector.base.errors import InputError
from inspector.cli import reading

_PACKAGE = Path(inspector.__file__).parent


def launch(args: Namespace) -> int:
    from jupyterlab.labapp import LabApp

    folder = Path(args.dir).expanduser().absolute()
    notebook = prepare(folder, args)
    options = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        options.append("--allow-root")
    LabApp.launch_instance([*options, *args.jupyter])
    return 0


def prepare(folder: Path, args: Namespace) -> Path:
    """Copy the notebooks that the folder lacks, and return the one to open."""
    if args.model:
        reading.model(args)
    # A wheel holds the notebooks inside the package; a clone has them at its top.
    shipped = next(path for path in (_PACKAGE / "examples/notebooks", _PACKAGE.parent / "notebooks") if path.is_dir())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in shipped.glob("*.ipynb"):
            if not (folder / notebook.name).exists():
                shutil.copyfile(notebook, folder / notebook.name)
        return _notebook_for_model(folder, args) if args.model else folder / "tour.ipynb"
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}. Choose another folder with --dir.") from error


def _notebook_for_model(folder: Path, args: Namespace) -> Path:
    """The notebook that opens this model in this way: the one from last time, or a new one."""
    options = reading.load_options(
        args, [str(Path(path).expanduser().absolute()) for path in reading.weights_named(args)]
    )
    path = Path(args.model).expanduser().absolute()
    arguments = ", ".join([repr(str(path)), *(f"{name}={value!r}" for name, value in options.items())])
    cut = f".cut({args.start!r}, {args.end!r})" if args.start or args.end else ""
    line = f"graph = inspector.load({arguments}){cut}"
    stem = re.sub(r"[^\w.-]", "_", path.stem).lstrip(".") or "model"
    for number in itertools.count(1):
        file = folder / f"{stem}{f'-{number}' * (number > 1)}.ipynb"
        if not file.exists():
            break
        if _holds(file, line):
            return file
    cell = nbformat.v4.new_code_cell(f"import inspector\nfrom widgets import show\n\n{line}\nshow(graph)")
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernel}), file)
    return file


def _holds(file: Path, line: str) -> bool:
    try:
        return any(line in cell.source.splitlines() for cell in nbformat.read(file, as_version=4).cells)
    except (ValueError, nbformat.ValidationError):
        return False
