"""Colours for the ops of a drawing, with a legend: by conversion status, by error, or by any mapping."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from inspector.conversion.steps import Status

if TYPE_CHECKING:
    from inspector.comparison import Diff, Report
    from inspector.conversion import Conversion
    from inspector.runtimes.headroom import Headroom


@dataclass(frozen=True, slots=True)
class Mark:
    """How an op is painted, and what the legend calls it."""

    colour: str
    """As `#rrggbb`."""
    label: str = ""
    glyph: str = ""
    """A sign that says the same as the colour, for those who cannot tell the colours apart."""
    rank: float = 0
    """A folded block takes the mark of highest rank inside it."""
    is_alarm: bool = False
    """Whether it must stand out at any zoom, and on the minimap."""
    ring: str = ""
    """The colour in which it does, where that is not the colour of faults."""

    @property
    def ink(self) -> str:
        """The colour of text that is readable on it."""
        red, green, blue = bytes.fromhex(self.colour[1:7])
        return "#14181d" if 0.299 * red + 0.587 * green + 0.114 * blue > 150 else "#ffffff"


@dataclass(frozen=True, eq=False, repr=False)
class Colouring:
    title: str
    marks: Mapping[str, Mark]
    """By node name. Ops that have none are painted grey."""
    legend: tuple[Mark, ...] = ()

    @property
    def short_legend(self) -> tuple[Mark, ...]:
        """As much of the legend as a drawing has room for."""
        return self.legend[:16]

    def worst(self, names: Iterable[str]) -> Mark | None:
        return max((self.marks[name] for name in names if name in self.marks), key=lambda m: m.rank, default=None)

    def __repr__(self) -> str:
        return f"<Colouring by {self.title}: {', '.join(mark.label for mark in self.legend)}>"


GREEN, BLUE, AMBER, RED, MAGENTA, SLATE = "#2e7d4f", "#2a6fb0", "#e8b23a", "#c9302c", "#b3307f", "#74808e"
"""The colours of verdicts, wherever one is shown."""

UNMARKED = Mark("#8d949c")

STATUS_MARKS = {
    status: Mark(colour, status.value, glyph, status.severity, status.is_blocker)
    for status, colour, glyph in (
        (Status.FOLDED, SLATE, "–"),
        (Status.DIRECT, GREEN, "✓"),
        (Status.COMPOSED, BLUE, "+"),
        (Status.EMULATED, AMBER, "≈"),
        (Status.BLOCKED, "#c9a9a0", "…"),
        (Status.UNSUPPORTED, RED, "✕"),
        (Status.NO_RULE, MAGENTA, "?"),
        (Status.CRASHED, "#6b1d1d", "!"),
    )
}

CHANGE_MARKS = {
    kind: Mark(colour, kind, glyph, 1, is_alarm=True, ring=colour)
    for kind, colour, glyph in (("added", GREEN, "+"), ("removed", RED, "−"), ("changed", AMBER, "≠"))
}

FINE = Mark(GREEN, "ok", "✓")
CULPRIT = Mark(RED, "culprit", "✕", math.inf, is_alarm=True)
NOT_COMPARED = Mark(UNMARKED.colour, "not compared", "?", -1)

_RAMP = ("#fbeec1", "#f8d27c", "#f2a24b", "#df6b38", "#b53a3a", "#72204b")
_CATEGORIES = ("#3465a8", "#e08a2e", GREEN, RED, "#8a4a9e", "#7a5138", "#e39ac4", "#25788c", "#b9bd4a")
_COLOUR = re.compile("#[0-9a-fA-F]{6}")

_ERROR_MARKS = (
    (1e-6, Mark(GREEN, "below 1e-6", "✓", 0)),
    (1e-4, Mark("#9cc56b", "below 1e-4", "✓", 1)),
    (1e-2, Mark("#f3d062", "below 1e-2", "≈", 2)),
    (math.inf, Mark("#ec8f3c", "1e-2 or more", "≠", 3)),
)

_DAMAGE_MARKS = (
    (0.25, Mark(_RAMP[5], "25% or more", "!", 3, is_alarm=True)),
    (0.05, Mark(_RAMP[3], "5% or more", "≠", 2)),
    (0.01, Mark(_RAMP[1], "1% or more", "≈", 1)),
    (0, Mark(GREEN, "below 1%", "✓", 0)),
)

_HEADROOM_MARKS = (
    (100, Mark(GREEN, "100× or more", "✓", 0)),
    (10, Mark("#9cc56b", "10× or more", "✓", 1)),
    (2, Mark("#f3d062", "2× or more", "≈", 2)),
    (1, Mark("#ec8f3c", "below 2×", "!", 3)),
    (0, Mark(RED, "overflows", "✕", 5, is_alarm=True)),
)
_UNDERFLOWS = Mark(MAGENTA, "underflows", "✕", 4, is_alarm=True)


def by_status(conversion: "Conversion") -> Colouring:
    """Each source op by what became of it."""
    marks = {name: STATUS_MARKS[status] for name, status in conversion.status.items()}
    return with_legend(f"Status for {conversion.target.name}", marks)


def by_error(report: "Report", kind: str = "isolated") -> Colouring:
    """The reference's ops, by their `isolated` or `accumulated` relative error. Culprits are red."""
    errors = {name: getattr(layer, kind) for name, layer in report.by_node().items()}
    marks = {name: NOT_COMPARED if error is None else _error_mark(error.max_rel) for name, error in errors.items()}
    marks.update({name: CULPRIT for culprit in report.culprits for name in culprit.nodes_a})
    return with_legend(f"{kind.capitalize()} error", marks)


def report_mark(report: "Report") -> Mark:
    """A pass with a caveat is not green."""
    is_qualified = report.flipped or report.differences or report.caveats
    return CULPRIT if not report.ok else Mark(AMBER, "ok", "≈") if is_qualified else FINE


def by_change(diff: "Diff", side: str) -> Colouring:
    """The ops of side `a` or `b` that were added, removed or changed."""
    named = ((getattr(change, side), change.kind) for change in diff.changes if change.is_of_op)
    return with_legend("Changes", {name: CHANGE_MARKS[kind] for name, kind in named if name})


def by_damage(report: "Report") -> Colouring:
    """The reference's ops, by their share of the noise at a quantized model's outputs. Culprits are red."""
    marks = {}
    for index, damage in report.precision.damage.items() if report.precision else ():
        mark = next(mark for least, mark in _DAMAGE_MARKS if damage.share >= least)
        marks.update(dict.fromkeys(report.layers[index].a, mark))
    marks.update({name: CULPRIT for culprit in report.culprits for name in culprit.a})
    return with_legend("Share of the noise", marks)


def by_headroom(headroom: "Headroom") -> Colouring:
    """Ops by how many times their values could grow before they overflow."""
    marks = {row.name: next(mark for least, mark in _HEADROOM_MARKS if row.headroom >= least) for row in headroom.ops}
    marks.update({row.name: _UNDERFLOWS for row in headroom.ops if row.risk and row.headroom >= 2})
    return with_legend(f"Headroom in {headroom.dtype}" + ", on seeded inputs only" * headroom.is_seeded, marks)


def _error_mark(error: float) -> Mark:
    return next((mark for bound, mark in _ERROR_MARKS if error < bound), _ERROR_MARKS[-1][1])


def by_mapping(
    values: Mapping[str, Any], title: str = "Value", text: Callable[[float], str] | None = None
) -> Colouring:
    """Ops by a value each: numbers get a scale, `#rrggbb` stands for itself, and anything else is a category.

    `text` words the numbers in the legend.
    """
    values = {name: value for name, value in values.items() if value is not None}
    if values and all(isinstance(value, Real) and not isinstance(value, bool) for value in values.values()):
        return _by_number(values, title, text or "{:.3g}".format)
    tally = Counter(map(str, values.values()))
    kinds = {}
    for index, (label, _) in enumerate(tally.most_common()):
        if _COLOUR.fullmatch(label):
            kinds[label] = Mark(label, label)
        elif index < len(_CATEGORIES):
            kinds[label] = Mark(_CATEGORIES[index], label, rank=index)
        else:
            kinds[label] = Mark("#4a525c", "others", rank=len(_CATEGORIES))
    return with_legend(title, {name: kinds[str(value)] for name, value in values.items()})


def _by_number(values: Mapping[str, float], title: str, text: Callable[[float], str]) -> Colouring:
    """Equal steps, or equal ratios where positive values span more than a factor of 100."""
    finite = [value for value in values.values() if math.isfinite(value)]
    low, high = min(finite, default=0), max(finite, default=0)
    least = min((value for value in finite if value > 0), default=high)
    scale: Callable[[float], float] = float
    if low >= 0 and high > 100 * least:
        low, scale = least, lambda value: math.log(max(value, least))
    span = scale(high) - scale(low) or 1.0
    groups: dict[int, list[str]] = {}
    for name, value in values.items():
        share = (scale(value) - scale(low)) / span if math.isfinite(value) else None
        groups.setdefault(-1 if share is None else min(int(share * len(_RAMP)), len(_RAMP) - 1), []).append(name)
    marks = dict.fromkeys(groups.pop(-1, ()), Mark("#14181d", "not finite", "!", len(_RAMP)))
    for step, names in groups.items():
        ends = (text(extreme(values[name] for name in names)) for extreme in (min, max))
        marks.update(dict.fromkeys(names, Mark(_RAMP[step], " to ".join(dict.fromkeys(ends)), rank=step)))
    return with_legend(title, marks)


def with_legend(title: str, marks: Mapping[str, Mark]) -> Colouring:
    used = {id(mark): mark for mark in marks.values()}
    return Colouring(title, marks, tuple(sorted(dict.fromkeys(used.values()), key=lambda mark: mark.rank)))
