"""What the ops of a graph view can be coloured by."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import inspector
from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.drawing.colouring import Colouring, by_damage, by_error, by_headroom, by_mapping, by_status
from inspector.drawing.costs import FIGURES, time_text
from inspector.drawing.details import Details
from inspector.graph import FORMATS

if TYPE_CHECKING:
    from inspector.comparison import Report
    from inspector.conversion import Conversion

ACTIVATION_COLOURS = ("range", "dead channels", "NaN")

Choices = dict[str, Callable[[], Colouring | None]]


class ColourMenu:
    """Each colouring is computed when it is chosen."""

    def __init__(self) -> None:
        self.chosen = "family"
        self.inputs: Callable[[], Any] = lambda: None
        """Gives the arrays that ops are timed on; None means seeded ones."""
        self.samples: Callable[[], Any] = lambda: None
        """Gives all the inputs that the user gave, if any."""
        self.of_activations: Choices = {}
        self._results: Choices = {}
        self._given: Choices = {}

    @property
    def is_in_table(self) -> bool:
        """Whether the table of ops always has a column for what is chosen."""
        return self.chosen in ("status", "time", "float16 headroom", *map(str.lower, FIGURES))

    def add(self, colouring: Colouring) -> str:
        self._given[colouring.title] = lambda: colouring
        return colouring.title

    def set_results(self, conversion: "Conversion | None", report: "Report | None") -> str:
        """Offer status and errors, and return the choice that shows the latest of them."""
        self._results = {"status": partial(by_status, conversion)} if conversion else {}
        if report is None:
            return "status" if conversion else "family"
        self._results |= {f"{kind} error": partial(by_error, report, kind=kind) for kind in ("isolated", "accumulated")}
        if report.precision and report.precision.damage:
            self._results["damage"] = partial(by_damage, report)
            return "damage"
        return "isolated error"

    def choices(self, details: Details, is_body: bool) -> Choices:
        """The body of an op has costs of its own, but nothing that was measured on the model."""
        costs: Choices = {title.lower(): partial(_by_cost, details, index) for index, title in enumerate(FIGURES)}
        measured: Choices = {"time": partial(self._by_time, details), **self.of_activations}
        measured["float16 headroom"] = partial(self._by_headroom, details)
        measured = ({} if FORMATS[details.graph.format].is_view_only else measured) | self._results | self._given
        return {"family": lambda: None, **costs, **({} if is_body else measured)}

    def choose(self, name: str, choices: Choices) -> Colouring | None:
        if name not in choices:
            hint = suggestion(name, choices) or f" The choices are {', '.join(choices)}."
            raise InputError(f"Ops cannot be coloured by {name!r} now.{hint}")
        colouring, self.chosen = choices[name](), name
        return colouring

    def _by_headroom(self, details: Details) -> Colouring:
        found = inspector.headroom(details.graph, self.samples())
        details.headroom = {row.name: row for row in found.ops}
        return by_headroom(found)

    def _by_time(self, details: Details) -> Colouring:
        from inspector.runtimes import time_by_op

        graph = details.graph
        details.seconds = details.seconds or time_by_op(graph, self.inputs() or inspector.seeded_inputs(graph))
        return by_mapping(details.seconds, "Time", time_text)


def _by_cost(details: Details, index: int) -> Colouring:
    title, text = list(FIGURES.items())[index]
    return by_mapping({name: cost[index] or None for name, cost in details.costs.by_op.items()}, title, text)
