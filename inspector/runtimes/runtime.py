"""What every runtime is: something that runs a graph and yields its tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from inspector.base.errors import RunError
from inspector.graph import Graph

Arrays = Mapping[str, np.ndarray]

Session = Callable[[Arrays], Iterator[tuple[str, np.ndarray]]]
"""Takes a model's inputs by name, and yields (name, values) for each tensor that it was opened for.

It can be called again, and never writes to its inputs. When it stops midway it raises RunError, after yielding what
it has. What it holds is freed with it.
"""

WholeModel = Callable[[Arrays], dict[str, np.ndarray]]
"""Takes a model's inputs, and gives the outputs that its ops compute. Its RunErrors hold only what the runtime said."""


class Runtime(ABC):
    name: str
    """What users call it: the argument of `runtimes.get` and `--runtime`."""
    formats: tuple[str, ...]
    optimises = True
    """Whether a whole model may run otherwise than its ops do one by one: fused, say, or in shared memory."""
    needs_context = False
    """Whether it may reject or miscompute a lone op that it gets right within a model."""
    precision: np.dtype | None = None
    """The type that it computes float32 ops in, if that is a coarser one."""
    runs_in_background = False
    """Whether a whole model may run on another thread while the same runtime runs single ops."""

    def describe(self) -> str:
        """The name and version, as reports give them."""
        return self.name

    def absence(self) -> str | None:
        """Why it cannot be used on this machine and how to get it, or None when it can."""
        return None

    def supports(self, graph: Graph) -> bool:
        """Whether it has all the graph's ops. Only then is it chosen by default."""
        return True

    def hazard(self, graph: Graph) -> str | None:
        """A known reason why it may get the whole model wrong on this machine, for a report to give if it does."""
        return None

    def variants(self) -> list["Runtime"]:
        """What `runtimes.every` lists for it: itself, and the same runtime on any other devices here."""
        return [self]

    @abstractmethod
    def open(self, graph: Graph, tensors: Sequence[str] | None = None) -> Session:
        """Prepare to compute `tensors`, by default the graph's outputs. Raises RunError if it rejects the graph."""

    def open_whole(self, graph: Graph) -> WholeModel:
        """Load the model as this runtime's users do: from its own file, with fusions on and no further outputs."""
        session = self.open(graph, [name for name in graph.outputs if name in graph.producers])
        return lambda inputs: dict(session(inputs))

    def run(self, graph: Graph, inputs: Arrays, tensors: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        return dict(self.open(graph, tensors)(inputs))

    def profile(self, graph: Graph, inputs: Arrays, repeat: int) -> list[tuple[str, float]]:
        """The name of each op and the seconds that it took, for each of `repeat` runs."""
        raise RunError(f"{graph.title}: it runs on {self.describe()}, which cannot time single ops.")
