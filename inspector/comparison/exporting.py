"""A culprit as the smallest model that shows the fault, ready for a bug report."""

from dataclasses import replace
from pathlib import Path

from inspector import formats
from inspector.base.errors import InputError
from inspector.base.files import PathLike, make_folder, staged
from inspector.base.npz import write_npz
from inspector.base.text import printable
from inspector.comparison.findings import Culprit
from inspector.comparison.report import Case, Report
from inspector.graph import FORMATS, Graph


def export_culprit(report: Report, culprit: Culprit, folder: PathLike, *, force: bool = False) -> list[Path]:
    """Write each side's ops as a model, with the real inputs and the outputs expected of both. Returns the files.

    They are `a.onnx` or `a.prototxt`, `a_inputs.npz` and `a_expected.npz`; the same for b; and `README.txt`.
    """
    cases, folder = report.probe.cases(culprit.layer), Path(folder)
    if not cases:
        raise InputError(f"{culprit.title} has no ops to export.")
    make_folder(folder)
    with staged(folder / "README.txt", keep=report.files) as readme:
        lines = [f"{report.titles[0]} against {report.titles[1]}", f"{culprit.title}: {culprit.finding}."]
        lines += [culprit.explanation, f"A ran on {report.runtimes[0]}, and B on {report.runtimes[1]}.", ""]
        for side, case in cases.items():
            model = readme.with_name(side + FORMATS[case.graph.format].suffixes[0])
            formats.write(_standalone(case), model)
            write_npz(readme.with_name(f"{side}_inputs.npz"), case.inputs.items())
            write_npz(readme.with_name(f"{side}_expected.npz"), case.expected.items())
            lines.append(f"graph-inspector compare {model.name} {side}_expected.npz --inputs {side}_inputs.npz")
        readme.write_text(printable("\n".join(lines)) + "\n", encoding="utf-8")
        return sorted(folder / file.name for file in readme.parent.iterdir())


def _standalone(case: Case) -> Graph:
    """In a model of its own, a tensor needs a name of its own, and ONNX's checker wants the shapes of outputs."""
    graph = case.graph
    tensors = {name: replace(tensor, label="") for name, tensor in graph.tensors.items()}
    plain = replace(graph, tensors=tensors, name="culprit")
    try:
        return formats.with_shapes(plain, {name: values.shape for name, values in case.inputs.items()})
    except InputError:
        return plain
