"""Runs in PPQ's own Python. For each folder named on standard input, it imports the net there and runs it."""

import gc
import json
import sys
from pathlib import Path

answers, sys.stdout = sys.stdout, sys.stderr

import numpy as np  # noqa: E402
import torch  # noqa: E402
from ppq import TorchExecutor  # noqa: E402
from ppq.api import load_caffe_graph  # noqa: E402

torch.set_num_threads(1)
gc.freeze()  # PPQ collects garbage after every layer.
for line in sys.stdin:
    folder = Path(line.strip())
    try:
        graph = load_caffe_graph(str(folder / "net.prototxt"), str(folder / "net.caffemodel"))
        inputs = {
            name: torch.from_numpy(x) for name, x in np.load(folder / "inputs.npz").items() if name in graph.inputs
        }
        results = TorchExecutor(graph, device="cpu").forward(inputs, list(graph.outputs))
        np.savez(folder / "outputs.npz", **{name: y.numpy() for name, y in zip(graph.outputs, results)})  # noqa: B905
        error = None
    except (Exception, SystemExit) as failure:
        error = f"{failure!r} {failure.__cause__ or ''}"
    print(json.dumps(error), file=answers, flush=True)
