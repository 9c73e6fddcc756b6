"""The programs that converted nets are run in."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks.score.judging import JUDGES
from inspector import formats, runtimes


class PPQ:
    """PPQ's importer and executor, in a process of their own. It has the `run` of a runtime."""

    def __init__(self):
        command = [os.environ["PPQ_PYTHON"], Path(__file__).with_name("ppq_worker.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, text=True, **pipes)

    def run(self, graph, inputs):
        with tempfile.TemporaryDirectory() as folder:
            formats.write(graph, Path(folder, "net.prototxt"))
            np.savez(Path(folder, "inputs.npz"), **inputs)
            print(folder, file=self.process.stdin, flush=True)
            error = json.loads(self.process.stdout.readline())
            assert error is None, f"PPQ fails: {error}"
            return dict(np.load(Path(folder, "outputs.npz")))

    def close(self):
        self.process.communicate()


class Importer:
    """Rockchip's or MNN's importer and runtime, called as in `benchmarks.score`. It has the `run` of a runtime."""

    def __init__(self, name):
        variable, script = JUDGES[name]
        command = [os.environ[variable], Path(__file__).with_name("importer_worker.py"), script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.name, self.process = name, subprocess.Popen(command, text=True, **pipes)

    def run(self, graph, inputs):
        # Rockchip's outputs have no names, so its judge tells them apart by the interpreter's values.
        roughly = runtimes.get("numpy").run(graph, inputs)
        # It also drops the inputs that no output needs.
        needed = graph.cut(outputs=graph.outputs).inputs if self.name == "rknn" else graph.inputs
        fed = [name for name in graph.inputs if name in needed]
        with tempfile.TemporaryDirectory() as folder:
            formats.write(graph, Path(folder, "out.prototxt"))
            np.savez(Path(folder, "inputs.npz"), **{name: inputs[name] for name in fed})
            np.savez(Path(folder, "want.npz"), **roughly)
            print(folder, file=self.process.stdin, flush=True)
            status = int(self.process.stdout.readline())
            assert not status, f"{self.name} ends with {status}: {Path(folder, 'log.txt').read_text(errors='replace')}"
            got = np.load(Path(folder, "got.npz"))
            assert roughly.keys() <= got.keys(), f"{self.name} gives the outputs {list(got)}"
            return {name: got[name].reshape(y.shape) for name, y in roughly.items()}

    def close(self):
        self.process.communicate()


def run(conversion, inputs, judge):
    """The outputs of the converted net. Whatever their types in the source, its inputs are float32."""
    conversion.check_complete()
    net = conversion.result
    return judge.run(net, {name: np.reshape(inputs[name], net.tensors[name].dims).astype("f") for name in net.inputs})


def assert_close(got, wanted, tolerance=1e-4):
    """Each output has the right shape, and errors within this share of its largest magnitude."""
    for name, values in wanted.items():
        assert got[name].shape == values.shape, name
        np.testing.assert_allclose(got[name], values, rtol=0, atol=tolerance * abs(values).max() + 1e-6, err_msg=name)


def judged(target, judge):
    """Test parameters for a target and the program that runs it, skipped where that is absent."""
    return pytest.param(target, judge, marks=[] if judge == "numpy" else [getattr(pytest.mark, judge)])


def misjudged(conversion, judge):
    """PPQ imports ArgMax, but its executor then gives the values in place of their indices."""
    return isinstance(judge, PPQ) and any(node.op == "ArgMax" for node in conversion.result.nodes)
