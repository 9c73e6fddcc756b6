"""Modules that do more than their calls show, and outputs of every kind."""

import importlib

import onnx
import pytest

import inspector
from inspector.base.errors import InputError
from inspector.comparison import whole

pytestmark = pytest.mark.torch


@pytest.fixture
def h():
    return importlib.import_module("tests.pytorch.habits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def named(report):
    return [culprit.a for culprit in report.culprits]


@pytest.mark.parametrize("name", ["through_numpy", "through_data", "under_autocast", "with_a_generator"])
def test_a_change_that_no_call_shows_is_found(h, path, name):
    module, x = h.exported(path, h.doubled)
    module[1].function = getattr(h, name)
    assert named(inspector.compare(module, path, x)) == [("1",)]


@pytest.mark.parametrize("name", ["by_autograd", "by_cond", "by_vmap"])
def test_a_module_that_cannot_be_recorded_is_one_op(h, path, name):
    module, x = h.exported(path, h.doubled)
    module[1].function = getattr(h, name)
    inspector.compare(module, path, x).assert_ok()
    module[1].first.bias.data += 1
    assert named(inspector.compare(module, path, x)) == [("1",)]


def test_a_patched_forward_neither_hides_nor_changes_its_layers(h, path):
    module, x = h.exported(path, h.doubled)
    part, norm = module[1], h.nn.BatchNorm1d(8)
    part.norm, part.forward = norm, lambda x: norm(part.first(x)) * 2
    assert named(inspector.compare(module, path, x)) == [("1.norm",)]
    assert not norm.running_mean.any()
    assert not norm._forward_hooks


@pytest.mark.parametrize("name", ["clamping_its_weight", "scaling_its_weight_in_numpy", "renormalising_its_weight"])
def test_a_module_that_writes_to_its_weights_keeps_them(h, path, name):
    module, x = h.exported(path, h.doubled)
    module[1].function, before = getattr(h, name), module[1].first.weight.tolist()
    assert not inspector.compare(module, path, x).ok
    assert module[1].first.weight.tolist() == before


def test_a_hook_is_part_of_its_module(h, path):
    module, x = h.exported(path, h.doubled)
    module[0].register_forward_hook(lambda _module, _args, result: result * 2)
    assert named(inspector.compare(module, path, x)) == [("0",)]


def test_attributes_that_cannot_be_copied_and_other_generators_stay(h, path):
    module, x = h.exported(path, h.with_other_generators)
    h.with_awkward_attributes(module, x)
    before, attributes = h.random_state(), dict(vars(module))
    inspector.compare(module, path, x).assert_ok()
    assert h.random_state() == before
    assert all(vars(module)[key] is value for key, value in attributes.items())


def test_a_layer_in_a_plain_list_has_weights(h, path):
    module, x = h.exported(path, h.doubled)
    part = module[1]
    part.layers, part.function = [part._modules.pop("first")], lambda part, x: part.layers[0](x) * 2
    part.layers[0].bias.data += 1
    assert "holds other values" in inspector.compare(module, path, x).culprits[0].explanation


def test_the_view_offers_only_what_a_trace_can_do(h, path):
    from widgets import show

    module, x = h.exported(path, h.doubled)
    view = show(inspector.compare(module, path, x))
    offered = view.graph_view._tools + "".join(part.html for part in view._header.children)
    assert [word for word in ("Convert", "Edit", "Activations", "Steps", "Table") if word in offered] == ["Table"]
    for colour in view.graph_view._colour_choices():
        view.colour_by(colour)
    for action in (view.show_activations, lambda: view.convert("caffe"), lambda: view.edit(inspector.edits.cut)):
        with pytest.raises(InputError, match="open its export"):
            action()


def test_a_lazy_module_stays_lazy(h, path):
    module, x = h.exported(path, h.doubled)
    module[0] = h.nn.LazyLinear(8)
    assert named(inspector.compare(module, path, x)) == [("0",)]
    assert module[0].has_uninitialized_params()


def test_a_report_keeps_the_weights_that_were_compared(h, path):
    module, x = h.exported(path, h.doubled)
    report, want = inspector.compare(module, path, x), module(x).detach()
    module[2].weight.data.zero_()
    h.torch.testing.assert_close(h.torch.tensor(report.tensors(report.layers[-1])[0]), want)


def test_a_size_baked_into_the_last_reshape(h, path):
    module, x = h.exported(path, lambda part, x: part.first(x).view(len(x), -1), [0], alone=True)
    for inputs in (x.repeat(2, 1), x):
        assert "baked" in inspector.compare(module, path, inputs).culprits[0].explanation


def test_a_number_of_outputs_that_follows_the_size(h, path):
    module, x = h.exported(path, lambda part, x: [part.first(x[i]) for i in range(len(x))], [0], alone=True)
    report = inspector.compare(module, path, x)
    assert not report.ok
    assert "returns 4 tensors" in report.problems[0]


@pytest.mark.parametrize("convert", [lambda y: y.numpy(), lambda y: y.item()])
def test_arrays_and_numbers_are_outputs_too(h, path, convert):
    module, x = h.exported(path, lambda part, x: (part.first(x), x.sum()), alone=True)
    module.function = lambda part, x: (part.first(x), convert(x.sum()))
    assert inspector.compare(module, path, x).verdict.endswith("no difference")
    module.function = lambda part, x: (part.first(x), convert(x.mean()))
    assert not inspector.compare(module, path, x).ok


def test_an_output_that_is_a_weight_of_the_file(h, path):
    module, x = h.exported(path, lambda part, x: (part.first(x), h.torch.tensor([3.0, 2])), alone=True)
    model = onnx.load(path)
    node = next(node for node in model.graph.node if node.output[0] == model.graph.output[1].name)
    node.attribute[0].t.name = node.output[0]
    model.graph.initializer.append(node.attribute[0].t)
    model.graph.node.remove(node)
    onnx.save(model, path)
    inspector.compare(module, path, [(x,), (x.flip(0),)]).assert_ok()
    module.function = lambda part, y: (part.first(y), h.torch.tensor([3 + (y - x).sum().item(), 2]))
    assert not inspector.compare(module, path, [(x,), (x + 1,)]).ok
    assert not inspector.compare(module, path, x).ok


def test_swapped_outputs_blame_no_layer(h, path):
    module, x = h.exported(path, lambda part, x: (part.first(x), part.second(x)), alone=True)
    module.function = lambda part, x: (part.second(x), part.first(x))
    (culprit,) = (report := inspector.compare(module, path, x)).culprits
    assert "The outputs are swapped" in culprit.explanation
    report.export_culprit(folder := path.with_name("bug"))
    assert "graph-inspector compare b.onnx b_expected.npz" in (folder / "README.txt").read_text()


def test_an_output_of_another_type_is_a_problem(h, path):
    module, x = h.exported(path, lambda part, x: part.first(x) > 0, alone=True)
    module.function = lambda part, x: (part.first(x) > 0).float()
    assert "as bool, not float32" in inspector.compare(module, path, x).problems[0]


def test_the_file_may_run_in_the_background(h, path, monkeypatch):
    monkeypatch.setattr(whole, "_BACKGROUND_BYTES", 0)
    module, x = h.exported(path, h.doubled)
    with pytest.raises(InputError, match="fails on the inputs"):
        inspector.compare(h.nn.Linear(5, 8), path, x)
    inspector.compare(module, path, x).assert_ok()
    module[2].bias.data += 1
    assert named(inspector.compare(module, path, x)) == [("2",)]
