"""A save that fails, in whatever way, loses nothing."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import inspector
from tests.api.processes import disk_full_at


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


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
    with pytest.raises(inspector.BlockedError, match=r"(?s)2 blockers.*Binarizer.*NonZero"):
        inspector.convert("blocked.onnx", to="caffe").save("out.prototxt", verify=False)
    assert contents(folder) == earlier


@pytest.mark.linux
@pytest.mark.parametrize("name", ["classifier.prototxt", "classifier.txt", "classifier.caffemodel", "link.prototxt"])
def test_the_source_is_never_overwritten(folder, name):
    Path("link.prototxt").symlink_to("classifier.prototxt")
    before = contents(folder)
    with pytest.raises(inspector.InputError, match="would be overwritten"):
        inspector.convert("classifier.prototxt", to="caffe").save(name)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "line",
    [
        "convert classifier.prototxt --to onnx --rules rules.py -o rules.py",
        "run classifier.onnx --inputs samples/x.npz -o samples/x.npz",
        "run classifier.onnx --inputs samples -o samples/x.npz",
        "compare classifier.onnx samples/x.npz --csv samples/x.npz",
    ],
)
def test_no_command_overwrites_what_it_reads(folder, command, line):
    Path("rules.py").write_text("# mine")
    Path("samples").mkdir()
    np.savez("samples/x.npz", **inspector.examples.classifier_inputs())
    before, done = contents(folder), command(line)
    assert (done.returncode, "would be overwritten" in done.stderr) == (2, True)
    assert contents(folder) == before


@pytest.mark.linux
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("convert classifier.onnx --to caffe -o", "out.prototxt"),
        ("convert classifier.prototxt --to onnx -o", "out.onnx"),
        ("run classifier.onnx --all-layers -o", "out.npz"),
        ("run classifier.onnx --dump npy -o", "dump"),
        ("compare classifier.onnx classifier.prototxt --html", "out.html"),
        ("draw classifier.onnx -o", "out.pdf"),
    ],
)
def test_a_full_disk(folder, command, line, name):
    assert command(f"{line} {name}").returncode == 0
    for path in folder.glob("out.*"):
        path.write_text("earlier")
    before, done = contents(folder), command(f"{line} {name}", preexec_fn=disk_full_at(1000))
    assert done.returncode == 2
    assert re.search(f"{name}.*: cannot be written", done.stderr)
    assert contents(folder) == before


# Python ignores SIGXFSZ. Restored, it kills the process in the middle of the write that passes the limit.
DIE_WHILE_WRITING = """
import resource, signal, sys
import inspector

conversion = inspector.convert("classifier.onnx", to="caffe")
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
conversion.save("out.prototxt")
"""


@pytest.mark.parametrize("size", [100, 20_000])
@pytest.mark.linux
def test_a_kill_in_the_middle_of_a_write(folder, earlier, size):
    assert subprocess.run([sys.executable, "-c", DIE_WHILE_WRITING, str(size)]).returncode == -signal.SIGXFSZ
    assert size in {path.stat().st_size for path in folder.glob(".writing-*/**/out.*")}
    assert {name: held for name, held in contents(folder).items() if not name.startswith(".writing-")} == earlier


@pytest.mark.linux
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command(folder, earlier, command, tmp_path_factory, sent):
    rules = tmp_path_factory.mktemp("rules") / "stop.py"
    rules.write_text(
        "import os, inspector.comparison\n"
        f"inspector.comparison.compare_conversion = lambda *_, **__: os.kill(os.getpid(), {int(sent)})"
    )
    done = command(f"convert classifier.onnx --to caffe -o out.prototxt --rules {rules}")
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

with staged("out.prototxt", check=lambda files: None) as path:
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
    inspector.save("classifier.prototxt", "out.prototxt")
    assert contents(folder).keys() == earlier.keys()
    assert inspector.diff("classifier.prototxt", "out.prototxt").ok


def test_a_name_of_the_other_format_is_refused(folder):
    with pytest.raises(inspector.InputError, match=r"End the name with \.prototxt"):
        inspector.convert("classifier.onnx", to="caffe").save("out.onnx")


def test_a_net_without_weights_is_never_left_beside_old_ones(folder, earlier):
    with pytest.raises(inspector.InputError, match=r"out\.caffemodel would pass for them"):
        inspector.save(inspector.load("classifier.prototxt", weights=False), "out.prototxt")
    assert contents(folder) == earlier


def test_a_conversion_that_needs_no_weights_replaces_the_old_ones(folder, earlier):
    inspector.convert(inspector.load("classifier.onnx").cut(["add"], ["relu3"]), to="caffe").save("out.prototxt")
    assert Path("out.caffemodel").read_bytes() != b"earlier weights"
    assert [node.op for node in inspector.load("out.prototxt").nodes] == ["Power", "Eltwise"]


def test_a_save_is_verified_with_the_given_settings(folder, command):
    conversion = inspector.convert("classifier.onnx", to="caffe", rules=inspector.examples.wrong_rules())
    with pytest.raises(inspector.VerificationError) as caught:
        conversion.save("out.prototxt", runtimes=("reference", "numpy"), seed=5)
    assert inspector.compare(conversion, runtimes=("reference", "numpy"), seed=5).summary() in str(caught.value)
    done = command("convert classifier.onnx --to caffe -o out.prototxt --tolerance 0 --runtimes reference numpy")
    assert (done.returncode, "reference" in done.stderr, Path("out.prototxt").exists()) == (1, True, False)
