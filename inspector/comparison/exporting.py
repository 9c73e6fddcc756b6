"""A culprit as the smallest model that shows the fault, ready for a bug report."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from inspector import formats, runtimes
from inspector.base.errors import InputError, RunError
from inspector.base.files import check_absent, is_among, make_folder, staged
from inspector.base.npz import write_npz
from inspector.base.text import printable
from inspector.comparison.dumps import compare_dump
from inspector.comparison.findings import Culprit
from inspector.comparison.graphs import compare_graphs
from inspector.comparison.report import CulpritModel, Report
from inspector.graph import FORMATS, Graph
from inspector.runtimes import Runtime

_README = "README.txt"


def export_culprit(report: Report, culprit: Culprit, folder: Path, *, force: bool = False) -> list[Path]:
    """Write each side's ops as a model, with the real inputs and the outputs expected of both. Returns the files.

    They are the model `a`, `a_inputs.npz` and `a_expected.npz`; the same for b; and `README.txt`. Where side b has no
    ops, as in a dump, `b_actual.npz` holds its tensor.
    """
    cases = report.probe.cases(culprit.layer)
    if not cases:
        raise InputError(f"{culprit.title} has no ops to export.")
    earlier: list[Path] = []

    def check(files: list[Path]) -> None:
        earlier.extend(_earlier_export(folder))
        if not force:
            check_absent(file for file in files if file not in earlier)

    make_folder(folder)
    with staged(folder / _README, keep=report.files, check=check) as readme:
        models = {side: _write_case(case, readme.with_name(side)) for side, case in cases.items()}
        if "b" not in cases:
            actual = report.tensors(culprit, isolated=True)[1]
            write_npz(readme.with_name("b_actual.npz"), [(culprit.layer.tensor_a, actual)])
        files = sorted(readme.parent.iterdir())
        facts = {
            "Compared": f"{report.titles[0]} against {report.titles[1]}",
            "Ran": f"A on {report.runtimes[0]}, and B on {report.runtimes[1]}",
            "Culprit": f"{culprit.title}: {culprit.finding}",
            "Evidence": culprit.explanation,
        }
        # A name from the model must not start a line, where it could pass for a command.
        lines = [f"{label}: {' '.join(printable(text).splitlines())}" for label, text in facts.items()]
        lines += ["", *_instructions(report, culprit, models), "", f"Files: {' '.join(file.name for file in files)}"]
        text = "\n".join([*lines, "Checksum: "]).encode()
        readme.write_bytes(text + _checksum(text, files) + b"\n")
    written = sorted(folder / file.name for file in (readme, *files))
    for stale in earlier:
        if stale not in written and not is_among(stale, report.files):
            stale.unlink(missing_ok=True)
    return written


def _write_case(case: CulpritModel, stem: Path) -> Path:
    model = stem.with_suffix(FORMATS[case.graph.format].suffixes[0])
    formats.write(_standalone(case), model)
    write_npz(stem.with_name(f"{stem.name}_inputs.npz"), case.inputs.items())
    write_npz(stem.with_name(f"{stem.name}_expected.npz"), case.expected.items())
    return model


def _instructions(report: Report, culprit: Culprit, models: Mapping[str, Path]) -> list[str]:
    """The first command that, tried on the written files, shows the difference."""
    tolerance = report.settings.get("tolerance")
    chosen = dict(zip("ab", report.settings.get("runtimes", (None, None)), strict=True))
    is_joint = culprit.clues[0].kind == "together"
    if is_joint and report.conversion and (own := report.conversion.target.runtime) and not runtimes.get(own).absence():
        chosen["b"] = own

    def runtime_of(side: str, graph: Graph) -> Runtime:
        return runtimes.choose(graph, chosen[side], strict=report.conversion is not None)

    for side, other in _attempts(models, is_joint=is_joint):
        model, inputs = models[side], models[side].with_name(f"{side}_inputs.npz")
        try:
            a = b = formats.load(model)
            if other is None:
                used = runtimes.choose(a, None), runtime_of(side, a)
            elif other in models.values():
                used = runtime_of("a", a), runtime_of("b", b := formats.load(other))
            else:
                used = runtime_of(side, a), runtime_of(side, a)
            if other is None or b is not a:
                again = compare_graphs(a, b, inputs, runtimes=used, tolerance=tolerance)
            else:
                again = compare_dump(a, other, inputs, runtime=used[0], tolerance=tolerance)
        except (InputError, RunError):
            continue
        if again.culprits or again.problems:
            names, usual = [runtime.name for runtime in used], [runtimes.choose(g, None).name for g in (a, b)]
            files = [path.name for path in (model, other) if path]
            words = ["graph-inspector", "compare", *files, "--inputs", inputs.name]
            words += [] if other and names == usual else ["--runtimes", *names]
            words += [] if tolerance is None else ["--tolerance", str(tolerance)]
            return ["Run in this folder, this command shows the difference:", shlex.join(words)]
    return ["No command shows the difference on these files alone. Compare the arrays, or the whole models."]


def _attempts(models: Mapping[str, Path], *, is_joint: bool) -> Iterator[tuple[str, Path | None]]:
    """A side's model, and the file to compare it with; or none, to compare it with its own ops run one by one."""
    if is_joint:
        yield from ((side, None) for side in reversed([*models]))
    if "b" in models:
        yield "b", models["b"].with_name("b_expected.npz")
    if "a" in models:
        yield "a", models.get("b", models["a"].with_name("b_actual.npz"))


def _earlier_export(folder: Path) -> list[Path]:
    """The files of an earlier export to this folder, provided that none of them has been edited since."""
    readme = folder / _README
    content = readme.read_bytes() if readme.is_file() else b""
    if not (found := re.search(rb"\nFiles: ([\w. ]+)\nChecksum: (\w+)\n\Z", content)):
        return []
    files = [folder / name for name in found[1].decode().split()]
    is_untouched = all(map(Path.is_file, files)) and _checksum(content[: found.start(2)], files) == found[2]
    return [readme, *files] if is_untouched else []


def _checksum(text: bytes, files: Iterable[Path]) -> bytes:
    digest = hashlib.sha256(text)
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:32].encode()


def _standalone(case: CulpritModel) -> Graph:
    """In a model of its own, a tensor needs a name of its own, and ONNX's checker wants the shapes of outputs."""
    graph = case.graph
    tensors = {name: replace(tensor, label="") for name, tensor in graph.tensors.items()}
    plain = replace(graph, tensors=tensors, name="culprit")
    try:
        return formats.with_shapes(plain, {name: values.shape for name, values in case.inputs.items()})
    except InputError:
        return plain
