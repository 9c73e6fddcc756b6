"""The records that a comparison is made of. Side `a` is the reference, and side `b` is compared with it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from inspector.base.text import html_summary


@dataclass(frozen=True, slots=True)
class Metrics:
    """How far a tensor is from the reference's. The errors leave out elements that are NaN or infinite."""

    max_abs: float
    max_rel: float
    """`max_abs` over `scale`; `max_abs` itself when the reference is all zero."""
    cosine: float
    snr_db: float
    """Infinite when the two are equal."""
    scale: float
    """The reference's largest magnitude, apart from stand-ins for infinity such as -FLT_MAX."""
    nan_a: int = 0
    nan_b: int = 0
    inf_a: int = 0
    inf_b: int = 0
    unmatched: int = 0
    """Elements that are NaN, infinite or a stand-in on one side and not the same on the other; unpaired detections."""


class Verdict(StrEnum):
    """What came of comparing a layer, from best to worst."""

    OK = "ok"
    NOT_COMPARED = "not compared"
    DIFFERS = "differs"
    NAN = "NaN"
    SHAPE = "shape"
    WIRING = "wiring"
    STOPPED = "stopped"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def is_fault(self) -> bool:
        return self.severity > Verdict.NOT_COMPARED.severity


_SEVERITY = {verdict: index for index, verdict in enumerate(Verdict)}


@dataclass(frozen=True, slots=True, repr=False)
class Layer:
    """One pair of tensors, with the ops that compute it on each side. Over many samples, the figures are the worst."""

    index: int
    """Its place in `report.layers`, which are in topological order."""
    name: str
    op: str
    a: tuple[str, ...]
    """Names of nodes of `report.a`."""
    b: tuple[str, ...]
    """Names of nodes of `report.b`."""
    tensor_a: str
    tensor_b: str
    verdict: Verdict
    """It rests on the isolated error."""
    accumulated: Metrics | None = None
    """Both models run from the input. None when there are not two tensors of one shape to compare."""
    isolated: Metrics | None = None
    """These ops alone, fed the reference's own tensors."""
    tolerance: float = 0.0
    """The `isolated.max_rel` that rounding is allowed."""
    shape_a: tuple[int, ...] | None = None
    shape_b: tuple[int, ...] | None = None
    note: str = ""
    """Why it was not compared, what is wrong, or why an error above the tolerance is no fault."""
    weak: bool = False
    """Whether the agreement says little, as when the tensor is zero on every input."""
    sample: int = 0
    """The sample on which it did worst."""
    step: int | None = None
    """In a conversion, the index of its step."""

    def __repr__(self) -> str:
        error = f", isolated error {self.isolated.max_rel:.2g}" if self.isolated else ""
        return f"<Layer {self.index} {self.name!r} {self.op}: {self.verdict}{error}>"


ClueKind = Literal[
    "op",
    "missing op",
    "extra op",
    "attribute",
    "wiring",
    "weights",
    "transposed weights",
    "flipped weights",
    "border",
    "shift",
    "channels permuted",
    "axes swapped",
    "factor",
    "offset",
    "one channel",
    "quantization",
    "overflow",
    "underflow",
    "NaN",
    "shape",
    "stopped",
    "together",
    "source",
    "branch",
    "baked size",
    "training mode",
    "state",
    "in-place write",
    "random",
    "translation",
    "unknown",
]


@dataclass(frozen=True, slots=True)
class Clue:
    """One piece of evidence: `text` says it to a reader, and the other fields to a program."""

    kind: ClueKind
    text: str
    name: str = ""
    """The attribute or the operand that it is about."""
    a: Any = field(default=None, hash=False)
    """What side a has there, as a number, a string or a list. Long lists and weights are left out."""
    b: Any = field(default=None, hash=False)
    node: str = ""
    """For a difference inside a subgraph or a function, the path to the op, such as `loop/body/relu`."""
    pattern: "Clue | None" = None
    """For weights, the pattern of their error, with which `text` ends."""


@dataclass(frozen=True, slots=True, repr=False)
class Culprit:
    """The smallest group of ops, on each side, that gives different results from the same inputs."""

    a: tuple[str, ...]
    b: tuple[str, ...]
    layer: Layer
    """The worst of the group's layers."""
    clues: tuple[Clue, ...]
    """Never empty: when nothing fits, the one clue says so."""
    calls: tuple[str, ...] = ()
    """Where `a` holds the names of PyTorch modules, those of their calls that are at fault."""

    @property
    def nodes_a(self) -> tuple[str, ...]:
        """Names of nodes of `report.a`."""
        return self.calls or self.a

    @property
    def title(self) -> str:
        return f"{self.layer.name} ({self.layer.op})"

    @property
    def finding(self) -> str:
        """What was seen, in a few words."""
        layer = self.layer
        if layer.verdict is Verdict.DIFFERS and layer.isolated and not layer.isolated.unmatched and layer.tolerance:
            return f"isolated error {layer.isolated.max_rel:.2g}, tolerance {layer.tolerance:.2g}"
        return _FINDINGS[layer.verdict]

    @property
    def explanation(self) -> str:
        return " ".join(clue.text for clue in self.clues)

    def __repr__(self) -> str:
        return f"<Culprit {self.title!r}: {self.finding}. {self.explanation}>"

    def _repr_html_(self) -> str:
        rows = [("In A", ", ".join(self.a)), ("In B", ", ".join(self.b)), *(("Evidence", c.text) for c in self.clues)]
        return html_summary(f"{self.title}: {self.finding}", rows)


_FINDINGS = {
    Verdict.DIFFERS: "the values differ",
    Verdict.NAN: "NaN or infinity on one side only",
    Verdict.SHAPE: "the shapes differ",
    Verdict.WIRING: "wrongly wired",
    Verdict.STOPPED: "the model stops here",
}
