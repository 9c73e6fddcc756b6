"""Activations in the view, without a browser."""

import numpy as np
import pytest
from PIL import Image

import inspector
from inspector import edits, examples
from tests.forward.models import parsed
from widgets import ModelView


def test_the_model_runs_only_for_the_graph_tab_and_again_once_it_changes():
    view = ModelView(examples.classifier(), to="caffe", inputs=examples.classifier_inputs())
    view.session.tab, view.selection = "Steps", "relu1"
    assert view._activations._run is None
    view.session.tab = "Graph"
    assert "gi-activation" in view.graph_view._panel
    first = view.activations
    view.graph_view.actions["shape"](["image", "1,1,24,24"])
    view.selection = "relu2"
    assert "1×8×12×12" in view.graph_view._panel and "gi-activation" in view.graph_view._panel
    assert view.activations is not first and view.activations.graph is view.graph
    assert view.session.activity.error is None
    view.close()


def test_a_picture_fills_one_input_and_the_rest_are_seeded(tmp_path):
    Image.fromarray(np.full((8, 8, 3), 9, "u1")).save(tmp_path / "grey.png")
    view = ModelView(parsed("(float[1] gain, float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) { y = Mul (x, gain) }"))
    view.show_activations()
    view._activations._edit("path", str(tmp_path / "grey.png"))
    np.testing.assert_allclose(view.activations["y"], 9 * view.activations["gain"][0])
    assert "Other inputs are seeded" in view._activations._notes.html
    view._activations._edit("path", str(tmp_path / "absent.png"))
    assert "absent.png" in view._activations._notes.html and view.activations["x"].min() == 9
    view.close()


@pytest.mark.parametrize("format", ["onnx", "caffe"])
def test_the_given_inputs_follow_a_new_name_and_a_cut(format, tmp_path):
    inputs = examples.classifier_inputs()
    np.savez(tmp_path / "given.npz", **inputs)
    view = ModelView(examples.classifier(format), to="onnx", inputs=tmp_path / "given.npz")
    expected = inspector.run(view.graph, inputs)["probabilities"]
    view.edit(edits.rename_tensor, "image", "pixels")
    view.edit(edits.cut, inputs=view.graph.node("relu1").outputs[0])
    for _ in range(3):
        np.testing.assert_allclose(view.activations["probabilities"], expected, atol=1e-6)
        assert ("before the cut" in view._activations._notes.html) == (len(view.session.edits) == 2)
        view.session.compare()
        assert view.session.activity.error is None and view.report.ok
        view.undo()
    view.close()
