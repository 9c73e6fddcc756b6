"""What a model is converted for."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.conversion.builder import Builder
from inspector.conversion.preparation import Pass, drop_unused, expand, fold_constants, is_constant
from inspector.conversion.registry import ANY_OP, Registry, Rule
from inspector.graph import Graph, Node


@dataclass(frozen=True, kw_only=True)
class Target(ABC):
    """Each format's subclass adds, as data, what its targets have and lack."""

    format: ClassVar[str]
    name: str
    description: str = ""
    passes: tuple[Pass, ...] = (expand, fold_constants, drop_unused)
    """What is done to the model, in order, before the rules run."""
    rules: Registry | None = None
    """Its own rules, which come before the built-in ones and after a user's."""

    def shaped(self, graph: Graph) -> Graph:
        """The graph with its input axes made fixed or dynamic as this target needs, and a note for each change."""
        return graph

    def expands(self, graph: Graph, node: Node, rule: Rule | None) -> bool:
        """Whether the op is to be replaced by its body, if it has one."""
        from inspector.formats import onnx

        return rule is None or rule.key.op == ANY_OP or onnx.is_expandable(graph, node)

    def foldable(self, graph: Graph, nodes: Sequence[Node]) -> list[Node]:
        """Those of the nodes that constant folding removes."""
        return [node for node in nodes if is_constant(graph, node)]

    @abstractmethod
    def builder(self, source: Graph, rules: Registry) -> Builder: ...


_TARGETS: dict[str, Target] = {}


def add_target(target: Target) -> Target:
    """Make a target known by its name, to `convert` and to the views."""
    _TARGETS[target.name] = target
    return target


def targets(*formats: str) -> list[Target]:
    """The known targets of these formats, or of all."""
    formats = formats or ("onnx", "caffe")
    for name in formats:
        importlib.import_module(f"inspector.conversion.to_{name}")
    return [target for name in formats for target in _TARGETS.values() if target.format == name]


def find_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    # Importing a format's rules takes time, so the likelier one is searched first.
    for format in ("onnx", "caffe") if target == "onnx" else ("caffe", "onnx"):
        for known in targets(format):
            if known.name == target:
                return known
    hint = suggestion(str(target), _TARGETS)
    raise InputError(f"There is no target named {target!r}.{hint} The targets are {', '.join(_TARGETS)}.")
