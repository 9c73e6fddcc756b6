"""The records of what low precision does to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from inspector.base.files import PathLike
from inspector.base.text import count, html_summary, printable
from inspector.comparison.findings import Layer
from inspector.comparison.precision.snr import snr_text
from inspector.graph import Graph

if TYPE_CHECKING:
    from inspector.comparison.precision.search import Search

_LISTED = 5


@dataclass(frozen=True, slots=True)
class Damage:
    """What a layer's roundings do at the outputs. Each rounding counts for one layer, so the shares add up to 1."""

    snr_db: float
    """Of the outputs, if nothing else were rounded."""
    weights: float
    """The share of all the noise that comes from its weights."""
    activations: float
    clipped: float
    """The fraction of its activations that lie beyond their quantization range."""

    @property
    def share(self) -> float:
        return self.weights + self.activations

    def __str__(self) -> str:
        parts = f"weights {self.weights:.0%}, activations {self.activations:.0%}"
        return f"{self.share:.0%} of the noise ({parts})" + f", {self.clipped:.2%} clipped" * (self.clipped >= 5e-5)


@dataclass(frozen=True, slots=True)
class Advice:
    kind: Literal["per-channel", "calibration", "exclude"]
    text: str
    gain_db: float
    """As measured on the comparison's inputs."""
    nodes: tuple[str, ...] = ()
    """Side a's ops to leave in float32, as `nodes_to_exclude` takes them."""


@dataclass(frozen=True, eq=False)
class Precision:
    """The part of a report on a side b of lower precision."""

    kind: str
    """`float16`, `bfloat16` or `quantized`."""
    snr_db: float
    """Of the worst output, over all samples."""
    min_snr: float | None
    damage: Mapping[int, Damage] = field(default_factory=dict)
    """For a quantized model, by the index of each layer that rounds."""
    advice: tuple[Advice, ...] = ()
    search: "Search | None" = field(default=None, repr=False)
    """A conversion has none."""
    ranges: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """By layer index, the least and the greatest value that side b can hold in its result."""

    @property
    def verdict(self) -> str:
        return f"{snr_text(self.snr_db)} at the outputs"

    def rows(self, layers: Sequence[Layer]) -> list[tuple[str, str]]:
        """Labelled lines for a summary."""
        least = "" if self.min_snr is None else f"; the least that passes is {self.min_snr:g} dB (--min-snr)"
        worst = sorted(self.damage.items(), key=lambda item: -item[1].share)[:_LISTED]
        lines = [f"{layers[index].name}: {damage}" for index, damage in worst if damage.share >= 0.005]
        rows = [("Signal to noise", f"{self.verdict}{least}.")]
        return rows + [("Most damage", "\n".join(lines))] * bool(lines) + [("Advice", a.text) for a in self.advice]

    def to_dict(self) -> dict[str, Any]:
        figures = {"kind": self.kind, "snr_db": self.snr_db, "min_snr": self.min_snr}
        return {**figures, "advice": [asdict(advice) for advice in self.advice]}


@dataclass(frozen=True, slots=True)
class Point:
    """One way to mix the two models."""

    share: float
    """Of the multiply-adds, what stays in low precision."""
    snr_db: float
    """Estimated, by adding up the noise of the roundings that are left."""
    layers: int
    """How many go back to float32."""


@dataclass(frozen=True, eq=False, repr=False)
class Mix:
    """A low-precision model with some layers back in float32."""

    graph: Graph
    snr_db: float
    """Measured, on the model as a whole."""
    share: float
    """Of the multiply-adds, what stays in low precision."""
    float_ops: tuple[str, ...]
    """The names of the float model's ops that were put back."""
    notes: tuple[str, ...] = ()
    sources: tuple[PathLike, ...] = ()
    """The files that it was made from, which saving never replaces."""

    def save(self, path: PathLike, *, force: bool = False) -> None:
        from inspector.api.precision import save_mix

        save_mix(self, path, force)

    @property
    def headline(self) -> str:
        kept = f"{self.share:.1%} of the multiply-adds in low precision"
        return f"{snr_text(self.snr_db)}, with {kept} and {count(len(self.float_ops), 'op')} back in float32"

    def _rows(self) -> list[tuple[str, str]]:
        return [("In float32", ", ".join(self.float_ops) or "no op"), *(("Note", note) for note in self.notes)]

    def summary(self) -> str:
        return printable("\n".join([f"{self.headline}.", *(f"{label}: {text}" for label, text in self._rows())]))

    def __repr__(self) -> str:
        return f"<Mix: {self.headline}>"

    def _repr_html_(self) -> str:
        return html_summary(self.headline, self._rows())
