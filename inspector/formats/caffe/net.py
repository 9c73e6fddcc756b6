"""What a Caffe graph keeps in `graph.native`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from inspector.formats.caffe.caffemodel import StoredLayer
from inspector.formats.caffe.definition import Definition
from inspector.formats.caffe.inputs import Input
from inspector.graph import Graph, OpenedFile


def outline(graph: Graph) -> object:
    """Equal for two graphs that are wired alike under the same names."""
    return graph.inputs, graph.outputs, [(node.name, node.position, node.inputs, node.outputs) for node in graph.nodes]


def contents(graph: Graph) -> object:
    """Equal for two graphs whose layers have the very same settings and blobs."""
    return [(node.native, *(graph.tensors[name] for name in node.weights)) for node in graph.nodes]


@dataclass(frozen=True, eq=False)
class Original:
    """All that the files held, so that saving a graph that is still wired as they were loses none of it."""

    definition: Definition
    inputs: Mapping[str, Input]
    outputs: tuple[str, ...]
    """Those that its comments name."""
    spare: tuple[StoredLayer, ...]
    """Stored weights that no layer of the graph took."""
    outline: object
    contents: object
    weights_file: OpenedFile | None
    """The caffemodel, if a saved prototxt would get all its blobs from a plain copy of it."""


@dataclass(frozen=True, eq=False)
class Net:
    dialect: str = "bvlc"
    """The one under whose field numbers it is written."""
    is_settled: bool = False
    """Whether that is known to be its dialect, and is not just the first that fits."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """For each input that is a data layer's label, one number for each item, the input that holds the items."""
    original: Original | None = None
