"""The op lab: 1,000 small cases from keywords to verdicts, and the support table.

Run it as `python -m benchmarks.oplab`.
"""

import os
import time

from benchmarks import harness
from inspector.oplab import Grid
from inspector.oplab.support import support

BUILT_IN = ["onnxruntime", "reference", "numpy"]

IMAGES = [(1, 4, size, size + 1) for size in range(5, 10)]


def onnx_grids():
    windows = {"X": IMAGES, "strides": [[1, 1], [2, 2]], "pads": [[pad] * 4 for pad in (0, 1)]}
    sizes = [(n,) * rank for n in range(1, 6) for rank in range(1, 5)]
    return [
        Grid("Conv", windows, W=[(n, 4, k, k) for n in range(1, 6) for k in (1, 3)], constant="W"),
        Grid("MaxPool", windows, kernel_shape=[[2, 2], [3, 3], [2, 3], [3, 2], [4, 4]], ceil_mode=[0, 1]),
        Grid(
            "Add",
            A=IMAGES,
            B=[(), (1,), (4, 1, 1), (1, 4, 1, 1)],
            constant=[None, "B"],
            range=[(0, n) for n in range(1, 6)],
        ),
        Grid("LeakyRelu", X=sizes, alpha=[n / 10 for n in range(10)]),
        Grid("Softmax", input=sizes, axis=[0, -1], range=[(0, n) for n in range(1, 6)]),
    ]


def caffe_grids():
    pools = {"kernel_size": [2, 3, 4, 5], "stride": [1, 2], "pad": [0, 1], "pool": ["MAX", "AVE"]}
    return [
        Grid("caffe.Convolution", x=IMAGES, num_output=range(1, 19), kernel_size=[[1], [3]], stride=[[1], [2]]),
        Grid("caffe.Pooling", pools, x=IMAGES, range=[(-1, 1), (-3, -1)]),
        Grid("caffe.Power", x=IMAGES, power=[1, 2, 3, 4], scale=[1, 2, -1, 0.5], shift=[0, 1, 2, 3]),
    ]


def row(title, make_grids, runtimes):
    start = time.perf_counter()
    results = [grid.run(runtimes=runtimes) for grid in make_grids()]
    seconds = time.perf_counter() - start
    cases = sum(len(each.by_case) - len(each.invalid) for each in results)
    passed, failed = (sum(len(each.having(verdict)) for each in results) for verdict in ("pass", "fail"))
    return title, ", ".join(runtimes), f"{cases:,}", f"{passed:,}", failed, f"{seconds:.1f} s"


def main():
    rows = [row("ONNX ops, to Caffe", onnx_grids, BUILT_IN), row("Caffe layers, to ONNX", caffe_grids, BUILT_IN)]
    if os.environ.get("CAFFE_PYTHON"):
        rows.append(row("ONNX ops, to Caffe", onnx_grids, ["onnxruntime", "caffe"]))
    harness.table(["cases", "runtimes", "valid cases", "checks passed", "checks failed", "time"], rows)
    harness.table(["work", "time"], [("The support table", f"{harness.timed(support, repeat=1):.1f} s")])


if __name__ == "__main__":
    main()
