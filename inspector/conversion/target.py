"""What a model is converted for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from inspector.base.errors import InputError
from inspector.base.plugins import Plugins
from inspector.conversion.builder import Builder
from inspector.conversion.preparation import Pass, drop_unused, expand, fold_constants, is_constant
from inspector.conversion.registry import ANY_OP, Refusal, Registry, Rule, load_builtins
from inspector.conversion.steps import Step
from inspector.graph import FORMATS, Graph, Node

if TYPE_CHECKING:
    from inspector.conversion.conversion import Conversion


class Limit(NamedTuple):
    """Something that one of a target's ops cannot do, or does differently."""

    layer: str
    """The op's type, or "*" for every op."""
    reason: str
    """It completes the sentence "The Pooling of this target ..."."""
    allows: Callable[[Mapping[str, Any], Sequence[Any]], bool]
    """Takes the op's attributes and the shapes of its operands."""

    def is_broken_by(self, attrs: Mapping[str, Any], shapes: Sequence[Any]) -> bool:
        try:
            return not self.allows(attrs, shapes)
        except (LookupError, TypeError) as error:
            raise Refusal(
                f"The target's limit {self.reason!r} fails on it with {type(error).__name__}: {error}.",
                f"Correct the limit. It got the shapes {list(shapes)}, and {', '.join(attrs) or 'no attributes'}.",
            ) from error


@dataclass(frozen=True, kw_only=True)
class Target(ABC):
    """Each format's subclass adds, as data, what its targets have and lack."""

    format: ClassVar[str]
    example: ClassVar[str] = "b.copy({operand})"
    """A call that emits one of its ops, for the outline of a new rule."""
    name: str
    description: str = ""
    passes: tuple[Pass, ...] = (expand, fold_constants, drop_unused)
    """What is done to the model, in order, before the rules run."""
    rules: Registry | None = None
    """Its own rules, which come before the built-in ones and after a user's."""
    runtime: str = ""
    """The runtime that its files are for. Where that is installed, verification also runs the whole file on it."""
    outputs_are_layers: bool = False
    """Whether results are asked for by layer. Each output then gets a layer of its name, and spare tops do no harm."""
    precision: np.dtype | None = None
    """The narrow float type that it converts to. Its outputs are then held to a signal-to-noise ratio."""
    min_snr: float | None = None
    """That ratio, in dB, if it is not the type's default."""

    def with_data(self, inputs: Any = None, min_snr: float | None = None) -> Self:
        """This target for these inputs and this ratio. Only one that lowers the precision depends on them."""
        if min_snr is not None:
            raise InputError(f"A signal-to-noise ratio (--min-snr) is for targets of low precision, not {self.name!r}.")
        return self

    def with_options(self, *, opset: int | None = None, ops: Any = None, simplify: bool = True) -> Self:
        """This target as the options of `convert` change it. A subclass that has any of them overrides this."""
        for option, is_given in (("An opset", opset is not None), ("An op list", ops is not None)):
            if is_given:
                raise InputError(f"{option} is not an option of the target {self.name!r}.")
        if not simplify:
            raise InputError(f"Simplification cannot be turned off for {self.name!r}.")
        return self

    def shaped(self, graph: Graph) -> Graph:
        """The graph with its input axes made fixed or dynamic as this target needs, and a note for each change."""
        return graph

    def expands(self, graph: Graph, node: Node, rule: Rule | None) -> bool:
        """Whether the op is to be replaced by its body, if it has one."""
        return rule is None or rule.key.op == ANY_OP or FORMATS[graph.format].is_expandable(graph, node)

    def foldable(self, graph: Graph, nodes: Sequence[Node]) -> list[Node]:
        """Those of the nodes that constant folding removes."""
        return [node for node in nodes if is_constant(graph, node)]

    def revised(self, result: Graph, steps: Sequence[Step]) -> Self | None:
        """The target to convert for again, if this result has a pattern that its runtime is known to get wrong."""
        return None

    def finished(self, conversion: "Conversion") -> "Conversion":
        """The conversion after any work that needs the whole result, such as choosing each op's precision."""
        return conversion

    @abstractmethod
    def builder(self, source: Graph, rules: Registry) -> Builder: ...


TARGETS: Plugins[Target] = Plugins("target", Target)


def add_target(target: Target) -> Target:
    """Make a target known by its name, to `convert`, the commands and the views."""
    return TARGETS.add(target)


def targets(*formats: str) -> list[Target]:
    """The known targets of these formats, or of all."""
    load_builtins(*formats or FORMATS)
    order = {name: place for place, name in enumerate(formats or FORMATS)}
    known = (target for target in TARGETS.usable() if target.format in order or not formats)
    return sorted(known, key=lambda target: order.get(target.format, len(order)))


def find_target(target: str | Target) -> Target:
    """The target of this name."""
    if isinstance(target, Target):
        return target
    # Importing a format's rules takes time, and the built-in targets are named after their formats.
    prefix = str(target).partition("-")[0]
    load_builtins(prefix)
    if all(known.name != target for known in TARGETS.loaded()):
        load_builtins(*FORMATS)
    return TARGETS[target]
