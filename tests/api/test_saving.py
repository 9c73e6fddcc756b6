"""A save that fails, in whatever way, loses nothing."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import inspector
from inspector.base.files import staged


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def earlier(folder):
    """What the folder holds, an earlier output included."""
    Path("out.prototxt").write_text("earlier net")
    Path("out.caffemodel").write_text("earlier weights")
    return contents(folder)


def test_a_wrong_conversion_is_not_written(folder, earlier):
    conversion = inspector.convert("classifier.onnx", to="caffe", rules=inspector.examples.wrong_rules())
    with pytest.raises(inspector.VerificationError, match="pool"):
        conversion.save("out.prototxt")
    assert contents(folder) == earlier


def test_a_blocked_conversion_is_not_written(folder, earlier):
    with pytest.raises(inspector.BlockedError, match=r"(?s)2 blockers.*QuickGelu.*NonZero"):
        inspector.convert("blocked.onnx", to="caffe").save("out.prototxt", verify=False)
    assert contents(folder) == earlier


@pytest.mark.parametrize("name", ["classifier.prototxt", "classifier.txt", "classifier.caffemodel", "link.prototxt"])
def test_the_source_is_never_overwritten(folder, name):
    Path("link.prototxt").symlink_to("classifier.prototxt")
    before = contents(folder)
    with pytest.raises(inspector.InputError, match="would be overwritten"):
        inspector.convert("classifier.prototxt", to="caffe").save(name)
    assert contents(folder) == before


def test_a_full_disk(folder, earlier, command):
    def allow_8_kb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    done = command("convert", "classifier.onnx", "--to", "caffe", "-o", "out.prototxt", preexec_fn=allow_8_kb)
    assert done.returncode == 2
    assert "out.prototxt: cannot be written" in done.stderr
    assert contents(folder) == earlier


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command(folder, earlier, command, tmp_path_factory, sent):
    rules = tmp_path_factory.mktemp("rules") / "stop.py"
    rules.write_text(
        "import os, inspector.comparison\n"
        f"inspector.comparison.compare_conversion = lambda *_: os.kill(os.getpid(), {int(sent)})"
    )
    done = command("convert", "classifier.onnx", "--to", "caffe", "-o", "out.prototxt", "--rules", rules)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (130, "Interrupted.")
    assert contents(folder) == earlier


STOP_AT_MOVE = """
import os, sys
from pathlib import Path
from inspector.base.files import staged

moves, replace = [], Path.replace
def stopping(*paths):
    moves.append(paths)
    if len(moves) == int(sys.argv[1]):
        os._exit(9) if sys.argv[2] == "kill" else sys.exit(9)
    return replace(*paths)
Path.replace = stopping

with staged("out.prototxt") as path:
    path.write_text("new net")
    path.with_suffix(".caffemodel").write_text("new weights")
"""


@pytest.mark.parametrize("move", [1, 2, 3, 4])
def test_an_error_between_the_moves_is_undone(folder, earlier, move):
    assert subprocess.run([sys.executable, "-c", STOP_AT_MOVE, str(move), "raise"]).returncode == 9
    assert contents(folder) == earlier


@pytest.mark.parametrize("move", [1, 2, 3, 4])
def test_a_kill_between_the_moves_never_leaves_a_mixed_pair(folder, earlier, move):
    assert subprocess.run([sys.executable, "-c", STOP_AT_MOVE, str(move), "kill"]).returncode == 9
    assert not Path("out.prototxt").exists() or earlier.items() <= contents(folder).items()
    assert {"earlier net", "earlier weights"} <= {path.read_text() for path in folder.rglob("out.*")}


def test_a_successful_save_replaces_both_files(folder, earlier):
    with staged("out.prototxt") as path:
        path.write_text("new net")
        path.with_suffix(".caffemodel").write_text("new weights")
    assert contents(folder) == earlier | {"out.prototxt": b"new net", "out.caffemodel": b"new weights"}


def test_a_name_of_the_other_format_is_refused(folder):
    with pytest.raises(inspector.InputError, match=r"End the name with \.prototxt"):
        inspector.convert("classifier.onnx", to="caffe").save("out.onnx")
