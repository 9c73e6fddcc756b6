"""Reading the examples of a Markdown page, and running them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import inspector

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted(path for package in ("inspector", "widgets") for path in (ROOT / package).rglob("*.py"))
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def marked(path):
    """A page or a notebook as a test's parameter, which is skipped without torch if it imports that."""
    return pytest.param(path, marks=[pytest.mark.torch] * ("import torch" in path.read_text("utf-8")))


def script(page):
    return "\n".join(blocks(page, "python"))


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.startswith("graph-inspector ") and " lab" not in line]


def run_examples(page, folder):
    """A page's Python runs first, as one script in an empty folder; its commands may then use the files it wrote."""
    (folder / "page.py").write_text(script(page), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    inspector.examples.write(folder)
    for line in commands(page):
        command = [sys.executable, "-m", "inspector", *shlex.split(line, comments=True)[1:]]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == int("exits 1" in line), f"{line}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr
