import os

import numpy as np
import pytest

from inspector.base.errors import InputError
from inspector.base.files import staged
from inspector.base.npz import write_npz


@pytest.mark.linux
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe or a device"), staged(tmp_path / "pipe") as scratch:
        scratch.write_text("new")
    assert (tmp_path / "pipe").is_fifo()


def test_a_name_that_is_too_long(tmp_path):
    with pytest.raises(InputError, match="cannot be written"), staged(tmp_path / ("x" * 300)) as scratch:
        scratch.write_text("new")


@pytest.mark.parametrize(("name", "written"), [("~/a.txt", "home/a.txt"), ("~copy.txt", "~copy.txt")])
def test_a_tilde(tmp_path, monkeypatch, name, written):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with staged(name) as scratch:
        scratch.write_text("new")
    assert (tmp_path / written).read_text() == "new"


def test_a_sequence_is_written_member_by_member(tmp_path):
    write_npz(tmp_path / "y.npz", [("y", [np.ones(3), np.ones(1)])])
    with np.load(tmp_path / "y.npz") as archive:
        assert {name: values.shape for name, values in archive.items()} == {"y[0]": (3,), "y[1]": (1,)}


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
@pytest.mark.parametrize(("names", "held"), [("a", "a"), ("ab", "a"), ("ab", "b")])
def test_a_file_that_is_open_elsewhere_is_named_and_kept(tmp_path, names, held):
    for name in names:
        (tmp_path / name).write_text("old")
    refused = pytest.raises(InputError, match=f"{held}: cannot be written: it is open in another program")
    with (tmp_path / held).open(), refused, staged(tmp_path / "a", check=lambda _: None) as scratch:
        for name in names:
            scratch.with_name(name).write_text("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == dict.fromkeys(names, "old")
