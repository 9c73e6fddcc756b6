"""Random graphs, converted for each target and held to onnxruntime."""

from functools import cache

import pytest

from inspector.conversion import Status, convert
from tests.to_caffe.judges import assert_close, judged, misjudged, run
from tests.to_caffe.random_graphs import random_graph

GRAPHS = 300

# The share of the graphs that each target must take. It may refuse the others, with a reason.
TAKES = {
    "caffe": 0.97,
    "caffe-master": 0.97,
    "caffe-ssd": 0.97,
    "caffe-npu": 0.38,  # Many of the graphs work along their first axis, which an accelerator keeps for the batch.
    "caffe-opencv": 0.5,
    "caffe-ppl": 0.55,
}


@cache
def drawn(seed):
    model, outputs = random_graph(seed)
    return model.graph(*outputs), model.inputs, {name: model.values[name] for name in outputs}


@pytest.mark.parametrize(
    ("target", "judge"),
    [
        *(judged(target, "numpy") for target in TAKES),
        judged("caffe", "caffe"),
        judged("caffe-npu", "caffe"),
        judged("caffe-opencv", "opencv4"),
        judged("caffe-ppl", "ppq"),
    ],
    indirect=["judge"],
)
def test_a_random_graph_is_converted_right_or_refused(target, judge):
    taken = 0
    for seed in range(GRAPHS):
        graph, inputs, wanted = drawn(seed)
        conversion = convert(graph, target)
        for step in conversion.blockers:
            assert step.status is Status.UNSUPPORTED and step.reason and step.way_out, f"seed {seed}: {step}"
        if conversion.ok:
            taken += 1
            try:
                got = run(conversion, inputs, judge)
                assert_close(got, {} if misjudged(conversion, judge) else wanted)
            except Exception as error:
                error.add_note(f"seed {seed}: {conversion.steps}")
                raise
    assert taken >= TAKES[target] * GRAPHS
