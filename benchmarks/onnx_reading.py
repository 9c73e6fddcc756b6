"""Opening ONNX models with shapes on every tensor, refusing broken ones, and the cost of running one op alone."""

import tempfile
from functools import partial
from pathlib import Path

import onnx

import inspector
from benchmarks import harness
from inspector import runtimes
from tests.onnx_format import hostile
from tests.onnx_format.models import normal, one_op, parse, saved

BLOCK = """
    n# = LayerNormalization(t#, gain)  q# = MatMul(n#, w#)  r# = Reshape(q#, heads)
    k# = Transpose <perm = [0, 2, 1]> (r#)
    s# = MatMul(r#, k#)  p# = Softmax(s#)  a# = MatMul(p#, r#)  m# = Reshape(a#, flat)  g# = Relu(m#)
"""


def generated(nodes, folder):
    """Blocks of attention, of ten ops and one weight each."""
    blocks = nodes // 10
    lines = "".join(f"{BLOCK} t{index + 1} = Add(t#, g#)".replace("#", str(index)) for index in range(blocks))
    constants = "<int64[3] heads = {8, 4, 8}, int64[3] flat = {1, 8, 32}>"
    weights = {"gain": normal(32)} | {f"w{index}": normal(32, 32) for index in range(blocks)}
    model = parse(f"g (float[1,8,32] t0) => (t{blocks}) {constants} {{ {lines} }}", weights=weights)
    return saved(model, folder, f"{nodes}.onnx")


def with_onnx(path):
    onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False), data_prop=True)


def opening(folder):
    models = {name: harness.corpus_model("onnx", name) for name in ("resnet50", "swin_t", "vgg11")}
    models["all-MiniLM-L6-v2"] = harness.hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    models["en_US-ljspeech-medium"] = harness.hub_model("rhasspy/piper-voices", voice)
    models |= {f"generated, {nodes:,} ops": generated(nodes, folder) for nodes in (2_000, 20_000, 200_000)}
    models["3 GB of external data"] = hostile.three_gigabytes(folder)
    for name, path in models.items():
        ops = len(inspector.load(path).nodes)
        ours, theirs = (harness.timed(partial(function, path)) for function in (inspector.load, with_onnx))
        yield name, f"{ops:,}", f"{ours * 1000:,.0f} ms", f"{theirs * 1000:,.0f} ms"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        harness.table(["model", "ops", "inspector.load", "onnx.load and infer_shapes"], opening(Path(scratch)))
        files = hostile.files(Path(scratch))
        times = {path.stem: seconds for path, (_, seconds) in zip(files, hostile.opened_under_cap(files), strict=True)}
    slowest = max(times, key=times.get)
    model, inputs = one_op("Conv", 17, [normal(1, 16, 14, 14), normal(16, 16, 3, 3)])
    alone = harness.timed(partial(runtimes.get("onnxruntime").run, inspector.load(model), inputs), repeat=200)
    rows = [
        (f"the slowest of {len(times)} broken and hostile files, within 1 GB ({slowest})", f"{times[slowest]:.2f} s"),
        ("one small Conv on onnxruntime, from graph to result", f"{alone * 1000:.2f} ms"),
    ]
    harness.table(["work", "time"], rows)


if __name__ == "__main__":
    main()
