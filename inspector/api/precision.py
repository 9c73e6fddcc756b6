"""Low precision: headroom before converting, and mixing a float model with its low-precision form after."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from inspector import formats, runtimes
from inspector.api.models import as_graph
from inspector.api.saving import staged_model
from inspector.base.errors import InputError, VerificationError
from inspector.base.files import PathLike, as_path, files_in
from inspector.comparison import Report
from inspector.comparison.execute.samples import plain_samples
from inspector.comparison.precision.findings import Damage, Mix
from inspector.comparison.precision.search import Search
from inspector.comparison.precision.study import study_of
from inspector.conversion import Conversion, driver
from inspector.graph import FORMATS
from inspector.graph.quantization import HALVES
from inspector.runtimes.headroom import Headroom, measure_headroom

if TYPE_CHECKING:
    from inspector.api.models import Model
    from inspector.runtimes import Runtime

_MOST_ROUNDS = 6
_SPARE = 0.3
"""In dB. A conversion rounds at nearly, and not quite, the same places as the mix that chose its ops."""


def headroom(model: "Model", inputs: Any = None, *, dtype: str = "float16") -> Headroom:
    """How near each op of a float32 model comes to the limits of "float16" or "bfloat16" on these inputs.

    >>> from inspector import examples
    >>> headroom(examples.classifier()).ok
    True
    """
    import ml_dtypes  # noqa: F401 - it gives NumPy the name bfloat16

    if dtype not in HALVES:
        raise InputError(f"Headroom is measured for {' or '.join(HALVES)}, not for {dtype!r}.")
    graph = as_graph(model)
    graph.check_usable()
    samples = [sample.arrays for sample in plain_samples(graph, inputs, seed=0)]
    return measure_headroom(graph, runtimes.choose(graph, None), samples, np.dtype(dtype), is_seeded=inputs is None)


def mix(
    a: "Model",
    b: "Model",
    inputs: Any = None,
    *,
    min_snr: float,
    runtimes: "Sequence[str | Runtime | None]" = (None, None),
) -> Mix:
    """The low-precision model `b`, with as few multiply-adds as possible back in float32, as `a` has them.

    Its outputs reach `min_snr`, in dB, against those of `a` on `inputs`. What stays quantized keeps b's own weights.
    """
    found = Search(study_of(as_graph(a), as_graph(b), inputs, runtimes)).mix(min_snr)
    return replace(found, sources=(*found.sources, *files_in(inputs)))


def sensitivity(a: "Model", b: "Model", inputs: Any = None) -> list[tuple[tuple[str, ...], Damage]]:
    """The ops of each layer of `a` with the damage that its roundings in `b` do at the outputs, the worst first.

    This is the order of a report's `ranked`, with no check of the layers, and so no fraction clipped.
    """
    found = study_of(as_graph(a), as_graph(b), inputs).damage({})
    return sorted(((segment.names_a, damage) for segment, damage in found.items()), key=lambda item: -item[1].share)


def save_mix(mixed: Mix, path: PathLike, force: bool) -> None:
    with staged_model(mixed.graph, path, keep=map(as_path, mixed.sources), force=force) as scratch:
        try:
            FORMATS[formats.load(scratch).format].validate(scratch)
        except InputError as error:
            raise VerificationError(f"Nothing was written: the mixed model is not valid. {error}") from error


def widened_until_right(
    conversion: Conversion, report: Report, check: Callable[[Conversion], Report]
) -> tuple[Conversion, Report]:
    """Keep more of a half-precision conversion's ops in float32: the culprits, and then those that make most noise."""
    for _ in range(_MOST_ROUNDS):
        target: Any = conversion.target
        if report.ok or (found := report.precision) is None or found.min_snr is None:
            break
        kept = {name: "its result is wrong in a narrower type" for culprit in report.culprits for name in culprit.b}
        if kept.keys() <= target.kept.keys() and found.snr_db < found.min_snr:
            wide = driver.convert(conversion.source, replace(target, precision=None), conversion.rules).result
            search = Search(study_of(wide, conversion.result, report.settings.get("inputs"), (None, None)))
            try:
                names = search.mix(found.min_snr + _SPARE).float_ops
            except VerificationError:
                break
            kept = dict.fromkeys(names, f"the outputs need it to reach {found.min_snr:g} dB")
        if kept.keys() <= target.kept.keys():
            break
        wider = driver.convert(conversion.source, replace(target, kept={**kept, **target.kept}), conversion.rules)
        report = check(conversion := replace(wider, settings=conversion.settings))
    return conversion, report
