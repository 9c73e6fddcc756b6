"""One op of a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from inspector.graph.format import FORMATS
from inspector.graph.traits import Traits


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong with an op or a model, found when it was opened."""

    reason: str
    way_out: str = ""
    blocks: bool = True
    """Whether it stops running and converting. A complaint that does not is only shown."""
    is_certain: bool = True
    """False for a problem in a branch that may never be taken."""

    def __str__(self) -> str:
        return f"{self.reason} {self.way_out}".strip()


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    name: str
    """Unique in its graph, and never empty."""
    op: str
    inputs: tuple[str, ...]
    """Tensor names in operand order, with "" for an optional operand that is left out."""
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """The attributes that the file sets, under the format's own names, as plain Python values."""
    domain: str = ""
    weights: tuple[str, ...] = ()
    """Constants that the op owns apart from its operands: a Caffe layer's blobs."""
    captures: tuple[str, ...] = ()
    """Tensors that the bodies of an If, Loop or Scan read from around them."""
    position: int = -1
    """Its index among the ops in the file."""
    label: str | None = None
    """The name in the file, where that is empty or not unique."""
    scope: tuple[str, ...] = ()
    """The nested modules that it came from, where the exporter recorded them."""
    problems: tuple[Problem, ...] = ()
    native: Any = None
    """The format's own record of the op. The names above win over any in it, so `dataclasses.replace` can rewire."""
    format: str = ""
    """That of its graph, which fills it in where it is left out."""
    acts_as: str = ""
    """The op whose traits it has, where its own type does not tell them, as with Caffe's Python layers."""

    @property
    def traits(self) -> Traits:
        return FORMATS[self.format].traits[self.acts_as or self.op]

    @property
    def file_name(self) -> str:
        return self.name if self.label is None else self.label

    @property
    def reads(self) -> tuple[str, ...]:
        """Every tensor that the op needs."""
        return tuple(filter(None, (*self.inputs, *self.weights, *self.captures)))

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(filter(None, self.outputs))

    @property
    def blocking(self) -> tuple[Problem, ...]:
        """The problems that stop it from being run or converted."""
        return tuple(problem for problem in self.problems if problem.blocks)

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.op}>"
