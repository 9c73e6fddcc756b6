"""What a model format supplies, and the formats by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inspector.base.errors import InputError
from inspector.base.plugins import Plugins
from inspector.graph.traits import TraitTable

if TYPE_CHECKING:
    from inspector.graph.graph import Graph
    from inspector.graph.node import Node
    from inspector.graph.quantization import Dequantized, Quantizer
    from inspector.graph.tensor import Tensor

InputShapes = Mapping[str, Sequence[int | str]]


class Format(ABC):
    """A subclass sets `name`, `title` and `suffixes`, and defines `read` and `with_shapes`. The rest is optional."""

    name: str
    """What `Graph.format` holds."""
    title: str
    """What messages call it."""
    suffixes: tuple[str, ...]
    """Those of its files, in lower case: the main file's, and then those of the companions that share its stem."""
    traits = TraitTable()
    only_float32 = False
    """Whether every tensor is float32, whatever it holds."""
    reshapes_to_inputs = False
    """Whether a model takes inputs of any shape, so that the shapes in its file are only defaults."""
    is_view_only = False
    """Whether its graphs only record one run, so that the view offers no way to convert, edit or run them."""
    runtimes: tuple[str, ...] = ()
    """The default runtime is the first of these that supports a model. With none, any of the format's will do."""
    strict_runtimes: tuple[str, ...] = ()
    """Those that come before `runtimes` when a conversion is verified."""
    rounding_runtime = ""
    """The runtime that rounds every float16 tensor as a GPU does, if the default one does not."""
    usual_source = ""
    """The format that a rule to this one converts from, unless it says otherwise. By default, the first one known."""
    unknown_op_advice = ""
    """A sentence on how to make an op that the reader does not know run, so that it can be compared."""

    @abstractmethod
    def read(self, path: Path, /) -> "Graph":
        """The model in a file, with the type and shape of every tensor. Raises InputError for a bad file."""

    @abstractmethod
    def with_shapes(self, graph: "Graph", shapes: InputShapes) -> "Graph":
        """The same model, with every shape inferred again for these input shapes."""

    def with_given_shapes(self, graph: "Graph", shapes: InputShapes) -> "Graph":
        """As `with_shapes`, for shapes that the user asks for."""
        return self.with_shapes(graph, shapes)

    def with_attribute(self, graph: "Graph", node: "Node", name: str, value: Any) -> "Graph":
        """The model with an op's attribute set, or removed for None. Shapes are inferred again afterwards."""
        attrs = {key: item for key, item in {**node.attrs, name: value}.items() if item is not None}
        return graph.with_node(node, replace(node, attrs=attrs))

    def with_weights(self, graph: "Graph") -> "Graph":
        """The model with its problems brought up to date for the weights that differ from those in `graph.basis`."""
        return graph

    def with_input_renamed(self, graph: "Graph", old: str, new: str) -> "Graph":
        """The model with `graph.native` made ready for an input's new name."""
        return graph

    def synced(self, graph: "Graph") -> tuple["Node", ...]:
        """The nodes after `dataclasses.replace`. Define it if `node.native` must follow an op's type and attributes."""
        return graph.nodes

    def write(self, graph: "Graph", path: Path) -> None:
        """Write the main file to `path`, and any others beside it."""
        raise InputError(f"{graph.title}: models in {self.title} format cannot be written.")

    def validate(self, path: Path) -> None:  # noqa: B027
        """Raise InputError if the format's own checker rejects a written model."""

    def companions(self, path: Path) -> list[Path]:
        """The files that would be read with this main file, whether or not they exist."""
        return [path.with_suffix(suffix) for suffix in self.suffixes[1:]]

    def dump_name(self, graph: "Graph", node: "Node", tensor: str) -> str:
        """What vendors' tools call this output of the op when they dump it."""
        return tensor

    def bodies(self, graph: "Graph", node: "Node") -> Mapping[str, "Graph"]:
        """The subgraphs of an op, by name."""
        return {}

    def captures(self, node: "Node") -> tuple[str, ...]:
        """What the op's subgraphs call each of `node.captures`."""
        return node.captures

    def meaning(self, graph: "Graph", node: "Node") -> str:
        """What the op does, as a clause, where that depends on the model's version and not only on the op."""
        return ""

    def is_expandable(self, graph: "Graph", node: "Node") -> bool:
        """Whether the op is a call, a fixed branch or a short loop, which a conversion may inline or unroll."""
        return False

    def expand(self, graph: "Graph", node: "Node") -> "Graph | None":
        """The ops that stand for this one, reading and writing its tensors, if the format defines any."""
        return None

    def upgraded(self, graph: "Graph") -> "Graph":
        """The model as conversions take it: one in an obsolete version of the format is rewritten in a later one."""
        return graph

    def version(self, graph: "Graph") -> int | None:
        """The version of the format's ops that the model uses, as a conversion's `opset`."""
        return None

    def dequantized(self, graph: "Graph") -> "Dequantized | None":
        """A low-precision model as float ops and their roundings, if the format has such models."""
        return None

    def recoded(
        self, name: str, source: "Tensor", result: "Tensor", quantizer: "Quantizer | None"
    ) -> "tuple[list[Node], list[Tensor]]":
        """The ops, and their constants, that quantize, dequantize, cast or copy one tensor into another."""
        raise InputError(f"Models in {self.title} format have one precision only.")

    def fence(self, name: str, source: str, result: str) -> "Node":
        """An op that copies a tensor, and that runtimes fuse nothing across."""
        raise InputError(f"Models in {self.title} format have one precision only.")

    def node_text(self, graph: "Graph", node: "Node") -> str:
        """The op as the format writes it, without bulk weights."""
        settings = [f"{key}={value!r}" for key, value in node.attrs.items()]
        return f"{', '.join(node.writes)} = {node.op}({', '.join([*node.reads, *settings])})"


FORMATS: Plugins[Format] = Plugins("format", Format)
