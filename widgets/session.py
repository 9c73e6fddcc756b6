"""What the panels of one view have in common: the model, its conversion, the comparison, and what is selected."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import traitlets

import inspector
from inspector.base.errors import InspectorError
from inspector.conversion import Conversion, Registry, Target
from inspector.edits.history import EditCall
from inspector.graph import Graph
from widgets.activity import Activity

TABS = ("Graph", "Steps", "Compare", "Edits")


class _Version(NamedTuple):
    """The model after an edit, or as it was opened."""

    graph: Graph
    inputs: Any
    call: EditCall | None = None


class ViewState(traitlets.HasTraits):
    graph = traitlets.Instance(Graph, help="The source model, or the first side of a comparison.")
    conversion = traitlets.Instance(Conversion, allow_none=True)
    report = traitlets.Any(None)
    selection = traitlets.Tuple(help="Names of ops of `graph`.")
    step = traitlets.Int(0)
    tab = traitlets.Enum(TABS, "Graph")

    def __init__(
        self,
        graph: Graph,
        conversion: Conversion | None = None,
        report: Any = None,
        inputs: Any = None,
        rules: Registry | None = None,
        activity: Activity | None = None,
    ) -> None:
        given = {**(conversion.settings if conversion else {}), **(report.settings if report else {})}
        self.settings = {name: value for name, value in given.items() if name != "pairs"}
        """What conversions are compared and saved with: the report's own inputs and options, if there was one."""
        if inputs is not None:
            self.settings["inputs"] = inputs
        super().__init__(graph=graph, conversion=conversion and self._with_settings(conversion), report=report)
        identity = graph.files[0].resolve() if graph.files else [(n.name, n.op, n.inputs) for n in graph.nodes]
        self.key = hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]
        """Tells models of one name apart, and is the same after the kernel restarts."""
        self.is_closed = False
        self.rules = rules or (conversion.rules if conversion else Registry())
        self.rules.watch(self._rules_changed)
        self.activity = activity or Activity()
        self.opening = f"# graph is {graph.title!r}, as it was opened."
        """The line of Python that a script of the edits starts from."""
        self.given_report = report if conversion is None else None
        """A report of two models, or of a dump. It comes back whenever there is no target and no edit."""
        self._versions, self._place = [_Version(graph, self.settings.get("inputs"))], 0
        self._results: dict[Graph, tuple[Conversion | None, Any]] = {}
        """Those of other versions, for as long as the target and the rules stay the same."""
        self._tried: Conversion | None = None

    @property
    def original(self) -> Graph:
        return self._versions[0].graph

    @property
    def given_inputs(self) -> Any:
        """The user's own, which are for `original`. Those in `settings` have followed the edits."""
        return self._versions[0].inputs

    @property
    def versions(self) -> list[Graph]:
        """From `original` to `graph`."""
        return [version.graph for version in self._versions[: self._place + 1]]

    @property
    def edits(self) -> list[EditCall]:
        """Those that lead from `original` to `graph`."""
        return [version.call for version in self._versions[: self._place + 1] if version.call]

    @property
    def undone(self) -> list[EditCall]:
        """Those that can be redone, the next one last."""
        return [version.call for version in self._versions[: self._place : -1] if version.call]

    def convert(self, to: str | Target | None) -> None:
        """Convert for this target, or with None, for none. Any earlier comparison no longer holds."""
        self._results.clear()
        self._convert(to)

    def _convert(self, to: str | Target | None) -> None:
        with self.activity.running(f"Converting to {getattr(to, 'name', to)}" if to else "Leaving the target"):
            conversion = (
                self._with_settings(
                    inspector.convert(self.graph, to=to, rules=self.rules, inputs=self.settings.get("inputs"))
                )
                if to
                else None
            )
            self._set_results(conversion, self.given_report if not to and self.graph is self.original else None)

    def _set_results(self, conversion: Conversion | None, report: Any) -> None:
        with self.hold_trait_notifications():
            self.report, self.conversion = report, conversion
            self.step = min(self.step, max(len(conversion.steps) - 1, 0)) if conversion else 0
            if conversion is None and (self.tab == "Steps" or (self.tab == "Compare" and report is None)):
                self.tab = "Graph"

    def edit(self, call: EditCall) -> None:
        """Change the model, and convert again if there is a target. If the edit raises, nothing has changed."""
        graph, inputs = call(self.graph), self._versions[self._place].inputs
        if inputs is not None:
            from inspector.forward.carrying import carried

            with suppress(InspectorError):  # Inputs that cannot be used are reported when they are needed.
                inputs = carried(inputs, (self.graph, graph))
        self._versions[self._place + 1 :] = [_Version(graph, inputs, call)]
        self._go_to(self._place + 1)

    def undo(self) -> None:
        self._go_to(max(self._place - 1, 0))

    def redo(self) -> None:
        self._go_to(min(self._place + 1, len(self._versions) - 1))

    def _go_to(self, place: int) -> None:
        """A version that was converted and compared before gets its results back."""
        target = self.conversion.target if self.conversion else None
        self._results[self.graph] = self.conversion, self.report
        self._results = {v.graph: self._results[v.graph] for v in self._versions if v.graph in self._results}
        with self.activity.running("Drawing"):
            self._set_results(None, None)
            if (inputs := self._versions[place].inputs) is not None:
                self.settings = {**self.settings, "inputs": inputs}
            self._place, self.graph = place, self._versions[place].graph
            if self.tab == "Edits" and not self.edits:
                self.tab = "Graph"
            if self.graph in self._results:
                self._set_results(*self._results[self.graph])
            else:
                self._convert(target)

    def compare_once(self) -> None:
        """Compare unasked, unless this conversion's comparison has already failed or been interrupted."""
        if self.report is None and self.conversion and self.conversion.ok and self.conversion is not self._tried:
            self.compare()

    def compare(self) -> None:
        """Compare the conversion with its source, layer by layer."""
        if self.conversion is not None:
            self._tried = self.conversion
            with self.activity.running("Comparing"):
                self.report = inspector.compare(self.conversion, **self.conversion.settings)

    def repair(self) -> None:
        """Take other forms for the ops that the target's runtime gets wrong, and compare again."""
        if self.conversion is not None:
            with self.activity.running("Repairing"):
                self._set_results(self._with_settings(inspector.repair(self.conversion)), None)
            self.compare_once()

    def close(self) -> None:
        self.is_closed = True
        self.unobserve_all()
        self.report = self.conversion = self.given_report = self._tried = None
        self._results.clear()
        self.activity.close()

    def _with_settings(self, conversion: Conversion) -> Conversion:
        """Side b's runtime is left out for a target whose format it cannot run."""
        settings = {name: x for name, x in self.settings.items() if name != "min_snr" or conversion.target.precision}
        a, b = settings.get("runtimes", (None, None))
        if b and conversion.target.format not in (inspector.runtimes.get(b) if isinstance(b, str) else b).formats:
            settings["runtimes"] = (a, None)
        return replace(conversion, settings=settings) if settings else conversion

    def _rules_changed(self) -> None:
        if (before := self.conversion) is not None:
            was_compared, earlier = self.report is not None, self.activity.error
            self.convert(before.target)
            if was_compared and not self._is_interrupted(earlier):
                self.compare_once()
            if self._is_interrupted(earlier):  # The cell stops too, or its next rule would start all over again.
                raise KeyboardInterrupt

    def _is_interrupted(self, earlier: BaseException | None) -> bool:
        return isinstance(self.activity.error, KeyboardInterrupt) and self.activity.error is not earlier
