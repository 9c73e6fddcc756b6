"""Run in an empty folder by the Python of an installed copy: get the notebooks as `lab` does, and execute the tour."""

import shutil
import sys
from pathlib import Path

import nbclient
import nbformat

import inspector
from inspector.cli.lab import prepare
from inspector.cli.parser import parse

assert Path(inspector.__file__).is_relative_to(sys.prefix), inspector.__file__
assert not shutil.which("node") and not shutil.which("dot")
tour = prepare(Path("notebooks"), parse(["lab"]))
nbclient.execute(nbformat.read(tour, as_version=4), cwd=tour.parent, timeout=300)
print(f"The tour ran on Python {sys.version.split()[0]}, installed as {Path(sys.prefix).name}.")
