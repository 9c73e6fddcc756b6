import subprocess
import sys

import pytest

import inspector


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, holding the example models."""
    inspector.examples.write(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(folder):
    """Runs the command as a user does, on a list of arguments or a line of them. No outcome may show a traceback."""

    def run(arguments, **options):
        arguments = arguments.split() if isinstance(arguments, str) else arguments
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        done = subprocess.run([sys.executable, "-m", "inspector", *arguments], **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
