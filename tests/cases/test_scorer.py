"""The scorer can fail. `.ci/run` gives it all the cases; here it gets one, and commands that go wrong in each way."""

import sys

import pytest

from benchmarks.score import judging
from benchmarks.score.__main__ import main

CASE = "avepool-pad-divisor"

MAX_POOLING = """
import pathlib, sys
from inspector.cli import main
model = pathlib.Path(sys.argv[2])
pathlib.Path("other.prototxt").write_text(model.read_text().replace("AVE", "MAX"))
sys.exit(main([sys.argv[1], "other.prototxt", "--no-weights", *sys.argv[3:]]))
"""


def test_a_right_command_passes(capsys):
    assert main(["cases", CASE, "unknown-layer-type"]) == 0
    assert "cases: 2 of 2 ok" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "verdict"),
    [(MAX_POOLING, "differs"), ("pass", "does not run"), ("exit(1)", "1 refused"), ("1 / 0", "1 crashed")],
    ids=["wrong values", "no file", "refusal", "traceback"],
)
def test_any_other_fails(script, verdict, monkeypatch, capsys):
    monkeypatch.setattr(judging, "COMMAND", [sys.executable, "-c", script])
    assert main(["cases", CASE]) == 1
    assert verdict in capsys.readouterr().out
