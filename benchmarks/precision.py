"""float16 conversion, ranking and mixing beside AutoCast, AIMET and NNCF, in CPU seconds of whole processes.

`python -m benchmarks.precision [--cases FOLDER] [float16] [ranking] [mix]`

The cases are built by the corpus's `precision/make.py`, and each result is judged by its `score_precision.py`.
"""

import argparse
import json
import os
import resource
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from benchmarks import harness

TOOLS = harness.CORPUS / "precision"
TOP, AIM = 3, 24
AUTOCAST = ("onnx", "onnxruntime", "onnx-graphsurgeon", "polygraphy", "onnxscript", "onnxslim", "onnxconverter-common")
PEERS = {
    "autocast": ("torch==2.13.0", "nvidia-modelopt", *AUTOCAST, "lief"),
    "aimet": ("torch==2.13.0", "aimet-onnx", "onnxruntime"),
    "nncf": ("nncf", "onnx", "onnxruntime"),
}
os.environ["NNCF_CI"] = "1"  # It switches NNCF's telemetry off.

PEER_START = """
import json, sys, numpy as np, onnx, onnxruntime
feed = dict(np.load("inputs.npz"))
def run(model): return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
def snr(got): return float(10 * np.log10(np.sum(want**2) / max(np.sum((want - got) ** 2), 1e-30)))
"""
SCRIPTS = {
    "autocast": """
from modelopt.onnx.autocast import convert_to_mixed_precision
onnx.save(convert_to_mixed_precision("a.onnx", keep_io_types=True, calibration_data="inputs.npz"), sys.argv[1])
""",
    "aimet": """
import aimet_onnx
model = onnx.load("a.onnx")
want = run(model)
sim = aimet_onnx.QuantizationSimModel(model, dummy_input=feed, config_file="default")
sim.compute_encodings([feed])
found = aimet_onnx.analyze_per_layer_sensitivity(sim, lambda session: snr(session.run(None, feed)[0]))
json.dump(sorted(found, key=found.get), open(sys.argv[1], "w"))
""",
    "nncf": f"""
import nncf
from nncf.quantization.advanced_parameters import AdvancedQuantizationParameters, QuantizationParameters
model = onnx.load("a.onnx")
want, data = run(model), nncf.Dataset([feed])
def validate(model, _): return min(snr(run(model)), 100.0), None
per_tensor = AdvancedQuantizationParameters(weights_quantization_params=QuantizationParameters(per_channel=False))
options = dict(max_drop=100 - {AIM}, advanced_quantization_parameters=per_tensor)
onnx.save(nncf.quantize_with_accuracy_control(model, data, data, validate, **options), sys.argv[1])
""",
}
RANKING = """
import json, sys, inspector
found = inspector.sensitivity("a.onnx", "b.onnx", "inputs.npz")
json.dump([name for names, _ in found for name in names], open(sys.argv[1], "w"))
"""


def cpu_seconds(command, folder):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=sys.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def rows_of(job, case, judge, out):
    """The name and command of each tool, and a function that describes what it wrote."""
    ours, given = harness.INSPECTOR, ["--inputs", "inputs.npz"]

    def peer(name):
        return [harness.peer(name, *PEERS[name]), "-c", PEER_START + SCRIPTS[name], out]

    def model():
        written = onnx.load(out)
        return f"{case.snr(written, case.heldout):.1f} dB held out, {case.cost(written)[0]:.0%} in low precision"

    def ranking():
        freed = judge["Roundings"](case.a, case.b).without(json.loads(out.read_text()), TOP)
        return f"{case.snr(freed, case.heldout):.1f} dB held out, without the worst {TOP}"

    if job == "float16":
        convert = [*ours, "convert", "a.onnx", "--to", "onnx-float16", "-o", out, *given]
        return [
            ("ours, unverified", [*convert, "--no-verify"]),
            ("ours", convert),
            ("AutoCast", peer("autocast")),
        ], model
    if job == "ranking":
        return [("ours", [sys.executable, "-c", RANKING, out]), ("AIMET", peer("aimet"))], ranking
    return [
        ("ours", [*ours, "mix", "a.onnx", "b.onnx", "--min-snr", AIM, "-o", out, *given]),
        ("NNCF", peer("nncf")),
    ], model


def main():
    jobs = {"float16": "t5_fp16", "ranking": "resnet18_qdq", "mix": "resnet18_qdq"}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    parser.add_argument("--cases", type=Path, default=harness.CACHE / "precision")
    args, judge, rows = parser.parse_args(), runpy.run_path(str(TOOLS / "score_precision.py")), []
    for job in args.jobs:
        folder = args.cases / jobs[job]
        if not (folder / "spec.json").exists():
            subprocess.run([sys.executable, "-B", TOOLS / "make.py", jobs[job], folder], check=True)
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "out.onnx")
            tools, describe = rows_of(job, judge["Case"](folder), judge, out)
            for name, command in tools:
                out.unlink(missing_ok=True)
                rows.append([job, name, f"{cpu_seconds(command, folder):.1f}", describe()])
    harness.table(["Job", "Tool", "CPU seconds", "Result"], rows)


if __name__ == "__main__":
    main()
