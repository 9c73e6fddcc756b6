"""Running and drawing one model."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from inspector import formats
from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, check_replaceable
from inspector.base.lazy import is_a
from inspector.graph import Graph

if TYPE_CHECKING:
    from onnx import ModelProto

    from inspector.comparison import Report
    from inspector.conversion import Conversion
    from inspector.forward.forward_pass import ForwardPass
    from inspector.runtimes.images import ImageOptions
    from inspector.runtimes.runtime import Runtime

    Model = Graph | PathLike | ModelProto


def as_graph(model: "Model") -> Graph:
    return model.refreshed if isinstance(model, Graph) else formats.load(model)


def run(
    model: "Model", inputs: Any = None, *, all_layers: bool = False, runtime: "str | Runtime | None" = None
) -> dict[str, np.ndarray]:
    """The model's outputs by name; with `all_layers`, every op's as `<position in the file>:<output name>`.

    `inputs` is anything that `read_inputs` takes, and defaults to seeded ones. The results of several samples are
    stacked along a new first axis.
    """
    from inspector import runtimes
    from inspector.runtimes.filling import filling_notes
    from inspector.runtimes.inputs import read_inputs, seeded_inputs

    graph = as_graph(model)
    graph.check_usable()
    samples = [seeded_inputs(graph)] if inputs is None else read_inputs(graph, inputs)
    for note in filling_notes(samples):
        warnings.warn(note, stacklevel=2)
    keys = _layer_keys(graph) if all_layers else {name: graph.tensors[name].file_name for name in graph.outputs}
    session = runtimes.choose(graph, runtime).open(graph, list(keys))
    results = [dict(session(sample)) for sample in samples]
    if len(results) == 1:
        return {key: results[0][name] for name, key in keys.items()}
    return {key: _stacked(graph, name, [result[name] for result in results]) for name, key in keys.items()}


def activations(
    model: "Model",
    inputs: Any = None,
    *,
    images: "ImageOptions | None" = None,
    labels: Sequence[str] = (),
    sample: int = 0,
    runtime: "str | Runtime | None" = None,
) -> "ForwardPass":
    """Run the model once, and give every op's values, with their statistics and pictures, and where NaN begins.

    `inputs` and `images` are as in `read_inputs`; without inputs, seeded ones are used. Of several samples, `sample`
    is the one to run. `labels` name the classes.

    >>> import inspector
    >>> seen = activations(inspector.examples.classifier())
    >>> seen["relu1"].shape, seen.statistics("relu1").least, seen.first_nan
    ((1, 8, 24, 24), 0.0, None)
    """
    from inspector import runtimes
    from inspector.forward.forward_pass import ForwardPass
    from inspector.runtimes.images import ImageOptions, has_pictures
    from inspector.runtimes.inputs import read_inputs, seeded_inputs

    graph = as_graph(model)
    graph.check_usable()
    samples = [seeded_inputs(graph)] if inputs is None else read_inputs(graph, inputs, images)
    if not 0 <= sample < len(samples):
        raise InputError(f"There is no sample {sample}: they run from 0 to {len(samples) - 1}.")
    images = images or (ImageOptions() if has_pictures(inputs) else None)
    return ForwardPass(graph, samples[sample], runtimes.choose(graph, runtime), images, labels)


def _stacked(graph: Graph, name: str, values: list[np.ndarray]) -> np.ndarray:
    if not all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
        raise InputError(f"{graph.title}: {name!r} does not have one shape for all samples. Run them one at a time.")
    return np.stack(values)


def _layer_keys(graph: Graph) -> dict[str, str]:
    """By tensor. Ops that are in no file are left out, unless the whole graph is in none, as after a conversion."""
    placed = [(node.position, node) for node in graph.nodes if node.position >= 0] or list(enumerate(graph.nodes))
    return {name: f"{place}:{graph.tensors[name].file_name}" for place, node in placed for name in node.writes}


def draw(subject: "Model | Conversion | Report", path: PathLike) -> None:
    """Draw a model, a conversion's statuses or a report's errors, as .svg, .png, .pdf or self-contained .html."""
    from inspector.drawing import save_drawing

    if is_a(subject, "inspector.comparison.report", "Report"):
        report = cast("Report", subject)
        check_replaceable(as_path(path), report.files)
        save_drawing(report.a, path, report=report)
    elif is_a(subject, "inspector.conversion.conversion", "Conversion"):
        conversion = cast("Conversion", subject)
        save_drawing(conversion.source, path, conversion=conversion)
    else:
        save_drawing(as_graph(cast("Model", subject)), path)
