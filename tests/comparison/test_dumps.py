"""A model against tensors from a device. Runs of whole models stand for the device."""

import numpy as np
import pytest

import inspector
from inspector import examples, runtimes
from inspector.base.errors import InputError
from inspector.base.npz import write_npz
from inspector.comparison import Verdict
from tests.comparison.models import WEIGHTS, blamed, kinds, model, node, normal, residual_net

X = normal(1, 3, 12, 12)


def device(graph, inputs=None):
    return runtimes.default(graph).run(graph, inputs or {"x": X}, list(graph.producers))


def faulty():
    return device(residual_net({"b2": WEIGHTS["b2"] + 0.5}))


def channels_last(values):
    return values.transpose(0, 2, 3, 1) if values.ndim == 4 else values


WRITERS = {
    "npy": lambda path, values: np.save(path, values),
    "raw": lambda path, values: values.tofile(path),
    "txt": lambda path, values: np.savetxt(path, values.ravel()),
    "last.npy": lambda path, values: np.save(path, channels_last(values)),
    "last.raw": lambda path, values: channels_last(values).tofile(path),
    "half.bin": lambda path, values: values.astype(np.float16).tofile(path),
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_folder_in_each_form(form, tmp_path):
    for tensors, culprits in ((device(residual_net()), []), (faulty(), [{"conv2"}])):
        for name, values in tensors.items():
            WRITERS[form](tmp_path / f"{name}.{form[-3:]}", values)
        assert blamed(report := inspector.compare(residual_net(), tmp_path, X)) == culprits
    assert kinds(report.culprits[0]) == {"offset"}
    assert report.layer("sum").accumulated.max_rel > 0.01


def test_a_sparse_dump_blames_the_ops_between_its_tensors(tmp_path):
    np.savez(tmp_path / "dump.npz", x=X, junk=X, **{name: faulty()[name] for name in ("relu1", "conv3", "pool")})
    report = inspector.compare(residual_net(), tmp_path / "dump.npz")
    assert blamed(report) == [{"conv2", "conv3"}]
    assert "'junk'" in report.summary() and "lacks the output 'scores'" in report.summary()


def test_a_layer_may_hold_the_result_of_the_ops_that_the_device_fused_into_it():
    tensors = faulty()
    tensors["conv1"] = tensors.pop("relu1")
    del tensors["norm"]
    report = inspector.compare(residual_net(), tensors, X)
    assert blamed(report) == [{"conv2"}]
    assert report.layers[0].a == ("conv1", "norm", "relu1")


def test_a_source_against_the_dump_of_its_conversion(tmp_path):
    graph, inputs = examples.classifier(), examples.classifier_inputs(1)
    for rules, ops in ((None, set()), (examples.wrong_rules(), {"MaxPool"})):
        inspector.dump(inspector.convert(graph, "caffe", rules=rules).result, tmp_path / "dump.npz", inputs)
        report = inspector.compare(graph, tmp_path / "dump.npz")
        assert {graph.node(name).op for culprit in report.culprits for name in culprit.a} == ops
    inspector.dump(inspector.convert(residual_net(), "caffe").result, tmp_path / "other", X, form="raw")
    inspector.compare(residual_net(), tmp_path / "other").assert_ok()


def test_a_file_that_is_cut_short_is_a_finding(tmp_path):
    for name, values in device(residual_net()).items():
        values.ravel()[: -1 if name == "conv2" else None].tofile(tmp_path / f"{name}.raw")
    (culprit,) = inspector.compare(residual_net(), tmp_path, X).culprits
    assert (culprit.a, culprit.layer.verdict) == (("conv2",), Verdict.SHAPE)


@pytest.mark.parametrize("by", ["layer", "blob"])
def test_caffe_dumps_go_by_layer_or_by_blob(by):
    graph, inputs = examples.classifier("caffe"), examples.classifier_inputs(1)
    names = {n: op.name if by == "layer" else graph.tensors[n].file_name for n, op in graph.producers.items()}
    report = inspector.compare(graph, {names[name]: values for name, values in device(graph, inputs).items()}, inputs)
    assert report.ok
    assert len(report.layers) == len(set(names.values()))


@pytest.mark.parametrize("form", ["npz", "npy", "raw", "txt"])
def test_our_own_dumps_read_back_and_names_stay_inside_the_folder(form, tmp_path):
    nodes = [node("Relu", "x", "a/b"), node("Neg", "a/b", "a_b"), node("Exp", "a_b", "../up")]
    graph, path = model(nodes, {"x": X.shape}), tmp_path / ("dump.npz" if form == "npz" else "dump")
    inspector.dump(graph, path, X, form=form.replace("npz", "npy"))
    assert list(tmp_path.iterdir()) == [path]
    report = inspector.compare(graph, path)
    assert report.ok and len(report.layers) == 3
    if form == "raw":
        np.testing.assert_array_equal(np.fromfile(path / "a_b.raw", np.float32), np.maximum(X, 0).ravel())


def test_a_model_of_constants_has_nothing_to_dump(tmp_path):
    with pytest.raises(InputError, match="nothing to dump"):
        inspector.dump(model([node("Relu", "w", "y")], {}, weights={"w": [1.0]}), tmp_path / "dump")


def test_bad_dumps_get_one_clear_error(tmp_path):
    with pytest.raises(InputError, match="nothing in it is named after a layer"):
        inspector.compare(residual_net(), tmp_path, X)
    (tmp_path / "conv1.txt").write_text("1 2 three")
    with pytest.raises(InputError, match="does not hold the input 'x'"):
        inspector.compare(residual_net(), tmp_path)
    with pytest.raises(InputError, match=r"conv1\.txt: holds something other than numbers"):
        inspector.compare(residual_net(), tmp_path, X)


def named_relu():
    relu = node("Relu", "x", "a/b")
    relu.name = "act"
    return model([relu], {"x": X.shape})


@pytest.mark.parametrize("other", ["a_b.bin", "a_b.txt", "a/b.npy", "act.npy", "0:a_b.npy"])
def test_two_files_for_one_tensor_must_agree(other, tmp_path):
    (tmp_path / "a").mkdir()
    np.save(tmp_path / "a_b.npy", right := np.maximum(X, 0))
    write = WRITERS[other[-3:].replace("bin", "raw")]
    write(tmp_path / other, right)
    assert (report := inspector.compare(named_relu(), tmp_path, X)).ok and not report.notes
    write(tmp_path / other, X)
    with pytest.raises(InputError, match="both hold the tensor 'a/b'") as caught:
        inspector.compare(named_relu(), tmp_path, X)
    assert repr(other) in str(caught.value) and "'a_b.npy'" in str(caught.value)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("other", ["act", "a/b"])
def test_two_keys_for_one_tensor_must_agree(other, tmp_path):
    arrays = [(other, X), ("a/b", np.maximum(X, 0))]
    write_npz(tmp_path / "dump.npz", arrays)
    for dump in [tmp_path / "dump.npz"] + [dict(arrays)] * (other == "act"):
        with pytest.raises(InputError, match="both hold the tensor"):
            inspector.compare(named_relu(), dump, X)


@pytest.mark.parametrize("other", ["a_b.hex", "act"])
def test_a_file_of_an_unknown_kind_that_names_a_tensor_is_reported(other, tmp_path):
    inspector.dump(named_relu(), tmp_path, X)
    (tmp_path / other).write_text("00ff")
    (tmp_path / "notes.md").write_text("from the board")
    (note,) = inspector.compare(named_relu(), tmp_path).notes
    assert repr(other) in note and "notes.md" not in note


def test_an_entry_that_stands_in_for_another_is_reported():
    (note,) = inspector.compare(named_relu(), {"act": X, "act_old": np.maximum(X, 0)}, X).notes
    assert note.startswith("'act_old' was compared in place of 'act'")


def test_names_that_windows_reserves(tmp_path):
    graph = model([node("Relu", "x", "aux"), node("Neg", "aux", "Aux"), node("Exp", "Aux", "aux_")], {"x": X.shape})
    inspector.dump(graph, tmp_path / "dump", X)
    assert {file.stem for file in (tmp_path / "dump").iterdir()} == {"x", "aux~", "Aux~~2", "aux_"}
    inspector.dump(graph, tmp_path / "dump.npz", X)
    assert set(np.load(tmp_path / "dump.npz")) == {"x", "aux", "Aux~2", "aux_"}
    for dump in ("dump", "dump.npz"):
        assert (report := inspector.compare(graph, tmp_path / dump)).ok and len(report.layers) == 3
