"""Converting, and saving a conversion only once its files have been checked, and repaired if need be."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inspector import formats
from inspector.api.models import as_graph
from inspector.api.saving import staged_model
from inspector.base.errors import InputError, RunError, VerificationError
from inspector.base.files import PathLike, files_in
from inspector.base.text import printable
from inspector.conversion import Conversion, Registry, Target, driver, find_target
from inspector.graph import FORMATS

if TYPE_CHECKING:
    from inspector.api.models import Model
    from inspector.comparison import Report

_SKIP = "To write it unchecked, use --no-verify (verify=False in Python)."


class _Unverified(Exception):
    """Leaves a file where it was staged."""


def save_conversion(
    conversion: Conversion, path: PathLike, verify: bool, force: bool, settings: dict[str, Any]
) -> tuple[Conversion, str]:
    """The conversion that was written, with any repairs that it needed, and what the comparison found."""
    conversion.check_complete()
    conversion = replace(conversion, settings=(settings := {**conversion.settings, **settings}))
    if (
        target := conversion.target.with_data(settings.get("inputs"), settings.get("min_snr"))
    ) is not conversion.target:
        conversion = replace(driver.convert(conversion.source, target, conversion.rules), settings=settings)
    keep = (*conversion.source.files, *files_in(settings.get("inputs")))
    if not verify:
        with staged_model(conversion.result, path, keep=keep, force=force):
            return conversion, "Not verified."

    def save_if_right(candidate: Conversion) -> "Report":
        with suppress(_Unverified), staged_model(candidate.result, path, keep=keep, force=force) as scratch:
            if not (report := _verify(candidate, scratch, settings)).ok:
                raise _Unverified
        return report

    conversion, report = _repaired(conversion, save_if_right, "Nothing was written. ")
    return conversion, printable("\n".join([report.summary(), *(f"Repair: {x}" for x in conversion.repair_lines)]))


def _verify(conversion: Conversion, path: Path, settings: dict[str, Any]) -> "Report":
    from inspector.api.comparing import compare

    try:
        written = formats.load(path)
        FORMATS[written.format].validate(path)
    except InputError as error:
        raise VerificationError(f"Nothing was written: the converted model is not valid. {error}") from error
    try:
        return compare(conversion.with_result(written), **settings)
    except RunError as error:
        raise VerificationError(f"Nothing was written: it could not be verified. {error} {_SKIP}") from error


def _repaired(
    conversion: Conversion, check: Callable[[Conversion], "Report"], lead: str
) -> tuple[Conversion, "Report"]:
    """The conversion that passes the check, and its report."""
    report = check(conversion)
    advice = "" if report.culprits or not lead else f"\n{_SKIP}"
    if conversion.target.runtime and not report.ok:
        from inspector.api.repairing import repair_until_right

        conversion, report, of_the_runtime = repair_until_right(conversion, report, check)
        advice = of_the_runtime or advice
    if conversion.target.precision and not report.ok:
        from inspector.api.precision import widened_until_right

        conversion, report = widened_until_right(conversion, report, check)
    if not report.ok:
        raise VerificationError(f"{lead}{report.summary()}{advice}", conversion)
    return conversion, report


def repair(conversion: Conversion, **settings: Any) -> Conversion:
    """The conversion with other forms for the ops that its target's runtime gets wrong; see its `repairs`.

    The whole model runs on that runtime, which must be installed. The settings are those of `save`, which repairs too.
    Raises VerificationError if nothing helps.
    """
    from inspector import runtimes
    from inspector.api.comparing import compare

    if not isinstance(conversion, Conversion) or not conversion.target.runtime:
        raise InputError('Repair takes a conversion for a target that has a runtime, such as "onnx-opencv".')
    conversion.check_complete()
    runtimes.choose(conversion.result, conversion.target.runtime)
    return _repaired(conversion, partial(compare, **{**conversion.settings, **settings}), "")[0]


def convert(
    model: "Model",
    to: str | Target,
    *,
    rules: Registry | None = None,
    opset: int | None = None,
    ops: PathLike | Iterable[str] | None = None,
    simplify: bool = True,
    inputs: Any = None,
    min_snr: float | None = None,
) -> Conversion:
    """Convert a model for a target such as "onnx" or "caffe". Ops that cannot be converted become `blockers`.

    `rules` adds a user's own rules to the built-in ones. The rest is for ONNX targets: `opset` defaults to an ONNX
    model's own, or else 17; `ops` lists the ops that may be used, or names a file of them; and `simplify=False` folds,
    fuses and drops nothing. "onnx-float16" chooses each op's type from a run on `inputs`, and saving it keeps more in
    float32 if the outputs do not reach `min_snr`, in dB.
    """
    if not isinstance(rules, Registry | None):
        raise InputError(f"rules= takes an inspector.Registry, not {type(rules).__name__}.")
    target = find_target(to).with_options(opset=opset, ops=ops, simplify=simplify).with_data(inputs, min_snr)
    conversion = driver.convert(as_graph(model), target, rules)
    return conversion if inputs is None else replace(conversion, settings={"inputs": inputs})
