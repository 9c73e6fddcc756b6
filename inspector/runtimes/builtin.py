"""The ONNX runtimes that are always installed: onnxruntime, and ONNX's reference evaluator."""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx

from inspector.base.errors import RunError
from inspector.graph import Graph
from inspector.runtimes.engines import ort, saturation
from inspector.runtimes.engines.old_releases import first_fault
from inspector.runtimes.runtime import Arrays, Runtime, WholeModel
from inspector.runtimes.staging import Loaded, StagedRuntime, fitted
from inspector.schemas import reference_ops

_REMOTE = {"AzureExecutionProvider"}
"""It sends tensors to a web service."""


class OnnxRuntime(StagedRuntime):
    """Runs each op as it is written, unless it is `optimised`."""

    formats = ("onnx",)
    title = "onnxruntime"

    def __init__(self, provider: str = ort.CPU, *, optimised: bool = False) -> None:
        if provider in _REMOTE:
            raise RunError(f"{provider} runs models on another machine, and is never used.")
        self.provider, self.optimised = provider, optimised
        self.runs_in_background = provider == ort.CPU
        self.device = provider.removesuffix("ExecutionProvider")
        self.name = "onnxruntime" + f"-{self.device.lower()}" * (provider != ort.CPU) + "-optimised" * optimised
        if optimised:
            self.stage_bytes = sys.maxsize

    def describe(self) -> str:
        return f"onnxruntime {ort.process().about()['version']} ({self.device}{', optimised' * self.optimised})"

    def supports(self, graph: Graph) -> bool:
        return not reference_ops(graph) and ort.can_run(graph) and not self._fault(graph)

    def _fault(self, graph: Graph) -> RunError | None:
        version = ort.process().about()["version"]
        if found := first_fault(graph, version):
            return RunError(f"release {version} gets {found[1]} wrong; use 1.31 or newer", found[0].name)
        return None

    def variants(self) -> list[Runtime]:
        if self.optimised or self.provider != ort.CPU:
            return [] if self is OPTIMISED else [self]
        others = (name for name in ort.process().about()["providers"] if name not in (ort.CPU, *_REMOTE))
        return [self, *map(OnnxRuntime, others)]

    def load(self, graph: Graph) -> Loaded:
        if fault := self._fault(graph):
            raise fault
        if self.provider == ort.CPU and not self.optimised:
            graph = saturation.exact(graph)
        return ort.GraphSession(graph, self.provider, optimised=self.optimised)

    def hazard(self, graph: Graph) -> str | None:
        return saturation.CAUSE if self.provider == ort.CPU and saturation.may_saturate(graph) else None

    def open_whole(self, graph: Graph) -> WholeModel:
        self.check(graph)
        if fault := self._fault(graph):
            raise fault
        session = ort.FileSession(graph, self.provider)
        return lambda inputs: dict(zip(session.outputs, session(inputs), strict=True))

    def profile(self, graph: Graph, inputs: Arrays, repeat: int) -> list[tuple[str, float]]:
        self.check(graph)
        values = fitted(graph, inputs)
        # Some versions put the nodes' names into their JSON unescaped.
        numbered = replace(graph, nodes=tuple(replace(node, name=f"op{at}") for at, node in enumerate(graph.nodes)))
        names = {f"op{at}_kernel_time": node.name for at, node in enumerate(graph.nodes)}
        with tempfile.TemporaryDirectory() as folder:
            try:
                loaded = ort.GraphSession(numbered, self.provider, profile=str(Path(folder, "profile")))
                for _ in range(repeat):
                    loaded(values)
            except RunError as error:
                raise RunError(f"{graph.title}: onnxruntime cannot run the model: {error}.") from error
            events = json.loads(Path(loaded.net.call("end_profile")).read_bytes())
        return [(names[event["name"]], event["dur"] / 1e6) for event in events if event["name"] in names]


OPTIMISED = OnnxRuntime(optimised=True)


class Reference(StagedRuntime):
    """Slow, but it has every op of the newest opset, and runs those that users declare."""

    name = "reference"
    formats = ("onnx",)
    title = "the reference evaluator"
    optimises = False

    def describe(self) -> str:
        return f"ONNX's reference evaluator {onnx.__version__}"

    def load(self, graph: Graph) -> Loaded:
        from inspector.runtimes.engines import reference

        return reference.load(graph, reference_ops(graph))
