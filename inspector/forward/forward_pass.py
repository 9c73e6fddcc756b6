"""One run of a model, whose every tensor can then be looked at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from inspector.base.errors import InputError
from inspector.base.progress import track
from inspector.base.text import count, suggestion
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Failure, Runner, computed
from inspector.forward.kinds import TensorKind, channel_axis, kind_of, lineage
from inspector.forward.nonfinite import NanOrigin, NanTracer
from inspector.forward.spill import Spill
from inspector.forward.statistics import Statistics, is_numeric, statistics_of
from inspector.graph import Graph, Node, Tensor
from inspector.runtimes.images import ImageOptions
from inspector.runtimes.runtime import Arrays, Runtime

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, slots=True)
class TensorSummary:
    """What is remembered of a tensor when its values are not in memory."""

    shape: tuple[int, ...]
    statistics: Statistics
    kind: TensorKind
    channel_axis: int | None
    channels: int
    dead: tuple[int, ...]
    """The channels that are zero everywhere on this input."""


def running_ops(graph: Graph) -> tuple[Node, ...]:
    return tuple(node for node in graph.nodes if not all(graph.tensors[name].is_constant for name in node.writes))


class ForwardPass:
    """A model's activations on one input, as `inspector.activations` gives them.

    A name is that of an op, which stands for its first result, or of a tensor. The ops run one at a time, with none
    fused. Their results wait in a temporary file, so memory follows the model's width and not its depth.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Arrays,
        runtime: Runtime,
        images: ImageOptions | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        self.graph, self.inputs, self.runtime, self.images = graph, inputs, runtime, images
        self.labels = labels
        """The names of the classes, for scores and detections."""
        self.ops = running_ops(graph)
        """Those that depend on the input, in the order in which they ran."""
        self.summaries: dict[str, TensorSummary] = {}
        """By tensor, for the inputs and for every result that is an array of numbers."""
        self.failures: dict[str, str] = {}
        """By op, why it could not run. The ops after it have no values, and are not listed."""
        self.batch = next((len(x) for x in inputs.values() if is_numeric(x) and x.ndim > 1), 1)
        self._attention: dict[str, Node] = {}
        self._lineage, self._spill = lineage(graph), Spill()
        self._failed: dict[str, Failure] = {}
        self._cache = ActivationCache(Runner(graph, runtime), inputs, looks_back=False)
        self._run()

    def _run(self) -> None:
        for name, values in self.inputs.items():
            if is_numeric(values):
                self.summaries[name] = self._summarise(name, values)
        for node in track(self.ops, "Running"):
            for name, value in self._cache.collect((node,), node.writes).items():
                if isinstance(value, Failure):
                    self._failed[name] = value
                    self.failures.setdefault(value.node, value.reason)
                elif is_numeric(value):
                    self.summaries[name] = self._summarise(name, value)
                    self._spill.keep(name, value)
            self._cache.runner.release()

    def _summarise(self, name: str, values: np.ndarray) -> TensorSummary:
        kind, producer = kind_of(self.graph, self._lineage, name, values, self.batch), self.graph.producers.get(name)
        operand = self.summaries.get(producer.inputs[0]) if producer and producer.inputs else None
        before = operand.channel_axis if operand and len(operand.shape) == values.ndim else None
        axis = channel_axis(producer, kind, values.shape, before)
        if axis is None:
            return TensorSummary(values.shape, statistics_of(values), kind, None, 0, ())
        is_alive = (values != 0).any(axis=tuple(other for other in range(values.ndim) if other != axis))
        dead = tuple(np.flatnonzero(~is_alive).tolist())
        return TensorSummary(values.shape, statistics_of(values), kind, axis, values.shape[axis], dead)

    def tensor_name(self, name: str) -> str:
        """An op wins over a tensor of its name, as Caffe's in-place blobs need, but not over an input or output."""
        graph = self.graph
        if (node := graph.by_name.get(name)) and node.writes and name not in (*graph.inputs, *graph.outputs):
            return node.writes[0]
        if name not in graph.tensors and name not in self._attention:
            hint = suggestion(name, dict.fromkeys([*graph.by_name, *graph.tensors]))
            raise InputError(f"{graph.title} has no tensor, and no op with a result, named {name!r}.{hint}")
        return name

    def __getitem__(self, name: str) -> np.ndarray:
        return self.tensor(self.tensor_name(name))

    def tensor(self, name: str) -> np.ndarray:
        """The values of this tensor, even if an op has the same name. Raises RunError if it could not be computed."""
        if name in self._spill:
            return self._spill[name]
        if name in self._attention:
            return self._attend(self._attention[name], name)
        values = computed(self._failed.get(name) or self._cache[self.graph.tensor(name).name])
        return values.copy() if isinstance(values, np.ndarray) and name in self.graph.producers else values

    def attention_name(self, op: str) -> str | None:
        """A name for the weights that a fused attention op uses and does not give. None for any other op."""
        node, name = self.graph.node(op), f"{op} (attention)"
        if not (node.traits.with_attention and (variant := node.traits.with_attention(node, name))):
            return None
        self._attention[name], self._lineage[name] = variant, TensorKind.ATTENTION
        return name

    def _attend(self, variant: Node, name: str) -> np.ndarray:
        part = self.graph.part([self.graph.by_name[variant.name]], ())
        result = Tensor(name, self.graph.tensors[variant.writes[0]].dtype)
        part = replace(part, nodes=(variant,), tensors={**part.tensors, name: result}, outputs=(name,))
        feeds = {read: self.tensor(read) for read in part.inputs}
        values = computed(Runner(part, self.runtime).run((variant,), feeds)[name])
        self._spill.keep(name, values)
        return values

    def summary(self, name: str) -> TensorSummary:
        return self.tensor_summary(self.tensor_name(name))

    def tensor_summary(self, name: str) -> TensorSummary:
        if name in self.summaries:
            return self.summaries[name]
        if not is_numeric(values := self.tensor(name)):
            raise InputError(f"{name!r} is not an array of real numbers.")
        return self.summaries.setdefault(name, self._summarise(name, values))

    def statistics(self, name: str) -> Statistics:
        return self.summary(name).statistics

    def dead_channels(self, name: str) -> tuple[int, ...]:
        """The channels that are zero everywhere on this input."""
        return self.summary(name).dead

    @cached_property
    def first_nan(self) -> NanOrigin | None:
        """Where NaN or infinity begins, and why; None if it does nowhere. Ops in `failures` were not checked."""
        known = {name: summary.statistics for name, summary in self.summaries.items()}
        return NanTracer(self._cache.runner, known, self.tensor).first()

    @property
    def ok(self) -> bool:
        """Whether every op ran, none made NaN or infinity, and the outputs are finite."""
        return not (self.failures or self.first_nan or self._spoiled_constants())

    def _spoiled_constants(self) -> list[str]:
        """Outputs that are not finite though no op that ran wrote them."""
        ran = {name for node in self.ops for name in node.writes}
        others = [name for name in self.graph.outputs if name not in ran and is_numeric(self.tensor(name))]
        return [name for name in others if not self.tensor_summary(name).statistics.is_finite]

    @property
    def finding(self) -> str:
        """What `run --check` prints."""
        lines = [str(self.first_nan)] if self.first_nan else []
        lines += [
            f"The output {name!r} holds NaN or infinity before any op runs." for name in self._spoiled_constants()
        ]
        lines += [f"{op} could not run, so what follows it is not checked. {why}" for op, why in self.failures.items()]
        return "\n".join(lines) or f"None of the {count(len(self.ops), 'op')} makes NaN or infinity."

    def plot(self, name: str, *, item: int = 0, channel: int | None = None, ax: Any = None) -> "Figure":
        """The picture that suits the tensor, for one `item` of the batch. `channel` shows one map or head alone."""
        from inspector.drawing.activations.figures import picture_figure

        return picture_figure(self, self.tensor_name(name), item, channel, ax)

    def histogram(self, name: str, *, ax: Any = None) -> "Figure":
        from inspector.drawing.activations.figures import histogram_figure

        return histogram_figure(self.statistics(name), name, ax)

    def close(self) -> None:
        """Give back the temporary file now. A tensor that is asked for later is computed again."""
        self._spill.close()
        self._cache.runner.release()

    def __repr__(self) -> str:
        return f"<Activations of {self.graph.title!r} on {self.runtime.describe()}. {self.finding}>"
