"""Converting, and saving a conversion only once its files have been checked."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inspector import formats
from inspector.api.models import as_graph
from inspector.api.saving import staged_model
from inspector.base.errors import InputError, RunError, VerificationError
from inspector.base.files import PathLike, files_in
from inspector.conversion import Conversion, Registry, Target, driver, find_target
from inspector.graph import FORMATS

if TYPE_CHECKING:
    from inspector.api.models import Model
    from inspector.comparison import Report

_SKIP = "To write it unchecked, use --no-verify (verify=False in Python)."


def save_conversion(conversion: Conversion, path: PathLike, verify: bool, force: bool, settings: dict[str, Any]) -> str:
    conversion.check_complete()
    keep = (*conversion.source.files, *files_in(settings.get("inputs")))
    with staged_model(conversion.result, path, keep=keep, force=force) as scratch:
        return _verify(conversion, scratch, settings).summary() if verify else "Not verified."


def _verify(conversion: Conversion, path: Path, settings: dict[str, Any]) -> "Report":
    from inspector.api.comparing import compare

    try:
        written = formats.load(path)
        FORMATS[written.format].validate(path)
    except InputError as error:
        raise VerificationError(f"Nothing was written: the converted model is not valid. {error}") from error
    try:
        report = compare(conversion.with_result(written), **settings)
    except RunError as error:
        raise VerificationError(f"Nothing was written: it could not be verified. {error} {_SKIP}") from error
    if not report.ok:
        advice = "" if report.culprits else f"\n{_SKIP}"
        raise VerificationError(f"Nothing was written. {report.summary()}{advice}")
    return report


def convert(
    model: "Model",
    to: str | Target,
    *,
    rules: Registry | None = None,
    opset: int | None = None,
    ops: PathLike | Iterable[str] | None = None,
    simplify: bool = True,
) -> Conversion:
    """Convert a model for a target such as "onnx" or "caffe". Ops that cannot be converted become `blockers`.

    `rules` adds a user's own rules to the built-in ones. The rest is for ONNX targets: `opset` defaults to an ONNX
    model's own, or else 17; `ops` lists the ops that may be used, or names a file of them; and `simplify=False` folds,
    fuses and drops nothing.
    """
    if not isinstance(rules, Registry | None):
        raise InputError(f"rules= takes an inspector.Registry, not {type(rules).__name__}.")
    target = find_target(to).with_options(opset=opset, ops=ops, simplify=simplify)
    return driver.convert(as_graph(model), target, rules)
