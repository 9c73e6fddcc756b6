"""Public models, converted for each target and run in that target's own program where there is one.

`python -m benchmarks.score onnx-to-caffe` does the same for the target `caffe`, through the command line.
"""

import json
from functools import cache

import numpy as np
import pytest

from benchmarks.harness import CORPUS, corpus_model
from inspector import runtimes
from inspector.conversion import Status, convert
from inspector.formats import load
from tests.to_caffe.judges import assert_close, judged, run
from tests.to_caffe.models import run_onnx

pytestmark = pytest.mark.corpus

SMALL = [
    *("espcn", "mnist_cntk", "mnist_qdq", "mobilenet_v2", "mobilenet_v3_small", "ppocr_cls_paddle", "squeezenet1_1"),
    *("unet", "yolo_anchor_free"),
]
LARGE = [
    *("convnext_tiny", "densenet121", "efficientnet_b0", "fcn_resnet50", "googlenet", "lraspp_mobilenet_v3"),
    *("regnet_y_400mf", "resnet18", "resnet50", "shufflenet_v2_x1_0", "style_transfer"),
]
DETECTORS = ["ultraface_slim", "ultraface_slim_qdq"]
TRANSFORMERS = ["swin_t", "vit_tiny_16"]
ALL = [*SMALL, *LARGE, *DETECTORS, *TRANSFORMERS, "basic_pitch_tf", "crnn_lstm", "silero_vad_if", "vgg11"]
FLOAT_NETS = [name for name in (*SMALL, *LARGE, *DETECTORS) if not name.endswith("_qdq")]

TAKEN = {
    ("caffe-master", "numpy"): ALL,
    ("caffe-ssd", "numpy"): ALL,
    ("caffe-npu", "caffe"): [*FLOAT_NETS, "silero_vad_if"],
    ("caffe-nnie", "numpy"): ["shufflenet_v2_x1_0", "ultraface_slim", "yolo_anchor_free"],
    ("caffe-opencv", "opencv4"): [*SMALL, *LARGE, *DETECTORS, "crnn_lstm", "vit_tiny_16"],
    ("caffe-ppl", "ppq"): SMALL,
    # PPQ's importer goes through each weight in Python, which takes up to a minute for each of these.
    ("caffe-ppl", "numpy"): [*LARGE, *TRANSFORMERS],
}


@cache
def opened(name):
    path = corpus_model("onnx", name)
    inputs = dict(np.load(path.with_name("inputs.npz")))
    graph = load(path, shapes={key: x.shape for key, x in inputs.items() if x.ndim})
    return graph, inputs, dict(zip(graph.outputs, run_onnx(path, inputs), strict=True))


def tolerance(name):
    entries = json.loads((CORPUS / "onnx/manifest.json").read_text("utf-8"))
    return next(entry.get("tolerance", 1e-4) for entry in entries if entry["name"] == name)


@pytest.mark.parametrize(
    ("name", "target", "judge"),
    [pytest.param(name, *key, marks=judged(*key).marks) for key, names in TAKEN.items() for name in names],
    indirect=["judge"],
)
def test_a_public_model_gives_the_same_outputs(name, target, judge):
    graph, inputs, wanted = opened(name)
    assert_close(run(convert(graph, target), inputs, judge), wanted, tolerance(name))


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_a_common_model_comes_out_as_a_person_would_write_it(name):
    conversion = convert(opened(name)[0], "caffe")
    by_hand = load(CORPUS / "caffe" / name / "model.prototxt")
    assert Status.EMULATED not in conversion.status.values()
    assert len(conversion.result.nodes) <= 1.5 * len(by_hand.nodes)


@pytest.mark.caffe
@pytest.mark.parametrize("name", ["densenet121", "shufflenet_v2"])
def test_a_net_written_for_a_fork_runs_in_stock_caffe(name):
    path = corpus_model("caffe", name)
    graph, inputs = load(path), dict(np.load(path.with_name("inputs.npz")))
    got = run(convert(graph, "caffe"), inputs, runtimes.get("caffe"))
    recorded = np.load(CORPUS / "caffe" / name / "expected.npz")
    for output in graph.outputs:
        row = np.flatnonzero(recorded["top"] == output)[-1]
        places = recorded["index"][row]
        wanted = recorded["value"][row][places >= 0]
        np.testing.assert_allclose(
            got[output].ravel()[places[places >= 0]], wanted, atol=1e-4 * recorded["absmax"][row]
        )
