"""What the benchmarks share: the models, the peers' environments, timing a whole process, and printing a table."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

CORPUS = Path(__file__).parent.parent.parent / "shared" / "corpus"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "graph-inspector"
INSPECTOR = [sys.executable, "-m", "inspector"]

# Installed packages have their bytecode compiled. Let a clone keep its own, or it is timed compiling itself.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For the peers too.


def corpus_model(kind, name):
    """The path of a corpus model (`kind` is onnx or caffe), rebuilt once with its weights and inputs.npz beside it."""
    source, folder = CORPUS / kind / name, CACHE / "corpus" / kind / name
    model = folder / ("model.onnx" if kind == "onnx" else "model.prototxt")
    folder.mkdir(parents=True, exist_ok=True)
    from filelock import FileLock  # Not at the top, as a bare Python installs the judges with this module.

    with FileLock(folder / "lock"):  # Tests that run side by side may ask for the same model.
        if not (folder / "ready").exists():
            subprocess.run([sys.executable, "-B", source.parent / "seeded.py", source, folder], check=True)
            if kind == "caffe":
                shutil.copyfile(source / "model.prototxt", model)
            (folder / "ready").touch()
    return model


def hub_model(repository, file):
    """The path of a file from huggingface.co, downloaded once."""
    script = "import sys, huggingface_hub as h; print(h.hf_hub_download(*sys.argv[1:3], local_dir=sys.argv[3]))"
    command = [peer("hub", "huggingface_hub"), "-c", script, repository, file, CACHE / "hub" / repository]
    path = CACHE / "hub" / repository / file
    if not path.exists():
        subprocess.run(command, check=True, stdout=sys.stderr)
    return path


def peer(name, *requirements, python=None):
    """The Python of an environment that has these pip requirements, made once.

    `python` is a version such as "3.7", taken from conda-forge with micromamba; the default is this Python.
    """
    prefix = CACHE / "peers" / name
    executable, record = prefix / "bin" / "python", prefix / "requirements.txt"
    wanted = "\n".join(requirements)
    if not record.exists() or record.read_text() != wanted:
        shutil.rmtree(prefix, ignore_errors=True)
        if python:
            create = ["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", f"python={python}", "pip"]
        else:
            create = [sys.executable, "-m", "venv", prefix]
        subprocess.run(create, check=True, stdout=sys.stderr)
        subprocess.run([executable, "-m", "pip", "install", "-q", *requirements], check=True, stdout=sys.stderr)
        record.write_text(wanted)
    return executable


@dataclass(frozen=True)
class Measure:
    seconds: float
    megabytes: float
    """The peak resident memory of each process, added up."""

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def process(command, *, repeat=3, cwd=None, env=None, statuses=(0,)):
    """The median time and peak memory of a command, as a whole process. It must exit with one of `statuses`."""
    runs = []
    for _ in range(repeat):
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            wrapped = [sys.executable, "-S", Path(__file__).with_name("measure.py"), *map(str, command)]
            status, seconds, peak = subprocess.check_output(wrapped, cwd=cwd, env=env, stderr=log).split()
            if int(status) not in statuses:
                log.seek(0)
                raise RuntimeError(f"{command} exited with {int(status)}:\n{log.read()[-2000:]}")
        runs.append((float(seconds), int(peak) * 1024 / 1e6))
    return Measure(*(statistics.median(column) for column in zip(*runs, strict=True)))


def timed(function, *, repeat=3):
    """The median time of a call, in seconds."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def table(headings, rows):
    """Print a Markdown table."""
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
