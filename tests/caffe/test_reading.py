"""Wiring, phases, inputs, solvers and unknown layers."""

import numpy as np
import pytest

import inspector
from inspector.base.errors import InputError, RunError
from inspector.formats import caffe
from inspector.runtimes.interpreter import Interpreter
from tests.caffe.nets import blobs_text, inputs_text, layer, problems, run

X = inputs_text(x=(1, 2))

TRAINING = (
    layer("Data", "", "data label", "include { phase: TRAIN } data_param { batch_size: 64 }", name="train")
    + layer("Data", "", "data label", "include { phase: TEST } data_param { batch_size: 100 } transform_param {}")
    + layer("InnerProduct", "data", "fc", "inner_product_param { num_output: 2 bias_term: false }")
    + layer("Accuracy", "fc label", "accuracy")
    + layer("SoftmaxWithLoss", "fc label", "", name="loss")
)


def test_each_value_of_an_in_place_blob_is_a_tensor_and_the_last_has_its_name():
    graph = caffe.parse(X + layer("TanH", "x", "a") + layer("ReLU", "a", "a", name="relu") + layer("Exp", "a", "b"))
    assert [(node.inputs, node.outputs) for node in graph.nodes] == [
        (("x",), ("a@a",)),
        (("a@a",), ("a",)),
        (("a",), ("b",)),
    ]
    assert graph.tensors["a@a"].file_name == "a"


def test_an_input_that_is_changed_in_place_up_to_the_output_keeps_its_name():
    graph = caffe.parse(X + layer("ReLU", "x", "x", name="relu"))
    assert (graph.inputs, graph.outputs, graph.tensors["x@relu"].file_name) == (("x",), ("x@relu",), "x")


def test_outputs_are_the_unread_tops_in_name_order():
    text = inputs_text(x=(1, 3), unused=(1,)) + layer("Slice", "x", "z b a") + layer("Silence", "b", "")
    graph = caffe.parse(text)
    assert (graph.inputs, graph.outputs) == (("x", "unused"), ("a", "z"))


@pytest.mark.parametrize("sink", ["Silence", "HDF5Output"])
def test_results_that_all_go_into_a_sink_are_the_outputs(sink, tmp_path):
    graph = caffe.parse(X + layer("Exp", "x", "a") + layer("Log", "a", "b") + layer(sink, "x a b", ""))
    assert graph.outputs == ("b",)
    assert "They are its outputs: 'b'" in graph.notes[0]
    inspector.convert(graph, to="onnx").save(tmp_path / "net.onnx")
    assert inspector.load(tmp_path / "net.onnx").outputs == ("b",)
    inspector.convert(graph, to="caffe").save(tmp_path / "net.prototxt")
    assert inspector.load(tmp_path / "net.prototxt").outputs == ("b",)


@pytest.mark.parametrize("layers", ["", layer("Silence", "x", "")])
def test_a_net_that_computes_nothing_is_neither_run_nor_converted(layers):
    graph = caffe.parse(X + layers)
    for use in (inspector.run, lambda net: inspector.convert(net, "onnx"), lambda net: inspector.convert(net, "caffe")):
        with pytest.raises(InputError, match="It has no outputs"):
            use(graph)


def test_repeated_and_empty_layer_names_become_unique():
    unnamed = 'layer { type: "Exp" bottom: "c" top: "d" }'
    text = layer("ReLU", "x", "a", name="n") + layer("TanH", "a", "b", name="n") + layer("Log", "b", "c", name="n#2")
    graph = caffe.parse(X + text + unnamed)
    assert [(node.name, node.file_name) for node in graph.nodes] == [
        ("n", "n"),
        ("n#3", "n"),
        ("n#2", "n#2"),
        ("Exp", ""),
    ]


def test_a_bottom_that_no_earlier_layer_writes_is_named():
    with pytest.raises(InputError, match=r"layer 'y' reads the blob 'conv_1', .* Did you mean 'conv1'"):
        caffe.parse(X + layer("ReLU", "x", "conv1") + layer("ReLU", "conv_1"))


@pytest.mark.parametrize(
    ("options", "state", "names"),
    [
        ({}, "", ["plain"]),
        ({"stages": ["deploy"]}, "", ["staged"]),
        ({}, 'state { stage: "deploy" phase: TRAIN level: 5 }', ["staged"]),
        ({"level": 2}, "", ["plain", "deep"]),
    ],
)
def test_stages_and_level_choose_the_layers(options, state, names):
    rules = {
        "plain": 'exclude { stage: "deploy" }',
        "staged": 'include { stage: "deploy" phase: TEST }',
        "deep": "include { min_level: 1 max_level: 3 }",
        "training": "include { phase: TRAIN }",
    }
    text = X + state + "".join(layer("ReLU", "x", name, rule) for name, rule in rules.items())
    assert [node.name for node in caffe.parse(text, **options).nodes] == names


def test_a_training_net_opens_with_its_data_as_inputs_and_runs_at_any_size():
    graph = caffe.parse(TRAINING, random_weights=0)
    assert [graph.tensors[name].shape for name in graph.inputs] == [(100, None, None, None), (100,)]
    assert graph.outputs == ("accuracy", "loss")
    assert "transform_param is not applied" in " ".join(graph.notes)
    got = Interpreter().run(graph, {"data": np.zeros((4, 1, 2, 2)), "label": np.array([1, 1, 1, 0])})
    assert (got["accuracy"], got["loss"]) == (0.75, pytest.approx(np.log(2)))


def test_a_label_follows_the_batch_that_is_given_for_the_data():
    graph = caffe.parse(TRAINING, random_weights=0, shapes={"data": (4, 1, 2, 3)})
    assert (graph.tensors["label"].shape, graph.tensors["fc.weight"].shape) == ((4,), (2, 6))
    assert (graph.given, problems(graph)) == ({"data"}, "")


@pytest.mark.parametrize(
    ("kind", "fields", "shape"),
    [
        ("MemoryData", "memory_data_param { batch_size: 2 channels: 3 height: 4 width: 5 }", (2, 3, 4, 5)),
        ("ImageData", "image_data_param { new_height: 9 new_width: 8 is_color: false }", (1, 1, 9, 8)),
        ("Data", "data_param { batch_size: 7 } transform_param { crop_size: 5 }", (7, None, 5, 5)),
        ("HDF5Data", "hdf5_data_param { batch_size: 7 }", None),
        ("Python", 'python_param { layer: "Feeder" }', None),
    ],
)
def test_a_data_layer_gives_what_it_knows_of_its_shape_and_drops_an_unread_label(kind, fields, shape):
    graph = caffe.parse(layer(kind, "", "x label", fields) + layer("ReLU"))
    assert (graph.inputs, graph.tensors["y"].shape) == (("x",), shape)


def test_dummy_data_is_the_input_of_a_net_that_has_no_other_and_otherwise_a_constant():
    dummy = layer("DummyData", "", "d", "dummy_data_param { shape { dim: [1, 2] } data_filler { value: 3 } }")
    assert caffe.parse(dummy + layer("ReLU", "d")).inputs == ("d",)
    assert run(dummy + layer("Eltwise", "x d"), x=[[1, 2]])["y"].tolist() == [[4, 5]]


def test_a_solver_names_its_net_or_opens_the_one_that_it_holds():
    with pytest.raises(InputError, match=r"is a solver.* 'models/train\.prototxt' and 'models/test\.prototxt'"):
        caffe.parse('test_net: "models/train.prototxt" train_net: "models/test.prototxt" base_lr: 0.1')
    graph = caffe.parse(f"base_lr: 0.1 net_param {{ {X} {layer('ReLU')} }}")
    assert graph.outputs == ("y",)
    assert "solver" in graph.notes[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('item { name: "cat" label: 1 }', "has no layers"),
        (X + layer("ReLU") + "layers { type: RELU }", "both `layer` and the older `layers`"),
        ('input: "x" input_dim: 1', "exactly four input_dim"),
        (X + "layer { type: RELU }", 'Write "RELU" in quotes'),
        (X + layer("ReLU", fields="include { phase: TEST } exclude { phase: TRAIN }"), "both include and exclude"),
        (X + X, "the input 'x' needs a name that no other blob has"),
    ],
)
def test_a_net_that_cannot_be_wired_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        caffe.parse(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (layer("ReLU", fields="relu_param { negative_slop: 0.1 }"), "Did you mean 'negative_slope'"),
        (layer("ReLU", fields="quantization_param { bits: 8 }"), "It sets quantization_param"),
        (layer("ReLU", fields='relu_param { negative_slope: "a" }'), "must be a float"),
        (layer("Softmax", fields="softmax_param { axis: 0 axis: 1 }"), "gives axis 2 times"),
        (layer("Eltwise", "x x", fields="eltwise_param { operation: MIN }"), "one of PROD, SUM, MAX"),
        (layer("Dropout", fields="phase: TRAIN"), "drops values at random"),
        (layer("ReLU", "x x"), "It has 2 bottoms, and takes 1"),
        (layer("ReLU") + "layr { }", "The net sets layr"),
        (layer("TanH", "x", "t") + layer("Eltwise", "t x", "t"), "works in place on 't'"),
        (layer("Scale", "x x"), "is not 1×2 from axis 1"),
    ],
)
def test_a_faulty_layer_opens_and_blocks(text, said):
    graph = caffe.parse(X + text)
    assert said in problems(graph)
    with pytest.raises((RunError, InputError)):
        Interpreter().run(graph, {"x": np.ones((1, 2))})


def test_one_slip_is_one_problem():
    graph = caffe.parse(X + layer("InnerProduct", fields="inner_product_param { num_output: 3 bias_term: no }"))
    assert (len(graph.nodes[0].problems), graph.tensors["y"].shape) == (1, (1, 3))


def test_fields_that_cannot_change_a_result_do_not_block():
    fields = "relu_param { engine: MKL2017 } forward_type: FLOAT16 param { lr_mult: 0 } dropout_param { }"
    assert problems(caffe.parse(X + layer("ReLU", fields=fields))) == ""


WARP = layer("Warp", "x", "w", f"warp_param {{ times: 2 mode: GENTLE }} {blobs_text([10])}") + layer("ReLU", "w")


def test_an_unknown_layer_keeps_its_fields_and_stops_a_run_after_what_precedes_it():
    graph = caffe.parse(X + layer("TanH", "x", "t") + WARP)
    assert graph.node("w").attrs == {"times": 2, "mode": "GENTLE"}
    assert "mode: GENTLE" in caffe.node_text(graph, graph.node("w"))
    results = Interpreter().open(graph)({"x": np.ones((1, 2))})
    assert next(results)[0] == "t"
    with pytest.raises(RunError, match=r"declare_layer\('Warp'") as error:
        next(results)
    assert error.value.node == "w"


@pytest.fixture
def declare():
    yield caffe.declare_layer
    caffe.DECLARED.clear()


def test_a_declared_layer_has_shapes_and_runs_even_in_a_graph_that_was_open(declare):
    graph = caffe.parse(X + WARP)
    declare(
        "Warp",
        shapes=lambda bottoms, fields: [(bottoms[0][0], bottoms[0][1] * fields["times"])],
        forward=lambda bottoms, blobs, fields: [np.tile(bottoms[0], fields["times"]) + blobs[0]],
    )
    assert caffe.with_shapes(graph, {"x": ("N", 3)}).tensors["y"].shape == ("N", 6)
    assert caffe.with_shapes(graph, {"x": (1, "C")}).tensors["y"].shape == (1, None)
    assert run(WARP, x=[[1, 2]])["y"].tolist() == [[11, 12, 11, 12]]


def test_a_python_layer_is_declared_by_its_class_name_and_cannot_change_its_bottoms(declare):
    def clear(bottoms, blobs, fields):
        bottoms[0][...] = float(fields["param_str"])
        return bottoms[0]

    declare("Clear", forward=clear)
    python = layer("Python", "x", "p", 'python_param { module: "os" layer: "Clear" param_str: "5" }')
    assert run(python + layer("Eltwise", "p x"), x=[1, 2])["y"].tolist() == [6, 7]


@pytest.mark.parametrize(
    ("forward", "said"),
    [
        (None, "no forward pass"),
        (lambda *_: 1 / 0, "raised ZeroDivisionError"),
        (lambda *_: [np.ones(3)], "gave 3, and its shapes say 1×2"),
        (lambda *_: [], "gave 0 arrays for 1 top"),
    ],
)
def test_a_wrong_declaration_is_reported_at_its_layer(declare, forward, said):
    declare("Warp", forward=forward)
    with pytest.raises(RunError, match=said):
        run(WARP, x=[[1, 2]])
