"""Comparing a PyTorch module with its export. torch is imported only once a test runs."""

import importlib
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import inspector
from inspector.base.errors import InputError

needs_torch = pytest.mark.torch


@pytest.fixture
def m():
    return importlib.import_module("tests.pytorch.modules")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def found(report):
    return [
        (culprit.a, culprit.clues[sum(c.kind == "source" for c in culprit.clues)].kind) for culprit in report.culprits
    ]


def test_torch_is_imported_only_for_a_module(tmp_path):
    script = "import inspector, sys; g = inspector.examples.classifier(); inspector.compare(g, g); "
    subprocess.run([sys.executable, "-c", script + "assert 'torch' not in sys.modules"], check=True, cwd=tmp_path)


@needs_torch
@pytest.mark.parametrize("name", ["writes in parts", "shuffle", "attention", "shape only"])
def test_a_right_export_is_ok_at_two_sizes(m, path, name):
    module = m.net(m.RIGHT[name])
    report = inspector.compare(module, m.export(module, (m.picture(),), path, free=[0, 2, 3]), m.picture())
    report.assert_ok()
    assert report.notes == ("The outputs also agree on the inputs resized to 3×3×17×17.",)


@needs_torch
@pytest.mark.parametrize("name", ["branch", "item", "numpy", "view", "random", "divisor"])
def test_a_fault_is_named_and_explained(m, path, name):
    function, cause = m.WRONG[name]
    module = m.net(function)
    report = inspector.compare(module, m.export(module, (m.picture(),), path), (m.picture() * 200,))
    assert found(report) == [(("2.middle",), cause)]
    assert "modules.py:" in report.culprits[0].explanation


@needs_torch
def test_a_branch_that_the_given_inputs_do_not_take(m, path):
    module = m.Function(lambda x: x / 2 if x.max() > 20 else x + 1)
    m.export(module, (x := m.torch.rand(2, 8),), path)
    report = inspector.compare(module, path, (x,))
    assert "32 times as large" in report.samples[0] and "The branch at" in report.culprits[0].explanation


@needs_torch
def test_a_branch_that_only_the_file_takes(m, path):
    module = m.net(m.WRONG["branch"][0])
    report = inspector.compare(module, m.export(module, (m.picture() * 200,), path), (m.picture(),))
    assert found(report) == [(("2.middle",), "branch")]


@needs_torch
@pytest.mark.parametrize("name", ["factor", "batch", "loop"])
def test_a_baked_size_is_found_from_the_very_example(m, path, name):
    module, x = m.net(m.BAKED[name]), m.picture()
    report = inspector.compare(module, m.export(module, (x,), path, free=[0, 2, 3]), (x,))
    assert found(report) == [(("2.middle",), "baked size")]
    assert report.samples == ("the inputs resized to 3×3×17×17",)


@needs_torch
def test_statistics_that_changed_after_folding(m, path):
    module = m.net()
    m.export(module, (m.picture(),), path)
    module[1].norm.running_mean += 0.1
    assert found(inspector.compare(module, path, m.picture())) == [(("1.conv", "1.norm"), "weights")]


@needs_torch
def test_a_folded_norm_that_changes_next_to_nothing_is_no_fault(m, path):
    module = m.nn.Sequential(m.nn.Conv2d(3, 8, 3), m.nn.BatchNorm2d(8, eps=3e-5), m.nn.ReLU()).eval()
    inspector.compare(module, m.export(module, (m.picture(),), path), m.picture()).assert_ok()


@needs_torch
def test_faults_in_branches_that_join_are_told_apart(m, path):
    module, args = m.Mixer().eval(), (m.torch.randn(2, 5, 16), m.torch.randn(2, 7, 16))
    m.export(module, args, path)
    for layer in (module.key, module.value):
        layer.weight.data *= 1.5
    assert found(inspector.compare(module, path, args)) == [(("key",), "weights"), (("value",), "weights")]


@needs_torch
def test_a_fault_in_a_recurrent_layer(m, path):
    module, x = m.Recurrent().eval(), m.torch.randn(1, 9, 6)
    assert inspector.compare(module, m.export(module, (x,), path, free=[1]), x).ok
    module.lstm.weight_hh_l1.data *= 2
    assert {culprit.a for culprit in inspector.compare(module, path, x).culprits} == {("lstm",)}


@needs_torch
def test_keywords_and_outputs_go_by_name(m, path):
    module, inputs = m.Mixer().eval(), {"context": m.torch.randn(2, 5, 16), "text": m.torch.randn(2, 5, 16)}
    args = inputs["text"], inputs["context"]
    assert inspector.compare(module, m.export(module, args, path, output_names=["mixed", "mean"]), inputs).ok
    report = inspector.compare(module, m.export(module, args, path, names=["context", "text"]), inputs)
    assert found(report) == [(("",), "wiring")]
    assert "swapped" in report.culprits[0].explanation


@needs_torch
def test_nothing_of_the_users_is_changed(m, path):
    module = m.nn.Sequential(m.nn.ReLU(inplace=True), m.net(m.nn.Sequential(m.Counter(), m.nn.Dropout()))).eval()
    m.export(module, (m.picture(),), path)
    module.train()(m.picture())
    x = m.picture()

    def state():
        values = (*module.state_dict().values(), x, m.torch.get_rng_state())
        return [value.numpy().tobytes() for value in values], [part.training for part in module.modules()]

    before, report = state(), inspector.compare(module, path, x)
    assert found(report)[0] == (("1.1.conv", "1.1.norm"), "training mode")
    assert report.culprits[-1].a == ("1.2.middle.0", "1.2.middle.1")
    assert {clue.kind for clue in report.culprits[-1].clues} == {"source", "training mode", "state"}
    assert state() == before
    assert not m.nn.modules.module._global_forward_hooks


@needs_torch
def test_a_scripted_part_is_one_op(m, path):
    module = m.net(m.nn.Conv2d(8, 8, 1))
    m.export(module, (m.picture(),), path)
    module[2].middle = m.torch.jit.trace(module[2].middle, m.torch.randn(1, 8, 4, 4))
    assert inspector.compare(module, path, m.picture()).ok
    module[2].middle.weight.data *= 2
    assert [culprit.a for culprit in inspector.compare(module, path, m.picture()).culprits] == [("2.middle",)]


@needs_torch
def test_a_caffe_net_on_seeded_inputs(m, path):
    module, net = m.net(), path.with_suffix(".prototxt")
    inspector.convert(inspector.load(m.export(module, (m.picture(),), path)), to="caffe").save(net)
    inspector.compare(module, net).assert_ok()
    module[2].last.bias.data += 1
    assert [culprit.a for culprit in inspector.compare(module, net).culprits] == [("2.last",)]


@needs_torch
def test_the_whole_file_gives_the_verdict(m, path):
    class WrongWhenWhole(type(inspector.runtimes.get("onnxruntime"))):
        def open_whole(self, graph):
            run = super().open_whole(graph)
            return lambda inputs: {name: values * 1.1 for name, values in run(inputs).items()}

    module = m.net()
    m.export(module, (m.picture(),), path)
    assert not inspector.compare(module, path, m.picture(), runtimes=(None, WrongWhenWhole())).ok


@needs_torch
def test_reports_work_as_for_any_pair(m, path, tmp_path):
    from widgets import show

    module, x = m.net(m.WRONG["divisor"][0]), m.picture()
    report = inspector.compare(module, m.export(module, (x,), path), x)
    (culprit,) = report.culprits
    assert [node.op_type for node in onnx.load(path).graph.node if node.name in culprit.b] == ["AveragePool"]
    assert json.loads(report.to_json())["culprits"][0]["a"] == ["2.middle"]
    want, got = report.tensors(culprit, isolated=True)
    np.testing.assert_allclose(got, want * 5 / 9, rtol=1e-5, atol=1e-6)
    assert "2.middle" in report.to_html()
    inspector.draw(report, tmp_path / "report.svg")
    report.export_culprit(tmp_path / "case")
    assert "graph-inspector compare b.onnx b_expected.npz" in (tmp_path / "case" / "README.txt").read_text()
    assert show(report).report is report


@needs_torch
def test_bad_input_is_refused_with_the_cause(m, path):
    module = m.net()
    m.export(module, (m.picture(),), path, free=[1])
    with pytest.raises(InputError, match=r"Sequential fails on the inputs: RuntimeError: .*channels"):
        inspector.compare(module, path, m.torch.randn(2, 4, 12, 12))
    with pytest.raises(InputError, match="different inputs"):
        inspector.compare(module, path, m.picture(size=20))
    with pytest.raises(InputError, match="is side A"):
        inspector.compare(path, module)
    assert "no other size could be tried" in inspector.compare(module, path, m.picture()).notes[0]


@needs_torch
def test_a_decoder_with_a_cache_needs_only_its_tokens(m, path):
    from transformers import GPT2Config, GPT2LMHeadModel

    from benchmarks.pytorch import WithCache, export_with_cache

    model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, initializer_range=0.2)).eval()
    export_with_cache(model, path)
    ids = m.torch.randint(50, (1, 6))
    for module, inputs in ((model, {"input_ids": ids}), (WithCache(model), (ids,)), (model, None)):
        report = inspector.compare(module, path, inputs)
        report.assert_ok()
        assert {"logits", "present.0.key", "present.0.value"} <= {layer.tensor_b for layer in report.layers}
    model.transformer.h[0].ln_2.eps = 0.1
    assert [culprit.a for culprit in inspector.compare(model, path, ids).culprits] == [("transformer.h.0.ln_2",)]
