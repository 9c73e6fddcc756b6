"""A file that the user did not name is replaced only together with the one that it belongs to, or by force."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import inspector
from inspector import examples
from inspector.base.files import file_name
from tests.api.test_saving import contents
from tests.comparison.models import model, node, normal

X = normal(1, 8)


def one_op(op):
    return model([node(op, "x", "y")], {"x": X.shape})


def refuses(folder, write, match="--force"):
    before = contents(folder)
    with pytest.raises(inspector.InputError, match=match):
        write()
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("present", "named"),
    [
        (["net.caffemodel"], "net.prototxt"),
        (["net.prototxt"], "net.caffemodel"),
        (["net.prototxt", "net.caffemodel"], "net.txt"),
        (["net.prototxt", "net.caffemodel", "net.txt"], "net.txt"),
    ],
)
def test_the_files_of_another_net_are_kept(folder, present, named):
    for name in present:
        shutil.copyfile("classifier" + Path(name).suffix.replace(".txt", ".prototxt"), name)
    conversion = inspector.convert(one_op("Sigmoid"), "caffe")
    refuses(folder, lambda: conversion.save(named))
    refuses(folder, lambda: inspector.save(conversion.result, named))
    conversion.save(named, verify=False, force=True)
    assert [op.op for op in inspector.load(named).nodes] == ["Sigmoid"]


@pytest.mark.parametrize("named", ["net.prototxt", "net.caffemodel", "net.txt"])
def test_a_net_is_replaced_together_with_its_weights(folder, named):
    inspector.save("classifier.prototxt", named)
    inspector.save(examples.detector(), named)
    assert inspector.diff(examples.detector(), named).ok


def test_external_data_is_replaced_only_with_the_model_that_reads_it(folder):
    for name in ("m.onnx", "other.onnx"):
        onnx.save(onnx.load("classifier.onnx"), name, save_as_external_data=True, location=f"{name}.data")
    inspector.save("other.onnx", "m.onnx")
    Path("m.onnx").rename("m_v1.onnx")
    refuses(folder, lambda: inspector.save("other.onnx", "m.onnx"), r"m\.onnx\.data: is already there")
    shutil.copyfile("classifier.onnx", "m.onnx")
    refuses(folder, lambda: inspector.save("other.onnx", "m.onnx"), r"m\.onnx\.data: is already there")


@pytest.mark.parametrize(
    ("line", "mine"),
    [
        ("convert classifier.onnx --to caffe --no-verify -o net.prototxt", "net.caffemodel"),
        ("run classifier.onnx --dump npy -o .", "image.npy"),
        ("compare relu.onnx neg.onnx --export-culprit .", "README.txt"),
    ],
)
def test_a_command_needs_force(folder, command, line, mine):
    inspector.save(one_op("Relu"), "relu.onnx")
    inspector.save(one_op("Neg"), "neg.onnx")
    Path(mine).write_text("mine")
    before, done = contents(folder), command(line)
    assert (done.returncode, f"{mine}: is already there" in done.stderr) == (2, True)
    assert contents(folder) == before
    assert command(f"{line} --force").returncode < 2
    assert Path(mine).read_bytes() != b"mine"


def test_not_even_force_replaces_what_is_read(folder, command):
    Path("case").mkdir()
    np.save("case/x.npy", X.astype(float))
    np.savez("case/a_inputs.npz", x=X)
    inspector.save(graph := one_op("Relu"), "relu.onnx")
    report = inspector.compare(graph, one_op("Neg"), "case/a_inputs.npz")
    for write in (
        lambda: inspector.dump(graph, "case", {"x": "case/x.npy"}, force=True),
        lambda: inspector.dump(graph, "case/a_inputs.npz", "case/a_inputs.npz"),
        lambda: inspector.convert(graph, "caffe").save("case/x.npy", inputs="case/x.npy", force=True),
        lambda: report.export_culprit("case", force=True),
        lambda: report.save("case/a_inputs.npz", "json"),
        lambda: inspector.draw(report, "case/a_inputs.npz"),
    ):
        refuses(folder, write, "would be overwritten")
    assert "would be overwritten" in command("run relu.onnx --inputs case/x.npy --dump npy -o case --force").stderr


def test_a_dump_replaces_only_an_earlier_dump(folder):
    graph = one_op("Relu")
    for values in (-X, X):
        inspector.dump(graph, "dump", values)
    np.testing.assert_array_equal(np.load("dump/y.npy"), np.maximum(X, 0))
    Path("dump/notes.md").write_text("from the board")
    inspector.dump(graph, "dump", X)  # The same bytes, so nothing is lost.
    refuses(folder, lambda: inspector.dump(graph, "dump", -X))


@pytest.mark.parametrize("edited", ["README.txt", "a.onnx"])
def test_an_export_replaces_an_earlier_one_unless_it_was_edited(folder, edited):
    inspector.compare(one_op("Relu"), one_op("Neg")).export_culprit("bug")
    report = inspector.compare(one_op("Relu"), {"y": X}, X)
    assert report.export_culprit("bug") == sorted(Path("bug").iterdir())
    Path("bug", edited).write_bytes(b"Mine. " + Path("bug", edited).read_bytes())
    refuses(folder, lambda: report.export_culprit("bug"))


def test_two_saves_to_one_name_take_turns(folder, monkeypatch):
    nets = {name: inspector.load(source) for name, source in (("a", "classifier.prototxt"), ("b", "detector.prototxt"))}
    for name, net in nets.items():
        inspector.save(net, f"{name}.prototxt")
    before, halfway, move = contents(folder), threading.Event(), Path.replace

    def slow(origin, destination):
        moved = move(origin, destination)
        if destination.name == "out.caffemodel" and not halfway.is_set():
            halfway.set()
            time.sleep(0.5)
        return moved

    monkeypatch.setattr(Path, "replace", slow)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(inspector.save, nets["a"], "out.prototxt")
        assert halfway.wait(60)
        inspector.save(nets["b"], "out.prototxt")
        first.result()
    assert contents(folder) == before | {f"out.{end}": before[f"b.{end}"] for end in ("prototxt", "caffemodel")}


@pytest.mark.parametrize("name", ["aux", "CON", "nul.1", "com1", "Lpt9.x"])
@pytest.mark.parametrize("plain", [False, True])
def test_no_file_is_named_like_a_device_of_windows(name, plain):
    assert file_name(name, plain=plain).partition(".")[0] == name.partition(".")[0] + "~"
    assert file_name(f"{name[:3]}iliary", plain=plain) == f"{name[:3]}iliary"
