"""Score the command line by what real runtimes do with whole files, called as their users call them.

cases                          the small cases, in both directions; ONNX ones are judged by real Caffe (CAFFE_PYTHON)

The others need the public corpus in ../shared/corpus:

caffe-run                      every layer of each Caffe model, against the recorded values
caffe-to-onnx                  the converted file, in onnxruntime
onnx-to-caffe                  the converted files, in real Caffe
opset-11, opset-13, opset-17   each ONNX model at that opset, with its dynamic axes kept, in onnxruntime
onnx-opencv, onnx-opencv4      converted for that target, in OpenCV 5 (this Python) or 4 (OPENCV4_PYTHON)
onnx-rknn, caffe-npu           converted for that target, in Rockchip's toolkit (RKNN_PYTHON)
caffe-npu-mnn                  converted for caffe-npu, in MNN (MNN_PYTHON)
opencv-verdict                 `compare --runtimes onnxruntime opencv` agrees with what OpenCV 5 really does
wild                           public deploy prototxts have no blockers for ONNX
dumps                          vendors' dumps, as their tools leave them: clean ones pass, and faults are named

A model comes out as ok, refused, wrong or crashed. The exit status is 0 when all are ok, but for allowed refusals.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.score import cases, corpus
from benchmarks.score.judging import Miss

CAFFE, ONNX = partial(corpus.entries, "caffe"), partial(corpus.entries, "onnx")

SUITES = {
    "cases": (cases.entries, cases.check),
    "caffe-run": (CAFFE, corpus.caffe_run),
    "caffe-to-onnx": (CAFFE, corpus.caffe_to_onnx),
    "onnx-to-caffe": (ONNX, corpus.onnx_to_caffe),
    **{f"opset-{opset}": (ONNX, partial(corpus.at_opset, opset)) for opset in (11, 13, 17)},
    "onnx-opencv": (ONNX, partial(corpus.for_target, "onnx-opencv", "opencv", 1e-3)),
    "onnx-opencv4": (ONNX, partial(corpus.for_target, "onnx-opencv4", "opencv4", 1e-3)),
    # Rockchip's simulator computes in float16.
    "onnx-rknn": (ONNX, partial(corpus.for_target, "onnx-rknn", "rknn", 5e-2)),
    "caffe-npu": (ONNX, partial(corpus.for_target, "caffe-npu", "rknn", 5e-2)),
    "caffe-npu-mnn": (ONNX, partial(corpus.for_target, "caffe-npu", "mnn", 1e-2)),
    "opencv-verdict": (ONNX, corpus.opencv_verdict),
    "wild": (partial(corpus.entries, "wild"), corpus.wild),
    "dumps": (partial(corpus.entries, "dumps"), corpus.dump),
}


def outcome(check, entry):
    """The verdict on one model, its reason, and the seconds that it took."""
    verdict, reason, start = "ok", "", time.monotonic()
    with tempfile.TemporaryDirectory() as work:
        try:
            check(entry, Path(work))
        except Miss as miss:
            verdict, reason = type(miss).__name__.lower(), " ".join(str(miss).split())
    return verdict, reason, time.monotonic() - start


def main(arguments=None):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.score", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES, metavar="SUITE")
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these models")
    parser.add_argument("--quick", action="store_true", help="convert the heaviest models with --no-verify")
    parser.add_argument("--may-refuse", action="append", default=[], metavar="NAME", help="allow this refusal")
    parser.add_argument("--at-least", type=int, metavar="N", help="allow any refusals, if N models are ok")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="models to score at once")
    args = parser.parse_args(arguments)

    listing, check = SUITES[args.suite]
    entries = listing()
    if unknown := {*args.names, *args.may_refuse} - entries.keys():
        parser.error(f"not in this suite: {', '.join(sorted(unknown))}")
    names = args.names or list(entries)
    tally, allowed = Counter(), 0
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = pool.map(partial(outcome, check), (entries[name] | {"quick": args.quick} for name in names))
        for name, (verdict, reason, seconds) in zip(names, outcomes, strict=True):
            tally[verdict] += 1
            allowed += verdict == "refused" and name in args.may_refuse
            print(f"{verdict:8}{name:40}{seconds:6.1f} s  {reason[-160:]}", flush=True)
    misses = ", ".join(f"{tally[verdict]} {verdict}" for verdict in ("refused", "wrong", "crashed"))
    print(f"{args.suite}: {tally['ok']} of {len(names)} ok, {misses}")
    floor = len(names) - allowed if args.at_least is None else args.at_least
    return int(bool(tally["wrong"] or tally["crashed"]) or tally["ok"] < max(floor, 1))


if __name__ == "__main__":
    sys.exit(main())
