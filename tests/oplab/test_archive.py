"""A grid as a zip of ONNX backend tests."""

import zipfile

import numpy as np
import onnx
import pytest

from inspector import InputError, VerificationError, oplab, schemas
from inspector.oplab import Grid, Known
from tests.oplab.star import BUILT_IN, declared, star_rules, verdicts
from tests.to_onnx.nets import session

GEMM = Grid("Gemm", {"A": (2, 3), "B": [(3, 4), (5, 5)], "constant": ["B", None], "quantized": [None, True]})


def stored(folder, name):
    return onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / name))


def rewritten(path, change):
    """The zip with `change(name, bytes)` applied to each member; None leaves it out."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_name("changed.zip"), "w") as new:
        for name in old.namelist():
            if (contents := change(name, old.read(name))) is not None:
                new.writestr(name, contents)
    return path.with_name("changed.zip")


@pytest.mark.parametrize("grid", [GEMM, Grid("InnerProduct", {"x": [(2, 3), (1, 2, 2)], "num_output": 4})])
def test_each_valid_case_is_a_backend_test_with_its_caffe_files(grid, tmp_path):
    zipfile.ZipFile(grid.export(tmp_path / "it.zip")).extractall(tmp_path)
    folders = sorted(tmp_path.glob("test_*"))
    assert len(folders) == sum(not case.invalid for case in grid)
    for folder in folders:
        assert (folder / "model.prototxt").is_file() and (folder / "model.caffemodel").is_file()
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        ports = onnx.load(folder / "model.onnx").graph.input
        feeds = {port.name: stored(folder, f"input_{index}.pb") for index, port in enumerate(ports)}
        (got,) = session(folder / "model.onnx")(feeds).values()
        np.testing.assert_allclose(got, stored(folder, "output_0.pb"), atol=1e-5)
    again = oplab.load(tmp_path / "it.zip")
    assert [case.id for case in again] == [case.id for case in grid if not case.invalid]
    assert [check.verdict for check in again.run(runtimes=BUILT_IN)] == ["pass"] * 3 * len(folders)


def test_the_same_grid_gives_the_same_bytes(tmp_path):
    assert GEMM.export(tmp_path / "a.zip").read_bytes() == GEMM.export(tmp_path / "b.zip").read_bytes()


def test_a_refused_case_has_the_reason_in_place_of_caffe_files(tmp_path):
    archive = zipfile.ZipFile(Grid("NonZero", {"X": (3,)}).export(tmp_path / "it.zip"))
    assert not any("prototxt" in name for name in archive.namelist())
    assert b"depends on the data" in archive.read(archive.namelist()[0])


def test_the_saved_files_of_a_custom_op_run_without_its_declaration(tmp_path):
    grid = Grid(declared(), {"x": (9,), "scale": [1.0, 0.5]}, known=Known("Scaled too soon", scale=0.5))
    path = grid.export(tmp_path / "it.zip", rules=star_rules(right=False))
    schemas.forget("StarRelu", "tests.lab")
    results = oplab.load(path).run(runtimes="numpy")
    assert verdicts(results, "saved files on numpy") == ["pass", "known failure"]
    assert verdicts(results, "to caffe on numpy") == ["refuse", "refuse"]


def test_plain_backend_tests_run_and_are_held_to_their_outputs(tmp_path):
    def change(name, contents):
        if name.endswith("output_0.pb") and "0001" in name:
            return onnx.numpy_helper.from_array(np.ones(3, np.float32)).SerializeToString()
        return contents if name.endswith((".pb", ".onnx")) else None

    path = rewritten(Grid("Relu", {"X": [(2,), (3,)]}).export(tmp_path / "it.zip"), change)
    assert verdicts(oplab.load(path).run([], "onnxruntime"), "onnxruntime") == ["pass", "fail"]


@pytest.mark.parametrize(
    ("member", "contents", "message"),
    [
        ("data.json", b"[1]", "data.json does not describe a case"),
        ("model.onnx", b"", "model.onnx"),
        ("input_0.pb", b"\xff\xff", "input_0.pb"),
        ("input_0.pb", None, "no values for the input 'X'"),
        (".pb", None, "holds no case"),
    ],
)
def test_a_damaged_zip_names_the_place(member, contents, message, tmp_path):
    path = Grid("Relu", {"X": (2,)}).export(tmp_path / "it.zip")
    path = rewritten(path, lambda name, old: contents if name.endswith(member) else old)
    with pytest.raises(InputError, match=f"changed.zip: .*{message}"):
        oplab.load(path).run(runtimes="numpy")


def test_what_is_no_zip_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        oplab.load(tmp_path / "it.zip")
    (tmp_path / "it.zip").write_text("<html>")
    with pytest.raises(InputError, match="is not a zip"):
        oplab.load(tmp_path / "it.zip")


def test_a_failed_export_leaves_the_earlier_file(tmp_path):
    (tmp_path / "it.zip").write_text("earlier")
    with pytest.raises(InputError, match="is valid"):
        Grid("Add", {"A": (2,), "B": (3,)}).export(tmp_path / "it.zip")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_case_with_a_sequence_is_counted_and_does_not_stop_the_others(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (seq(float[2]) s) => (int64 n) { n = SequenceLength (s) }'
    with zipfile.ZipFile(Grid("Relu", {"X": (2,)}).export(tmp_path / "it.zip"), "a") as archive:
        archive.writestr("test_length/model.onnx", onnx.parser.parse_model(text).SerializeToString())
        archive.writestr("test_length/test_data_set_0/input_0.pb", b"")
    results = oplab.load(tmp_path / "it.zip").run(runtimes=BUILT_IN)
    assert results.ok and [case.id for case in results.invalid] == ["test_length"]


def test_a_wrong_conversion_is_not_exported(tmp_path):
    grid = Grid(declared(), {"x": (9,), "scale": [1.0, 0.5]})
    with pytest.raises(VerificationError, match=r"scale=0\.5, saved files on \w+: fail"):
        grid.export(tmp_path / "it.zip", rules=star_rules(right=False))
    assert not (tmp_path / "it.zip").exists()
