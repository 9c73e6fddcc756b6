"""Cases in a zip, in the layout of ONNX's backend tests.

Each case has a folder with `model.onnx` and `test_data_set_0/input_N.pb`, `output_N.pb`. Beside them stand
`model.prototxt` with `model.caffemodel`, and `data.json`, which says what the case is and how it is checked.
"""

import json
import re
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from inspector import formats, runtimes
from inspector.base import limits
from inspector.base.errors import InputError, VerificationError
from inspector.base.files import reading, staged
from inspector.base.progress import track
from inspector.base.text import bytes_text, count
from inspector.conversion import Target
from inspector.graph import FORMATS, Graph
from inspector.oplab.building import CaseData
from inspector.oplab.case import Case, CheckOptions, checked_tolerance
from inspector.oplab.checking import CaseRun, GridRunner, NoOutputs
from inspector.oplab.known import Known
from inspector.oplab.operands import Invalid
from inspector.oplab.results import CaseVerdict, Route
from inspector.runtimes.array_files import read_arrays
from inspector.runtimes.runtime import Arrays

_DATA = "test_data_set_0"


def export(cases: Sequence[Case], path: Path, runner: GridRunner) -> Path:
    """Invalid cases are left out. A case that the target refuses has the reason in place of the converted model."""
    with staged(path) as stand_in, zipfile.ZipFile(stand_in, "w") as archive:
        for number, case in enumerate(track(cases, f"Writing {path.name}")):
            name = f"test_{number:04}_{re.sub(r'[^A-Za-z0-9]+', '_', case.id).strip('_').lower()[:80]}"
            with tempfile.TemporaryDirectory() as scratch:
                _write_case(case, Path(scratch), runner)
                for file in sorted(file for file in Path(scratch).rglob("*") if file.is_file()):
                    # A ZipInfo has no date of its own, so the same grid gives the same bytes.
                    member = zipfile.ZipInfo(f"{name}/{file.relative_to(scratch).as_posix()}")
                    member.external_attr = 0o644 << 16
                    archive.writestr(member, file.read_bytes(), zipfile.ZIP_DEFLATED)
        if not archive.namelist():
            raise InputError(f"{path}: none of the {count(len(cases), 'case')} is valid, so there is nothing to write.")
    return path


def _write_case(case: Case, folder: Path, runner: GridRunner) -> None:
    target, run = _one_target(case, runner), CaseRun(runner, case)
    try:
        expected = run.reference()[1]
    except NoOutputs as stop:
        if stop.verdict is CaseVerdict.INVALID:
            return
        raise InputError(f"{case.id}: has no expected outputs to write. {stop}") from stop
    known = [{"reason": k.reason, "runtime": k.runtime, "target": k.target} for k in case.known]
    about: dict[str, Any] = {"op": case.op, "choices": case.labels, "source": case.format, "target": target.name}
    about |= {"ignore": sorted(case.ignored), "tolerance": case.options.tolerance, "known": known}
    formats.write(case.graph, folder / _model_file(case.format))
    try:
        _write_verified(run, target, folder / _model_file(target.format))
    except NoOutputs as stop:
        about["refused"] = str(stop)
    _write_tensors(folder / _DATA, "input", case.graph.inputs, case.inputs)
    _write_tensors(folder / _DATA, "output", case.graph.outputs, expected)
    _write_tensors(folder / _DATA, "slack", case.graph.outputs, case.data.tie_steps)
    (folder / "data.json").write_text(json.dumps(about, indent=2) + "\n", "utf-8")


def _model_file(format: str) -> str:
    return f"model{FORMATS[format].suffixes[0]}"


def _write_verified(run: CaseRun, target: Target, path: Path) -> None:
    """Write the converted model and read it back. It must give the expected outputs, or be a known failure."""
    formats.write(run.converted(target), path)
    runtime = runtimes.judge(saved := formats.load(path))
    check = run.check(Route("saved", runtime.name), runtime, None, saved)
    if check.verdict is not CaseVerdict.PASS and run.case.graph.outputs and not run.case.known:
        raise VerificationError(f"Nothing was written. Mend the rule, or declare the failure with `known`: {check}")


def _one_target(case: Case, runner: GridRunner) -> Target:
    chosen = runner.targets_for(case.format)
    if len(chosen) != 1 or chosen[0].format == case.format:
        raise InputError(f"A zip holds {case.op} in its own format and for one target of the other format.")
    return chosen[0]


def _write_tensors(folder: Path, role: str, names: Sequence[str], arrays: Arrays) -> None:
    from onnx import numpy_helper

    folder.mkdir(exist_ok=True)
    for index, name in enumerate(names):
        if name in arrays:
            proto = numpy_helper.from_array(np.asarray(arrays[name]), name)
            (folder / f"{role}_{index}.pb").write_bytes(proto.SerializeToString())


class _Unpacked:
    """A zip's files on disk, for as long as a case may read its weights from them."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, Path(tempfile.mkdtemp(prefix="oplab-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        try:
            with reading(path), zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size > path.stat().st_size + limits.MAX_GENERATED_BYTES:
                    raise InputError(f"{path}: would unpack to {bytes_text(size)}. The lab is for small cases.")
                archive.extractall(self.folder)  # It drops the roots and the `..` of names, and makes no links.
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise InputError(f"{path}: is not a zip, or is damaged: {error}.") from error

    def place(self, file: Path) -> str:
        return f"{self.path}: {PurePosixPath(file.relative_to(self.folder))}"


def read_cases(path: Path) -> list[Case]:
    unpacked = _Unpacked(path)
    cases = [_read_case(unpacked, data) for data in sorted(unpacked.folder.rglob("test_data_set_*")) if data.is_dir()]
    if not cases:
        raise InputError(f"{path}: holds no case. Each is a folder with model.onnx and {_DATA}.")
    return cases


def _read_case(unpacked: _Unpacked, data: Path) -> Case:
    file = data.with_name("data.json")
    try:
        about = json.loads(file.read_bytes()) if file.is_file() else {}
        source, tolerance = about.get("source", "onnx"), checked_tolerance(about.get("tolerance"))
        model = data.with_name(_model_file(source))
        known = [Known(str(k["reason"]), runtime=k["runtime"], target=k["target"]) for k in about.get("known", ())]
        options = CheckOptions(None, [*map(str, about.get("ignore", ()))], tolerance, known)
        labels = {str(name): str(text) for name, text in about.get("choices", {}).items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{unpacked.place(file)} does not describe a case: {error!r}.") from error
    labels |= {} if data.name == _DATA else {"data": data.name.removeprefix("test_data_set_")}
    make = partial(_read_data, unpacked, model, data)
    return Case(str(about.get("op", data.parent.name)), source, labels, make, options)


def _read_data(unpacked: _Unpacked, model: Path, data: Path) -> CaseData:
    from inspector.formats.onnx.values import Container

    others = [file for name in FORMATS if (file := model.with_name(_model_file(name))) != model and file.is_file()]
    try:
        graph, *saved = map(formats.load, (model, *others))
        if any(isinstance(graph.tensors[name], Container) for name in (*graph.inputs, *graph.outputs)):
            raise Invalid("It takes or gives a sequence, a map or an optional, and the lab has only tensors.")
        inputs, expected, tie_steps = (_read_tensors(data, role, graph) for role in ("input", "output", "slack"))
    except Invalid:
        raise
    except InputError as error:
        raise InputError(f"{unpacked.path}: {str(error).replace(f'{unpacked.folder}/', '')}") from error
    for name in graph.inputs:
        if name not in inputs:
            raise InputError(f"{unpacked.place(data)} has no values for the input {name!r}.")
    return CaseData(graph, inputs, expected, tie_steps, next(iter(saved), None))


def _read_tensors(data: Path, role: str, graph: Graph) -> dict[str, np.ndarray]:
    """A tensor is matched by its own name if the model has that, and else by its file's number."""
    arrays: dict[str, np.ndarray] = {}
    names = graph.inputs if role == "input" else graph.outputs
    for index, name in enumerate(names):
        if (file := data / f"{role}_{index}.pb").is_file():
            arrays |= {own if own in names else name: values for own, values in read_arrays(file).items()}
    return arrays
