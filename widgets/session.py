"""What the panels of one view have in common: the model, its conversion, the comparison, and what is selected."""

import hashlib
from dataclasses import replace
from typing import Any

import traitlets

import inspector
from inspector.conversion import Conversion, Registry, Target
from inspector.formats import with_given_shapes
from inspector.graph import Graph
from widgets.activity import Activity

TABS = ("Graph", "Steps", "Compare")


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
        self.activity = Activity()

    def convert(self, to: str | Target | None) -> None:
        """Convert for this target, or with None, for none. Any earlier comparison no longer holds."""
        with self.activity.running(f"Converting to {getattr(to, 'name', to)}" if to else "Leaving the target"):
            conversion = self._with_settings(inspector.convert(self.graph, to=to, rules=self.rules)) if to else None
            with self.hold_trait_notifications():
                self.report, self.conversion = None, conversion
                self.step = min(self.step, max(len(conversion.steps) - 1, 0)) if conversion else 0
                if conversion is None:
                    self.tab = "Graph"

    def set_shape(self, name: str, shape: str) -> None:
        """Give an input another shape, and convert again if there is a target."""
        graph = with_given_shapes(self.graph, {name: shape})
        target = self.conversion.target if self.conversion else None
        self.convert(None)
        self.selection = ()
        self.graph = graph
        self.convert(target)

    def compare(self) -> None:
        """Compare the conversion with its source, layer by layer."""
        if self.conversion is not None:
            with self.activity.running("Comparing"):
                self.report = inspector.compare(self.conversion, **self.conversion.settings)

    def close(self) -> None:
        self.is_closed = True
        self.unobserve_all()
        self.report = self.conversion = None
        self.activity.close()

    def _with_settings(self, conversion: Conversion) -> Conversion:
        """Side b's runtime is left out for a target whose format it cannot run."""
        settings = dict(self.settings)
        a, b = settings.get("runtimes", (None, None))
        if b and conversion.target.format not in (inspector.runtimes.get(b) if isinstance(b, str) else b).formats:
            settings["runtimes"] = (a, None)
        return replace(conversion, settings=settings) if settings else conversion

    def _rules_changed(self) -> None:
        if (before := self.conversion) is not None:
            was_compared = self.report is not None
            self.convert(before.target)
            if was_compared and self.report is None and self.conversion is not None and self.conversion.ok:
                self.compare()
