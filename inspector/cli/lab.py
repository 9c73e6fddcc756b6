"""Opening JupyterLab on the user's own copies of the notebooks."""

import json
import os
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

import nbformat

import inspector
from inspector.base.errors import InputError
from inspector.base.files import as_path, file_name, numbered, staged
from inspector.cli import reading

_PACKAGE = Path(inspector.__file__).parent
_ELSEWHERE = "Choose another folder with --dir."


def launch(args: Namespace) -> None:
    from jupyterlab.labapp import LabApp

    folder = as_path(args.dir).absolute()
    notebook = prepare(folder, args)
    options = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        options.append("--allow-root")
    LabApp.launch_instance([*options, *args.jupyter])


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
                _write(folder / notebook.name, notebook.read_bytes())
        return _notebook_for_model(folder, args) if args.model else folder / "tour.ipynb"
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}. {_ELSEWHERE}") from error


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, since half a notebook would count as an edited one from then on."""
    try:
        with staged(path) as scratch:
            scratch.write_bytes(content)
    except InputError as error:
        raise InputError(f"{error} {_ELSEWHERE}") from error


def _notebook_for_model(folder: Path, args: Namespace) -> Path:
    """The notebook that opens this model in this way: the one from last time, or a new one."""
    line = f"graph = {_loading_code(args)}\n"
    stem = file_name(Path(args.model).stem, plain=True)
    for file in numbered(folder / f"{stem}.ipynb"):
        if not file.exists():
            break
        # A notebook holds each line of a cell as one JSON string.
        if json.dumps(line, ensure_ascii=False).encode() in file.read_bytes():
            return file
    cell = nbformat.v4.new_code_cell(f"import inspector\nfrom widgets import show\n\n{line}show(graph)")
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    _write(file, nbformat.writes(nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernel})).encode())
    return file


def _loading_code(args: Namespace) -> str:
    """The Python that opens the model as the arguments say, from any folder."""
    path, options = str(as_path(args.model).absolute()), reading.load_options(args)
    if options.get("weights"):
        options["weights"] = str(as_path(options["weights"]).absolute())
    arguments = [repr(path), *(f"{name}={value!r}" for name, value in options.items())]
    code = f"inspector.load({', '.join(arguments)})"
    if args.start or args.end:
        code += f".cut({args.start!r}, {args.end!r})"
    if shapes := reading.start_shapes(args):
        code = f"inspector.with_given_shapes({code}, {shapes!r})"
    return code
