"""Files as people have them: each gives the clean file's result, or a message that says what it is."""

import io
import os
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import inspector
from inspector import InputError
from tests.api.processes import bound_by_permissions

INPUTS = inspector.examples.classifier_inputs()


def assert_is_the_classifier(graph):
    session = onnxruntime.InferenceSession(inspector.examples.classifier().files[0])
    np.testing.assert_allclose(inspector.run(graph, INPUTS)["probabilities"], session.run(None, INPUTS)[0], atol=1e-5)


def alone(folder, **names):
    """A new folder with the classifier's files under other names."""
    (folder / "my modèls").mkdir()
    for suffix, name in names.items():
        shutil.copyfile(f"classifier.{suffix}", folder / "my modèls" / name)
    return folder / "my modèls"


@pytest.mark.parametrize("name", ["net.pt", "net.txt", "net.PROTOTXT", "net.prototxt.txt", "net", "ré seau.prototxt"])
def test_a_prototxt_under_any_name(folder, name):
    assert_is_the_classifier(inspector.load(alone(folder, prototxt=name, caffemodel="net.CaffeModel") / name))


@pytest.mark.parametrize("name", ["net.ONNX", "net.pb", "net"])
def test_an_onnx_file_under_any_name(folder, name):
    assert_is_the_classifier(inspector.load(alone(folder, onnx=name) / name))


def test_the_only_caffemodel_is_used_and_named(folder):
    place = alone(folder, prototxt="deploy.prototxt", caffemodel="iter_100.caffemodel")
    (place / "._iter_100.caffemodel").write_bytes(b"\0\5\x16\7")
    graph = inspector.load(place / "deploy.prototxt")
    assert "iter_100.caffemodel" in graph.notes[0]
    assert_is_the_classifier(graph)


def test_several_caffemodels_get_a_question(folder):
    Path("classifier.prototxt").rename("deploy.prototxt")
    with pytest.raises(InputError, match=r"classifier.caffemodel, detector.caffemodel\?.*--weights"):
        inspector.load("deploy.prototxt")
    graph = inspector.load("deploy.prototxt", weights=False)
    assert inspector.convert(graph, to="onnx").ok
    with pytest.raises(InputError, match="weights"):
        inspector.run(graph, INPUTS)


@pytest.mark.parametrize("order", [1, -1])
def test_the_two_files_in_either_order(folder, order):
    place = alone(folder, prototxt="a.txt", caffemodel="b.bin")
    assert_is_the_classifier(inspector.load(*[place / "a.txt", place / "b.bin"][::order]))


def test_two_files_that_do_not_belong_together(folder):
    with pytest.raises(InputError, match="Only a prototxt and a caffemodel go together"):
        inspector.load("classifier.onnx", "classifier.caffemodel")


def archive(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as zipped:
        zipped.writestr(name, "x")
    return stream.getvalue()


class Trap:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize("name", ["model.onnx", "model.prototxt", "model.caffemodel"])
@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer.*git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html><title>404</title>", "HTML page.*Download"),
        (archive("model/data.pkl"), "PyTorch.*torch.onnx.export"),
        (archive("model.onnx"), "archive.*Unpack"),
        (pickle.dumps(Trap()), "pickle"),
        (b"\x1c\0\0\0TFL3\0\0", "TFLite.*tf2onnx"),
        (b"\x0a\x12\x0a\x01x\x12\x0bPlaceholder\x22\x00", "TensorFlow graph.*tf2onnx"),
        (b"\x08\x01\x12\x84\x01\x0a\x02\x00\x00", "TensorFlow SavedModel.*tf2onnx"),
        (b"\x0a\x84\x01\x08\x00\x10\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "Paddle.*paddle2onnx"),
    ],
    ids=lambda value: value.split(".")[0] if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(folder, name, content, said):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{said}"):
        inspector.load(name)
    assert not Path("ran").exists()


def test_a_pointer_in_place_of_the_weights(folder):
    Path("classifier.caffemodel").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match=r"classifier.caffemodel: is a Git LFS pointer"):
        inspector.load("classifier.prototxt")


@pytest.mark.parametrize("name", ["classifier.onnx", "classifier.prototxt", "classifier.caffemodel"])
def test_a_cut_off_file(folder, name):
    Path(name).write_bytes(Path(name).read_bytes()[:-9])
    with pytest.raises(InputError, match=name):
        inspector.load(name)


def test_a_missing_file_and_a_folder(folder):
    with pytest.raises(InputError, match=r"absent.onnx: there is no such file"):
        inspector.load("absent.onnx")
    with pytest.raises(InputError, match="is a folder"):
        inspector.load(folder)


@pytest.mark.parametrize("name", ["classifier.onnx", "classifier.caffemodel"])
def test_a_file_overwritten_while_open(folder, name):
    graph = inspector.load(name)
    Path(name).write_bytes(b"short")
    with pytest.raises(InputError, match="has changed since it was opened"):
        inspector.run(graph, INPUTS)


@pytest.fixture
def locked(folder):
    """A read-only folder with the classifier in both formats."""
    place = alone(folder, prototxt="deploy.prototxt", caffemodel="net.caffemodel", onnx="net.onnx")
    for path in (*place.iterdir(), place):
        path.chmod(0o555)
    yield place
    place.chmod(0o755)


@pytest.mark.linux
def test_working_in_a_read_only_folder(folder, locked, command):
    def status(line):
        return command(line, cwd=locked, preexec_fn=bound_by_permissions).returncode

    assert status("convert deploy.prototxt --to onnx -o ../out.onnx") == 0
    assert status("convert net.onnx --to caffe -o ../out.prototxt") == 0
    assert status("compare net.onnx deploy.prototxt --html ../report.html") == 0
    assert status("draw net.onnx -o ../graph.png") == 0
    assert_is_the_classifier(folder / "out.onnx")
    assert_is_the_classifier(folder / "out.prototxt")


@pytest.mark.linux
@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("convert net.onnx --to caffe -o deploy.prototxt", "deploy.prototxt"),
        ("run net.onnx --dump npy -o dump", "dump"),
        ("lab", "notebooks"),
    ],
)
def test_writing_in_a_read_only_folder(locked, command, line, named):
    done = command(line, cwd=locked, preexec_fn=bound_by_permissions)
    assert done.returncode == 2
    assert re.search(f"{named}: cannot be .*Permission denied", done.stderr)


@pytest.mark.linux
@pytest.mark.parametrize(
    "line",
    [
        "status closed/x.onnx --to caffe",
        "status classifier.onnx --to caffe --rules closed/x.py",
        "run classifier.onnx -o closed/x.npz",
        "run classifier.onnx -o y.npz --inputs closed/x.npz",
        "run classifier.onnx -o y.npz --inputs closed",
        "compare classifier.onnx closed/x.npz --html classifier.prototxt",
        "compare classifier.onnx closed",
    ],
)
def test_a_folder_that_may_not_be_entered(command, line):
    Path("closed").mkdir(mode=0)
    done = command(line, preexec_fn=bound_by_permissions)
    Path("closed").rmdir()
    assert done.returncode == 2
    assert re.search("closed.*Permission denied", done.stderr)


def test_the_home_folder_wherever_a_path_is_taken(folder, monkeypatch):
    home = alone(folder, onnx="net.onnx")
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(home))
    inspector.examples.write("~/examples")
    inspector.save("~/net.onnx", "~/copy.onnx")
    inspector.draw("~/net.onnx", "~/graph.html")
    inspector.dump("~/net.onnx", "~/dump", INPUTS)
    assert inspector.compare("~/net.onnx", "~/dump", inputs="~/dump/image.npy").ok
    report = inspector.compare(inspector.convert("~/net.onnx", to="caffe", rules=inspector.examples.wrong_rules()))
    report.save("~/report.json")
    report.export_culprit("~/bug")
    written = {path.name for path in home.glob("[!.]*")}  # Libraries may put their caches there too.
    assert written == {"net.onnx", "examples", "copy.onnx", "graph.html", "dump", "report.json", "bug"}
    assert not Path("~").exists()
