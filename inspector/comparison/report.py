"""The outcome of a comparison, and its text, JSON and CSV forms."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, staged
from inspector.base.text import count, html_summary, printable, shape_text, suggestion
from inspector.comparison.findings import Culprit, Layer, Metrics, Verdict
from inspector.graph import Graph

if TYPE_CHECKING:
    from inspector.comparison.precision.findings import Mix, Precision
    from inspector.comparison.precision.search import Search
    from inspector.conversion.conversion import Conversion

SHOWN = 5
"""How many findings of a kind the summaries list."""

_ERRORS = ("accumulated", "isolated")


@dataclass(frozen=True, slots=True)
class CulpritModel:
    """Some ops as a model of their own, with real inputs and the outputs that the other side expects of them."""

    graph: Graph
    inputs: Mapping[str, np.ndarray]
    expected: Mapping[str, np.ndarray]


class Probe(Protocol):
    """Runs the models again for one layer, so that a report need hold no activations."""

    def tensors(self, layer: Layer, isolated: bool, sample: int) -> tuple[np.ndarray, np.ndarray]: ...

    def cases(self, layer: Layer) -> Mapping[str, CulpritModel]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    a: Graph
    """The reference. For a conversion, its source."""
    b: Graph | None
    """What was compared with it. None for a dump."""
    titles: tuple[str, str]
    runtimes: tuple[str, str]
    """What ran each side, with versions."""
    samples: tuple[str, ...]
    """What each set of inputs was."""
    layers: tuple[Layer, ...]
    culprits: tuple[Culprit, ...]
    """In topological order."""
    probe: Probe
    problems: tuple[str, ...] = ()
    """What is wrong with the pair as a whole, such as a missing output."""
    notes: tuple[str, ...] = ()
    conversion: "Conversion | None" = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The inputs and options that it was run with. `compare(other, **report.settings)` repeats it."""
    files: tuple[Path, ...] = ()
    """Every file that it read: models, inputs and dumps. Exporting never replaces one."""
    flipped: int = 0
    """Output elements that differ visibly because a tie went the other way, or the model magnified rounding."""
    differences: tuple[str, ...] = ()
    """How paired ops differ in type, attributes or constants, where no input showed it in their results."""
    caveats: tuple[str, ...] = ()
    """What else keeps an ok report from saying "no difference", each in a few words. The notes say more."""
    precision: "Precision | None" = None
    """Where side b has a lower precision: the signal-to-noise ratio, each layer's damage, and advice."""

    @property
    def ok(self) -> bool:
        """Whether everything was compared and nothing differs."""
        return not (self.culprits or self.problems or self.not_compared)

    @cached_property
    def not_compared(self) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.verdict is Verdict.NOT_COMPARED)

    @cached_property
    def weak(self) -> tuple[Layer, ...]:
        """The layers whose agreement says little."""
        return tuple(layer for layer in self.layers if layer.weak)

    @cached_property
    def ranked(self) -> tuple[Layer, ...]:
        """The layers by the damage that they do: at the outputs if side b is quantized, and else by isolated error."""
        shares = {index: damage.share for index, damage in self.precision.damage.items()} if self.precision else {}
        measured = [(-shares.get(x.index, 0), x.isolated.snr_db, x.index) for x in self.layers if x.isolated]
        return tuple(self.layers[index] for *_, index in sorted(measured))

    def mix(self, min_snr: float) -> "Mix":
        """Side b, with as few multiply-adds back in float32 as let its outputs reach this ratio, in dB."""
        return replace(self.search.mix(min_snr), sources=self.files)

    @property
    def search(self) -> "Search":
        """Its `curve` has the ways to mix a float32 model with its low-precision form, and `at(index)` makes one."""
        if not (self.precision and self.precision.search):
            raise InputError("Mixing takes the report on a float32 model and its low-precision form, in that order.")
        return self.precision.search

    def by_node(self, side: Literal["a", "b"] = "a") -> dict[str, Layer]:
        """For each node of a side that took part, its worst layer."""
        return {name: layer for layer in sorted(self.layers, key=badness) for name in getattr(layer, side)}

    def layer(self, key: Layer | Culprit | int | str) -> Layer:
        """A layer by its index, or by the name of one of its nodes or tensors."""
        if isinstance(key, Layer | Culprit):
            return key if isinstance(key, Layer) else key.layer
        if isinstance(key, int | np.integer):
            if not -len(self.layers) <= key < len(self.layers):
                raise InputError(f"There is no layer {key}: the report has {count(len(self.layers), 'layer')}.")
            return self.layers[key]
        known = {layer.tensor_b: layer for layer in self.layers} | self.by_node("b")
        known |= {layer.tensor_a: layer for layer in self.layers} | self.by_node("a")
        if key not in known:
            raise InputError(f"The report has no layer named {key!r}.{suggestion(key, known)}")
        return known[key]

    def tensors(
        self, layer: Layer | Culprit | int | str, *, isolated: bool = False, sample: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A layer's values on both sides, in side a's layout, computed afresh. By default, on its worst sample.

        Raises RunError when a side cannot compute them. The shapes differ where the verdict says so.
        """
        layer = self.layer(layer)
        if sample is not None and not 0 <= sample < len(self.samples):
            raise InputError(f"There is no sample {sample}: the report has {count(len(self.samples), 'sample')}.")
        return self.probe.tensors(layer, isolated, layer.sample if sample is None else sample)

    def assert_ok(self) -> None:
        """For a user's own tests: raise AssertionError, with the summary, unless the report is ok."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.summary())

    @property
    def verdict(self) -> str:
        """The outcome in a few words."""
        if self.ok:
            caveats = [
                (self.flipped, f"a tie or magnified rounding changes {count(self.flipped, 'output element')}"),
                (self.differences, "some ops differ, though no input showed it"),
            ]
            said = " and ".join([*(text for found, text in caveats if found), *self.caveats])
            said = "; ".join(filter(None, [self.precision.verdict if self.precision else "", said]))
            return f"{count(len(self.layers), 'layer')} compared, " + (f"no fault; {said}" if said else "no difference")
        parts = [
            (self.culprits, count(len(self.culprits), "culprit")),
            (self.problems, count(len(self.problems), "problem")),
            (self.not_compared, f"{len(self.not_compared):,} not compared"),
        ]
        return f"{', '.join(text for found, text in parts if found)}, of {count(len(self.layers), 'layer')}"

    def summary(self) -> str:
        """A few lines for a terminal."""
        lines = [f"{label}: {text}".replace("\n", "\n  ") for label, text in self._rows()]
        return printable("\n".join([self._headline(), *lines]))

    def _headline(self) -> str:
        return f"{self.titles[0]} against {self.titles[1]}: {self.verdict}"

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """Labelled lines on what was not compared, on weak evidence, and the notes."""
        reasons: dict[str, list[str]] = {}
        for layer in self.not_compared:
            reasons.setdefault(layer.note, []).append(layer.name)
        rows = [("Not compared", f"{some(names)}. {reason}") for reason, names in list(reasons.items())[:SHOWN]]
        if self.weak:
            rows.append(("Weak evidence", f"{some([layer.name for layer in self.weak])}. Real inputs would say more."))
        rows += [("Ops differ", text) for text in self.differences[:SHOWN]]
        if len(self.differences) > SHOWN:
            rows.append(("Ops differ", f"In {len(self.differences) - SHOWN:,} more ways: see `differences`."))
        return rows + [("Note", note) for note in self.notes]

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("Problem", problem) for problem in self.problems]
        shown = self.culprits
        if len(shown) > SHOWN and shown[0].clues[0].kind in ("overflow", "underflow"):
            rows.append(("Earliest first", f"{SHOWN} of the {len(shown):,} culprits"))
            shown = shown[:SHOWN]
        elif len(shown) > SHOWN:
            shown = tuple(sorted(shown, key=_damage)[:SHOWN])
            rows.append(("Worst first", f"{SHOWN} of the {len(self.culprits):,} culprits, by the damage that they do"))
        for culprit in shown:
            nodes = f"A: {some(culprit.a)}; B: {some(culprit.b)}"
            lines = (f"{culprit.title}: {culprit.finding}", nodes, *(clue.text for clue in culprit.clues))
            rows.append(("Culprit", "\n".join(lines)))
        isolated = [layer.isolated.max_rel for layer in self.layers if layer.isolated]
        ends = [x.accumulated.max_rel for x in self.layers if x.accumulated and x.tensor_a in self.a.outputs]
        if isolated:
            at_outputs = f", {max(ends):.2g} accumulated at the outputs" if ends else ""
            rows.append(("Largest error", f"{max(isolated):.2g} isolated{at_outputs}"))
        ran = f"{' and '.join(dict.fromkeys(self.runtimes))}, on {some(self.samples, '; ')}"
        rows += self.precision.rows(self.layers) if self.precision else []
        return [*rows, *self.remarks, ("Ran", ran)]

    def to_dict(self) -> dict[str, Any]:
        """The whole report as plain values. A figure that is not finite is None, as JSON has no such numbers."""
        culprits = [
            {
                "a": list(culprit.a),
                "b": list(culprit.b),
                "layer": culprit.layer.index,
                "verdict": culprit.layer.verdict.value,
                "finding": culprit.finding,
                "explanation": culprit.explanation,
                "clues": [asdict(clue) for clue in culprit.clues],
            }
            for culprit in self.culprits
        ]
        return {
            "ok": self.ok,
            "culprits": culprits,
            "problems": list(self.problems),
            "flipped": self.flipped,
            "differences": list(self.differences),
            "caveats": list(self.caveats),
            "notes": list(self.notes),
            "models": dict(zip("ab", self.titles, strict=True)),
            "runtimes": dict(zip("ab", self.runtimes, strict=True)),
            "samples": list(self.samples),
            "ranked": [layer.index for layer in self.ranked],
            "layers": [_plain({**asdict(layer), **self._damage_of(layer)}) for layer in self.layers],
            **({"precision": _plain(self.precision.to_dict())} if self.precision else {}),
        }

    def _damage_of(self, layer: Layer) -> dict[str, Any]:
        damage = self.precision.damage.get(layer.index) if self.precision else None
        return {"damage": asdict(damage)} if damage else {}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_csv(self) -> str:
        """One row for each layer. Write it with `newline=""`."""
        figures = [field.name for field in fields(Metrics)]
        columns = [field.name for field in fields(Layer) if field.name not in _ERRORS]
        stream = io.StringIO()
        writer = csv.writer(stream)
        writer.writerow([*columns, *(f"{error}_{figure}" for error in _ERRORS for figure in figures)])
        for layer in self.layers:
            errors = [getattr(layer, error) for error in _ERRORS]
            numbers = [getattr(metrics, figure, None) for metrics in errors for figure in figures]
            writer.writerow([*(_cell(column, getattr(layer, column)) for column in columns), *numbers])
        return stream.getvalue()

    def to_html(self) -> str:
        from inspector.drawing.html_report import html_report

        return html_report(self)

    def save(self, path: PathLike, form: Literal["html", "json", "csv"] | None = None) -> None:
        """Write it as one self-contained HTML file, as JSON or as CSV; by default, as the name's ending says."""
        forms = {"html": self.to_html, "htm": self.to_html, "json": self.to_json, "csv": self.to_csv}
        text = forms.get(form or Path(path).suffix.lower().lstrip("."))
        if text is None:
            raise InputError(f"{path}: a report is saved as .html, .json or .csv.")
        with staged(path, keep=self.files) as scratch:
            scratch.write_text(text(), encoding="utf-8", newline="")

    def export_culprit(self, folder: PathLike, culprit: Culprit | int = 0, *, force: bool = False) -> list[Path]:
        """Write a culprit as a minimal model with its real inputs and expected outputs. Returns the files.

        Files that are already in the folder are replaced only with `force`.
        """
        from inspector.comparison.exporting import export_culprit

        if isinstance(culprit, int):
            if not -len(self.culprits) <= culprit < len(self.culprits):
                raise InputError(f"There is no culprit {culprit}: the report has {len(self.culprits)}.")
            culprit = self.culprits[culprit]
        return export_culprit(self, culprit, as_path(folder), force=force)

    def __repr__(self) -> str:
        first = f"; first {self.culprits[0].title!r}" if self.culprits else ""
        return f"<Report of {self.titles[0]!r} against {self.titles[1]!r}: {self.verdict}{first}>"

    def _repr_html_(self) -> str:
        return html_summary(self._headline(), self._rows())


def badness(layer: Layer) -> tuple[int, float]:
    """A key that orders layers from best to worst."""
    return layer.verdict.severity, layer.isolated.max_rel if layer.isolated else 0.0


def _damage(culprit: Culprit) -> float:
    layer = culprit.layer
    return layer.isolated.snr_db if layer.isolated and layer.verdict is Verdict.DIFFERS else -math.inf


def some(names: Sequence[str], separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return (separator.join(name or "the root module" for name in names[:SHOWN]) or "no op") + more


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, Verdict):
        return value.value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(column: str, value: Any) -> Any:
    """A spreadsheet runs text that starts with one of these signs as a formula, unless a quote comes first."""
    if isinstance(value, tuple):
        value = shape_text(value).replace("×", "x") if column.startswith("shape") else " ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
