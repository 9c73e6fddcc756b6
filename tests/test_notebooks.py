"""Every notebook runs from top to bottom in an empty folder, and so do the conversions that it gives as commands."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.manual import marked

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", list(map(marked, NOTEBOOKS)), ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert outputs
    assert [output.text for output in outputs if output.get("name") == "stderr" and "Warning" in output.text] == []
    for cell in notebook.cells:
        for command in re.findall(r"```sh\ngraph-inspector (convert .*)", cell.source):
            subprocess.run([sys.executable, "-m", "inspector", *shlex.split(command)], cwd=tmp_path, check=True)
