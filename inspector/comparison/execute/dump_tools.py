"""What is in a dump, as each vendor's tool leaves it. All that is particular to a tool is in `TOOLS`."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.files import PathLike, decoded, reading
from inspector.base.text import count
from inspector.graph import Tensor
from inspector.runtimes import polygraphy_files
from inspector.runtimes.array_files import is_litter, reading_numpy
from inspector.runtimes.flat_files import RAW_SUFFIXES, TEXT_SUFFIXES, read_raw, read_text
from inspector.runtimes.inputs import natural_order

Reader = Callable[[Tensor], np.ndarray]
"""Reads one dumped tensor. The model's own tensor says what to expect of a file that holds no type."""

NNIE_STEP = 1 / 4096

ADDED_ENDINGS = ("_raster_0", "__matmul_converted")
"""MNN may give an op the name of its result with one of these. It also gives them to the op's operands."""


@dataclass(frozen=True)
class DumpEntry:
    name: str
    """Of the tensor or op. It is empty where only the values can tell."""
    source: str
    """What messages call it: the file's name with its ending, or the key."""
    read: Reader | None
    """None for a file of an unknown kind."""
    output: int | None = None
    """Which of the op's outputs it is."""
    form: str = "array"
    """Or "raw", "text", "hex", or "integers" for quantized values whose scale is not in the dump."""


@dataclass
class Dump:
    entries: list[DumpEntry]
    notes: list[str] = field(default_factory=list)
    tool: str = ""


@dataclass(frozen=True)
class Tool:
    name: str
    files: str
    """A pattern for its tensors' files, with the groups `name`, `output`, `item` (of the batch) and `integers`."""
    sign: str = ""
    """A pattern for a file that only this tool leaves. By default, `files`."""
    extras: str = "$^"
    """A pattern for its other files, which are no results of the device."""
    index: str = "$^"
    index_row: str = ""
    """A pattern for its index file, and one for a row in it that maps a `key`, the name of a file, to a `name`."""
    form: str = ""
    """Where the ending does not tell."""


TOOLS = (
    Tool(
        "Rockchip's accuracy analysis, on the board",
        r"runtime/(npy/)?(?P<name>[^/]+)\.(npy|txt)",
        extras=r"(golden|simulator)/.*|error_analysis\.txt",
        index=r"map_name_to_file\.txt",
        index_row=r"(?P<name>\S.*?)\s+(?P<key>\S+)\.(txt|npy)",
    ),
    Tool(
        "Rockchip's accuracy analysis, in the simulator",
        r"simulator/(npy/)?(?P<name>[^/]+)\.(npy|txt)",
        extras=r"golden/.*|error_analysis\.txt",
        index=r"map_name_to_file\.txt",
        index_row=r"(?P<name>\S.*?)\s+(?P<key>\S+)\.(txt|npy)",
    ),
    Tool("Rockchip's runtime", r"\d+_[A-Za-z\d]+_(?P<name>.+)_shape(_\d+)+(_[a-z]\w*)?\.(npy|tensor|txt)"),
    Tool("NNIE", r"seg\d+_layer\d+_(output\d+|input\(.*\))_(inst|func)\.linear\.hex", form="hex"),
    Tool("RuyiStudio", r"(?P<name>.+)_output(?P<item>\d+)(_\d+)+_caffe\.linear\.float"),
    Tool(
        "SNPE or QNN",
        r"Result_0/(?P<name>.+?)(?P<integers>_native)?\.raw",
        extras=r"execution_metadata\.yaml|.*\.log",
    ),
    Tool("SNPE or QNN", r"(?P<name>.+?)(?P<integers>_native)?\.raw", sign=r".+_native\.raw"),
    Tool(
        "Ascend",
        r"\w+\.(?P<name>[^./]+)(\.\d+){2,}\.output\.(?P<output>\d+)(\.[\dx]+)?\.npy",
        extras=r".*\.input\.\d+(\.[\dx]+)?\.npy",
    ),
    Tool("Ascend", r"(?P<name>.+)\.(?P<output>\d+)\.\d{10,}\.npy"),
    Tool(
        "TIDL",
        r".*tidl_trace_?(subgraph_\d+_)?0*(?P<name>\d+)_[\dx_]+(_float\.bin|(?P<integers>\.y))",
        index=r".*layer_info\.txt",
        index_row=r"\d+\s+(?P<key>\d+)\s+(?P<name>\S.*?)",
    ),
    Tool("ncnn", r"(\d+|(?P<name>.+))\.(npy|bin|raw|txt)", sign=r"(in|out)0\.\w+", extras=r".*\.(param|ncnn\.bin)"),
    Tool("MNN", r"(?P<name>.+)_(?P<output>\d)", sign=r"[^/]+_0", form="text"),
)


def open_dump(dump: PathLike | Mapping[str, ArrayLike]) -> Dump:
    """Everything in a dump. Several entries may have one name. No values are read yet."""
    if isinstance(dump, Mapping):
        return Dump([DumpEntry(name, name, partial(_given, values)) for name, values in dump.items()])
    path = Path(dump)
    if path.is_dir():
        return _in_folder(path)
    if path.suffix.lower() == ".json":
        return _from_polygraphy([path])
    with reading_numpy(path), path.open("rb") as stream:
        if not hasattr(np.load(stream, allow_pickle=False), "files"):
            raise InputError(f"{path}: holds one array. A dump is an .npz, or a folder of files named after layers.")
        members = zipfile.ZipFile(stream).infolist()  # NumPy would show only the last of two with one name.
    return Dump([DumpEntry(m.filename.removesuffix(".npy"), m.filename, partial(_member, path, m)) for m in members])


def _in_folder(folder: Path) -> Dump:
    """Some tools keep the `/` of a name, and so make folders."""
    with reading(folder):
        next(folder.iterdir(), None)  # rglob passes over a folder that it may not read.
    inner = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    kept = [file for file in inner if not any(map(is_litter, (file, *file.parents)))]
    names = [file.as_posix() for file in sorted(kept, key=lambda file: (file.parent, natural_order(file)))]
    documents = [folder / name for name in names if name.lower().endswith(".json")]
    if any(map(polygraphy_files.holds_results, documents)):
        return _from_polygraphy(documents)
    twins = {re.sub(r"(^|/)npy/([^/]+)\.npy$", r"\1\2.txt", name) for name in names if name.endswith(".npy")}
    names = [name for name in names if not (name.endswith(".txt") and name in twins)]  # The same values, rounded.
    for tool in TOOLS:
        if signs := [found for name in names if (found := re.fullmatch(f"(.*?/)??({tool.sign or tool.files})", name))]:
            return _from_tool(tool, folder, names, signs[0][1] or "")
    return Dump([_entry(folder, name) for name in names])


def _from_tool(tool: Tool, folder: Path, names: Sequence[str], root: str) -> Dump:
    """`root` is the folder that the tool wrote to, within the one that the user named."""
    indices = [name for name in names if re.fullmatch(f"(.*/)?{tool.index}", name)]
    rows = decoded(folder / indices[0]).splitlines() if len(indices) == 1 else []
    index = {row["key"]: row["name"] for line in rows if (row := re.fullmatch(tool.index_row, line.strip()))}
    entries: list[DumpEntry] = []
    later_samples = {name for name in names if "Result_0" in tool.files and _is_later_sample(name)}
    batches: dict[str, int] = {}
    for source in (name for name in names if name not in indices and name not in later_samples):
        inner = source.removeprefix(root)
        if re.fullmatch(tool.extras, inner):
            continue
        if not (found := re.fullmatch(tool.files, inner)):
            entries.append(_entry(folder, source))
            continue
        parts = found.groupdict()
        name = parts.get("name") or ""
        name = index.get(name, "" if tool.index_row and name.isdecimal() and not index else name)
        entry = _entry(folder, source, "integers" if parts.get("integers") else tool.form)
        entry = replace(entry, name=name, output=int(parts["output"]) if "output" in parts else None)
        if "item" in parts and (place := batches.setdefault(name, len(entries))) < len(entries):
            entries[place] = replace(entries[place], read=partial(_joined, entries[place], entry))
        else:
            entries.append(entry)
    notes = ["The dump holds several samples. Only Result_0 was compared."] if later_samples else []
    return Dump(entries, notes, tool.name)


def _is_later_sample(name: str) -> bool:
    return re.search(r"(^|/)Result_[1-9]\d*/", name) is not None


def _entry(folder: Path, source: str, form: str = "") -> DumpEntry:
    suffix = Path(source).suffix.lower()
    forms = {".npy": "array"} | dict.fromkeys(RAW_SUFFIXES, "raw") | dict.fromkeys(TEXT_SUFFIXES, "text")
    readers = {"array": _read_numpy, "raw": read_raw, "integers": read_raw, "text": read_text, "hex": _read_hex}
    read = readers.get(form := form or forms.get(suffix, ""))
    return DumpEntry(source[: len(source) - len(suffix)], source, read and partial(read, folder / source), form=form)


def _from_polygraphy(files: Sequence[Path]) -> Dump:
    """Of several runners, the device is the last that is not onnxruntime."""
    results = [file for file in files if polygraphy_files.holds_results(file)] or files
    if len(results) > 1:
        raise InputError(f"{results[0]} and {results[1].name} both hold results. Name the one to compare with.")
    path = results[0]
    runs = {runner: runs for runner, runs in polygraphy_files.read_results(path).items() if runs}
    if not runs:
        raise InputError(f"{path}: holds no results.")
    runner = ([name for name in runs if not name.startswith("onnxrt")] or list(runs))[-1]
    notes = [f"Of the {len(runs)} runners in {path.name}, {runner!r} was compared."] if len(runs) > 1 else []
    if len(runs[runner]) > 1:
        notes.append(f"Of the {count(len(runs[runner]), 'iteration')} in {path.name}, only the first was compared.")
    entries = [DumpEntry(name, name, partial(_encoded, path, name, value)) for name, value in runs[runner][0].items()]
    return Dump([*_polygraphy_inputs(files), *entries], notes, "Polygraphy")


def _polygraphy_inputs(files: Sequence[Path]) -> Iterator[DumpEntry]:
    for file in filter(polygraphy_files.holds_samples, files):
        for name, values in polygraphy_files.read_samples(file)[0].items():
            yield DumpEntry(name, f"{name} in {file.name}", partial(_given, values))


def _given(values: ArrayLike, _: Tensor) -> np.ndarray:
    return np.asarray(values)


def _encoded(path: Path, name: str, value: object, _: Tensor) -> np.ndarray:
    return polygraphy_files.decode_array(path, name, value)


def _joined(first: DumpEntry, second: DumpEntry, tensor: Tensor) -> np.ndarray:
    return np.concatenate([entry.read(tensor).reshape(-1) for entry in (first, second) if entry.read])


def _read_numpy(path: Path, _: Tensor) -> np.ndarray:
    with reading_numpy(path), path.open("rb") as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _member(path: Path, member: zipfile.ZipInfo, _: Tensor) -> np.ndarray:
    with reading_numpy(path), zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _read_hex(path: Path, _: Tensor) -> np.ndarray:
    """Fixed-point numbers of 32 bits, in two's complement."""
    try:
        words = np.array([int(word, 16) for word in decoded(path).split()], np.uint32)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path}: holds something other than hexadecimal numbers of 32 bits.") from error
    return words.view(np.int32) * NNIE_STEP
