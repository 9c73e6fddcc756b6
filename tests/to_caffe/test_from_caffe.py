"""From one Caffe to another."""

import numpy as np
import pytest
from hypothesis import given, settings

from inspector import runtimes
from inspector.conversion import Status, convert
from inspector.conversion.to_caffe import CAFFE
from inspector.formats import caffe
from tests.caffe.nets import inputs_text, layer
from tests.caffe.strategies import FORKS, STOCK
from tests.to_caffe.judges import judged, misjudged, run


def net(*layers, dialect=None):
    return caffe.parse(inputs_text(x=(1, 4, 7, 7)) + "".join(layers), dialect=dialect, random_weights=0)


def ops(conversion):
    return [node.op for node in conversion.result.nodes]


@pytest.mark.parametrize(
    ("target", "judge"),
    [judged("caffe", "caffe"), judged("caffe-opencv", "opencv4"), judged("caffe-ppl", "ppq")],
    indirect=["judge"],
)
def test_a_random_layer_of_any_fork_is_converted_right_or_refused(target, judge):
    taken = []

    def check(case):
        conversion = convert(case.graph, target)
        assert all(step.status is Status.UNSUPPORTED for step in conversion.blockers)
        taken.append(conversion.ok)
        if conversion.ok and not misjudged(conversion, judge):
            got = run(conversion, case.inputs, judge)
            for name, wanted in runtimes.get("numpy").run(case.graph, case.inputs).items():
                np.testing.assert_allclose(got[name], wanted, rtol=2e-4, atol=5e-5, strict=True)

    for cases in (*STOCK.values(), *FORKS.values()):
        settings(max_examples=5)(given(cases)(check))()
    assert sum(taken) > len(taken) / 2


def test_a_layer_that_the_target_has_passes_through_with_its_fields():
    fields = "param { lr_mult: 2 } convolution_param { num_output: 2 kernel_size: 3 bias_term: false engine: CUDNN }"
    (node,) = convert(net(layer("Convolution", fields=fields)), "caffe").result.nodes
    assert node.attrs == {"num_output": 2, "kernel_size": [3], "bias_term": False, "param": [{"lr_mult": 2}]}


def test_a_field_is_written_in_the_targets_own_words():
    source = net(layer("Pooling", fields="pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }"))
    assert convert(source, "caffe-master").result.nodes[0].attrs["round_mode"] == "FLOOR"
    assert convert(source, "caffe-ppl").result.nodes[0].attrs["ceil_mode"] is False
    assert ops(convert(source, "caffe")) == ["Pooling", "Slice", "Slice", "Silence"]


def test_a_layer_takes_the_name_that_the_target_has_for_it():
    source = net(layer("ShuffleChannel", fields="shuffle_channel_param { group: 2 }"))
    assert ops(convert(source, "caffe-ppl")) == ["ChannelShuffle"]


def test_a_layer_of_the_same_name_and_another_meaning_does_not_pass_through():
    source = net(layer("BatchNorm"), dialect="nvcaffe")
    (step,) = convert(source, "caffe").steps
    assert "means something else" in step.declined[0].reason


def test_priors_of_a_fractional_size_are_not_left_to_a_fork_that_rounds_them():
    source = net(layer("PriorBox", "x x", fields="prior_box_param { min_size: 2.5 }"), dialect="opencv")
    assert "PriorBox" not in ops(convert(source, "caffe-ssd"))


def test_a_declared_layer_passes_through_only_to_a_target_that_has_it():
    caffe.declare_layer("Double", forward=lambda bottoms, blobs, fields: [2 * bottoms[0]])
    try:
        source = net(layer("Double"))
        assert ops(convert(source, CAFFE.derive("mine", add=["Double"]))) == ["Double"]
        assert "Double" in convert(source, "caffe").blockers[0].reason
    finally:
        caffe.forget_layer("Double")


def test_a_layer_that_is_written_out_keeps_the_note_on_what_that_changes():
    lstm = 'layer { name: "l" type: "LSTM" bottom: "x" bottom: "cont" top: "y" recurrent_param { num_output: 2 } }'
    source = caffe.parse(inputs_text(x=(2, 1, 3), cont=(2, 1)) + lstm, random_weights=0)
    (note,) = set(convert(source, "caffe-npu").notes) - set(source.notes)
    assert "starts from zero states at every run" in note
