"""Comparing anything with anything, and exporting the report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from inspector import comparison
from inspector.api.models import as_graph
from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, files_in
from inspector.base.lazy import is_a
from inspector.comparison import Report
from inspector.comparison.precision.snr import check_min_snr
from inspector.conversion import Conversion
from inspector.runtimes.polygraphy_files import holds_results

if TYPE_CHECKING:
    from torch.nn import Module

    from inspector.api.models import Model
    from inspector.runtimes.runtime import Runtime


def is_dump(other: object) -> bool:
    """Whether this stands for dumped tensors and not for a model."""
    if isinstance(other, str | os.PathLike):
        if Path(other).suffix.lower() == ".json" and holds_results(as_path(other)):
            return True
        return os.path.isdir(as_path(other)) or Path(other).suffix.lower() == ".npz"  # noqa: PTH112 - it never raises
    return isinstance(other, Mapping)


def compare(
    a: "Conversion | Model | Module",
    b: Any = None,
    inputs: Any = None,
    *,
    runtimes: "Sequence[str | Runtime | None]" = (None, None),
    tolerance: float | None = None,
    seed: int = 0,
    pairs: Mapping[str, str] | None = None,
    min_snr: float | None = None,
) -> Report:
    """Compare layer by layer, and name the culprits.

    Give a conversion; or two models; or a model and tensors dumped from a device (an .npz, a folder or a dict); or one
    model and two `runtimes`. `inputs` defaults to seeded ones. `tolerance` is relative to each tensor's scale.
    `pairs` says which tensors or ops of one model stand for which of the other, where the automatic pairing is wrong.
    For a model in float16 or int8, `min_snr` is the signal-to-noise ratio, in dB, that the outputs must reach.

    Or give a PyTorch module and its export, with a tuple or a dict of its arguments. Culprits then name modules.
    """
    if isinstance(runtimes, str) or len(runtimes) != 2:
        raise InputError("Give two runtimes, one for each side; None stands for the default.")
    options: dict[str, Any] = {"runtimes": tuple(runtimes), "tolerance": tolerance, "seed": seed}
    is_module = is_a(a, "torch.nn", "Module")
    if is_a(b, "torch.nn", "Module") or (is_module and (b is None or is_dump(b) or pairs or runtimes[0])):
        raise InputError(
            "A PyTorch module is side A, and a model is side B. Only B takes a runtime, and no pairs apply."
        )
    if min_snr is not None:
        check_min_snr(min_snr)
        if is_dump(b) or is_module:
            raise InputError("--min-snr is for a model in a lower precision. For a dump or a module, give a tolerance.")
        options["min_snr"] = min_snr
    if pairs:
        if isinstance(a, Conversion) or is_dump(b):
            raise InputError("Pairs (--pair) are for two models. A conversion knows its own, and a dump goes by names.")
        options["pairs"] = pairs
    if isinstance(a, Conversion):
        if b is not None:
            raise InputError("A conversion is compared with its own source. Give its data as inputs=.")
        inputs = a.settings.get("inputs") if inputs is None and a.target.precision else inputs
        report = comparison.compare_conversion(a, inputs, **options)
    elif is_module:
        from inspector.pytorch.comparing import compare_module

        report = compare_module(a, as_graph(b), inputs, runtime=runtimes[1], tolerance=tolerance, seed=seed)
    elif is_dump(b):
        dumped = b if isinstance(b, Mapping) else as_path(b)
        report = comparison.compare_dump(as_graph(a), dumped, inputs, runtime=runtimes[0], tolerance=tolerance)
    elif b is None and not any(runtimes):
        raise InputError("Give something to compare the model with: another model, dumped tensors, or two runtimes.")
    else:
        graph = as_graph(a)
        report = comparison.compare_graphs(graph, graph if b is None else as_graph(b), inputs, **options)
    files = (*report.a.files, *(report.b.files if report.b else ()), *files_in([inputs, b]))
    return replace(report, settings={"inputs": inputs, **options}, files=files)


def diff(a: "Model", b: "Model") -> "comparison.Diff":
    """The ops, attributes and weights that were added, removed or changed. Nothing is run."""
    return comparison.diff(as_graph(a), as_graph(b))


def dump(
    model: "Model",
    path: PathLike,
    inputs: Any = None,
    *,
    form: Literal["npy", "raw", "txt"] = "npy",
    runtime: "str | Runtime | None" = None,
    force: bool = False,
) -> None:
    """Write every layer's output as vendors' tools do: to an .npz, or to a folder of files named after the layers.

    In a folder, files are replaced only if they are an earlier dump of the same layers, or with `force`.
    """
    comparison.write_dump(as_graph(model), as_path(path), inputs, form=form, runtime=runtime, force=force)
