"""The command line, run as a process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import inspector
from tests.api.processes import memory_capped

INPUTS = inspector.examples.classifier_inputs()
WRONG_RULE = """
@rules.rule("MaxPool", to="caffe")
def max_pool(node, b):
    return b.layer("Pooling", b.inputs(node), pool="MAX", kernel_size=3, stride=2)
"""


def probabilities(path="classifier.onnx"):
    return onnxruntime.InferenceSession(path).run(None, INPUTS)[0]


def test_status_lists_every_blocker(command):
    done = command("status blocked.onnx --to caffe --json")
    record = json.loads(done.stdout)
    assert done.returncode == 1
    assert [(b["op"], b["status"]) for b in record["blockers"]] == [
        ("Binarizer", "no rule"),
        ("NonZero", "unsupported"),
    ]
    assert all(blocker["reason"] and blocker["way_out"] for blocker in record["blockers"])
    assert len(record["ops"]) == 6
    text = command("status blocked.onnx --to caffe").stdout
    assert all(blocker["reason"] in text for blocker in record["blockers"])


def test_there_and_back(command):
    assert command("convert classifier.onnx --to caffe -o there.prototxt").returncode == 0
    assert command("convert there.prototxt --to onnx -o back.onnx --opset 13").returncode == 0
    np.testing.assert_allclose(probabilities("back.onnx"), probabilities(), atol=1e-5)


def test_cutting_converts_the_part_that_can_be(command):
    done = command("convert blocked.onnx --to caffe -o part.prototxt --start=gelu --end=heat")
    assert done.returncode == 0, done.stderr
    part = inspector.load("part.prototxt")
    assert (part.inputs, part.outputs) == (("gelu",), ("heat",))


def test_a_cut_after_an_op_of_unknown_shape_takes_a_shape(command):
    model = onnx.load("blocked.onnx")
    model.graph.node[1].op_type = "Unheard"
    model.graph.value_info[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "unknown.onnx")
    line = "convert unknown.onnx --to caffe -o part.prototxt --start gelu --end heat"
    assert "--shape" in command(line).stderr
    assert command(f"{line} --shape gelu=1,8,5,6").returncode == 0
    assert inspector.load("part.prototxt").tensor("heat").shape == (1, 1, 5, 6)


def test_run_writes_outputs_and_layers(command):
    np.savez("x.npz", **INPUTS)
    assert command("run classifier.prototxt --inputs x.npz -o y.npz").returncode == 0
    np.testing.assert_allclose(np.load("y.npz")["probabilities"], probabilities(), atol=1e-5)
    command("run classifier.caffemodel classifier.prototxt --inputs x.npz -o all.npz --all-layers")
    assert list(np.load("all.npz"))[:5] == ["1:conv1", "2:conv1", "3:conv1", "4:conv1", "5:conv2"]


def test_run_stacks_samples(command):
    np.save("x.npy", np.stack([INPUTS["image"]] * 3))
    assert command("run classifier.onnx --inputs x.npy -o y.npz").returncode == 0
    np.testing.assert_allclose(np.load("y.npz")["probabilities"], [probabilities()] * 3, atol=1e-5)


def test_run_writes_a_sequence_item_by_item(command):
    text = """<ir_version: 8, opset_import: ["" : 17]>
        g (float[3] x) => (seq(float[?]) y) <int64[2] sizes = {1, 2}> { y = SplitToSequence (x, sizes) }"""
    onnx.save(onnx.parser.parse_model(text), "split.onnx")
    np.save("x.npy", np.float32([4, 5, 6]))
    assert command("run split.onnx --inputs x.npy -o y.npz").returncode == 0
    assert {name: values.tolist() for name, values in np.load("y.npz").items()} == {"y[0]": [4], "y[1]": [5, 6]}
    assert "one at a time" in command("run split.onnx --inputs x.npy --inputs x.npy -o y.npz").stderr


def test_compare_names_a_wrong_rule_from_a_file(command):
    Path("wrong.py").write_text(WRONG_RULE)
    done = command("compare classifier.onnx --to caffe --rules wrong.py --json --html r.html")
    assert done.returncode == 1
    assert [culprit["a"] for culprit in json.loads(done.stdout)["culprits"]] == [["pool"]]
    assert "pool" in Path("r.html").read_text("utf-8")


def test_compare_two_formats(command):
    done = command("compare classifier.onnx --json classifier.prototxt --shape image=3,1,24,24")
    record = json.loads(done.stdout)
    assert (done.returncode, record["ok"]) == (0, True)
    assert record["layers"][-1]["shape_a"] == record["layers"][-1]["shape_b"] == [3, 4]


def test_each_weights_file_goes_to_the_next_prototxt(command):
    inspector.save(inspector.load("classifier.prototxt", random_weights=1), "other.prototxt")
    line = "diff classifier.prototxt other.prototxt --weights classifier.caffemodel"
    assert command(line).returncode == 0
    done = command(f"{line} --weights other.caffemodel")
    assert (done.returncode, "conv1" in done.stdout) == (1, True)


def test_compare_with_our_own_dump(command):
    np.savez("x.npz", **INPUTS)
    assert command("run classifier.prototxt --inputs x.npz --dump raw -o dump").returncode == 0
    assert command("compare classifier.prototxt dump --inputs x.npz").returncode == 0


@pytest.mark.parametrize(("suffix", "mark"), [("svg", b"<svg"), ("png", b"PNG"), ("pdf", b"%PDF"), ("html", b"<html")])
def test_draw(command, suffix, mark):
    assert command(f"draw classifier.onnx --to caffe -o graph.{suffix}").returncode == 0
    assert mark in Path(f"graph.{suffix}").read_bytes()[:1000]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("status absent.onnx --to caffe", "absent.onnx: there is no such file"),
        ("status classifier.onnx --to cafe", "Did you mean 'caffe'"),
        ("status classifier.onnx --to onnx --opset 9", "Choose from 11"),
        ("status classifier.onnx --to caffe --shape 1,1,24,24", "name the input too"),
        ("status classifier.onnx --to caffe --shape image=1,-1,24,24", "'-1'"),
        ("status classifier.onnx --to caffe --shape imag=1,1,24,24", "'image'"),
        ("status classifier.onnx --to caffe --rules classifier.prototxt", "SyntaxError"),
        ("convert classifier.prototxt --no-weights --to onnx -o x.onnx", "weights"),
        ("convert classifier.onnx --to caffe -o absent/x.prototxt", "cannot be written"),
        ("run classifier.onnx --inputs blocked.onnx -o y.npz", "blocked.onnx"),
        ("run classifier.onnx -o y.npy", "End the name with .npz"),
        ("run classifier.onnx -o y.npz --image-size nan", "a height and a width"),
        ("run classifier.onnx -o y.npz --runtime numpy", "onnxruntime"),
        ("run classifier.onnx", "Say where the outputs go, with -o OUT."),
        ("convert classifier.onnx --to caffe", "-o/--output. See `graph-inspector convert --help`"),
        ("run ~copy.onnx -o y.npz", "~copy.onnx: there is no such file"),
        ("compare classifier.onnx", "Compare A with one of"),
        ("compare classifier.prototxt classifier.caffemodel --to onnx", "--weights"),
        ("compare classifier.onnx classifier.prototxt --shape x=1", "neither model has an input named 'x'"),
        ("draw classifier.onnx -o graph.gif", ".svg"),
    ],
)
def test_unusable_input_gets_one_line(command, arguments, said):
    done = command(arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "rules", "status", "said"),
    [
        ("absent.onnx --to caffe", "", 2, "absent.onnx: there is no such file"),
        ("classifier.onnx", "", 2, "--to"),
        ("classifier.onnx --to caffe", "print('chatter')", 0, ""),
        ("classifier.onnx --to caffe", "rules.rule('Relu', to='caffe')(lambda node, b: print('chatter'))", 1, ""),
        ("classifier.onnx --to caffe", "\nraise SystemExit(3)", 2, "rules.py, line 2: SystemExit"),
        ("classifier.onnx --to caffe", "raise KeyboardInterrupt", 130, "Interrupted"),
    ],
)
def test_json_is_all_that_standard_output_holds(command, arguments, rules, status, said):
    Path("rules.py").write_text(rules)
    done = command(f"status {arguments} --json --rules rules.py")
    record = json.loads(done.stdout)
    assert (done.returncode, record["ok"]) == (status, status == 0)
    assert said in record.get("error", "")


def test_standard_output_that_cannot_be_written(command):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    with os.fdopen(writing_end) as closed_pipe:
        done = command("status classifier.onnx --to caffe", stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (141, "")
    with Path("blocked.onnx").open() as only_for_reading:
        done = command("status classifier.onnx --to caffe", stdout=only_for_reading)
    assert (done.returncode, done.stderr.split(":")[0]) == (2, "Standard output cannot be written")


@pytest.mark.linux
def test_a_model_too_large_for_the_memory(command):
    Path("wide.prototxt").write_text("""
        input: "x" input_shape { dim: [1, 32] }
        layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 60000000 } }
    """)
    done = command("convert wide.prototxt --random-weights --to onnx -o x.onnx", preexec_fn=memory_capped)
    assert done.returncode == 2
    assert "wide.prototxt: there is not enough memory" in done.stderr


@pytest.mark.linux
@pytest.mark.parametrize(
    "graph",
    [
        "(float[1] x) => (y) <int64[1] s = {400000000}> { c = ConstantOfShape (s)  y = Add (x, c) }",
        '(float[2,2] x) => (y) <int64[4] p = {0, 0, 20000, 20000}> { y = Pad <mode = "edge"> (x, p) }',
        "(float[100,100,100,1000] x) => (y) { y = Transpose <perm = [3, 1, 0, 2]> (x) }",
        "(float[20000,20000] x) => (y) { y = Trilu (x) }",
    ],
    ids=["folding", "padding", "transposing", "masking"],
)
def test_a_small_file_does_not_become_gigabytes(command, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}'), "small.onnx")
    done = command("convert small.onnx --to caffe --no-verify -o out.prototxt", preexec_fn=memory_capped)
    assert "1 blocker" in done.stderr or Path("out.caffemodel").stat().st_size < 1 << 20


def test_help_names_every_target_and_runtime(command):
    words = re.findall(r"[\w-]+", command("compare --help", env=os.environ | {"COLUMNS": "200"}).stdout)
    names = command("status classifier.onnx --to ?").stderr.partition("The targets are")[2]
    assert {"caffe", "onnx"} < set(re.findall(r"[\w-]+", names)) <= set(words)
    assert {runtime.name for runtime in inspector.runtimes.every("caffe")} <= set(words)


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        ("--help", {"numpy"}),
        ("draw classifier.onnx -o x.html", {"inspector.comparison", "onnxruntime", "matplotlib"}),
        ("status classifier.onnx --to caffe", {"networkx", "onnxruntime", "matplotlib", "pygraphviz"}),
        ("convert classifier.prototxt --to onnx -o x.onnx --no-verify", {"networkx", "onnxruntime", "matplotlib"}),
    ],
)
def test_a_command_imports_only_what_it_uses(folder, arguments, unused):
    command = [sys.executable, "-X", "importtime", "-m", "inspector", *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not unused & {line.rpartition("|")[2].strip() for line in log.splitlines()}
