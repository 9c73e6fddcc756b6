"""The view of one model: a target to choose, the blockers, and tabs for the graph, the steps and the comparison."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets
import traitlets

import inspector
from inspector import edits
from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, check_replaceable, files_in
from inspector.base.text import escape
from inspector.conversion import Conversion, Registry, Target
from inspector.drawing.colouring import Colouring
from inspector.drawing.markup import action, button, link, menu
from inspector.edits.history import EditCall, script
from inspector.graph import FORMATS, Graph
from widgets.base import Actions
from widgets.canvas import Nodes, Selection
from widgets.colour_menu import ACTIVATION_COLOURS
from widgets.editing.editor import Editor
from widgets.graph_view import GraphView
from widgets.lifetime import HStack, VStack
from widgets.markup import Markup
from widgets.ready_rule import ReadyRule, remember
from widgets.save_bar import SaveBar, save_model
from widgets.session import TABS, ViewState
from widgets.status import status_html

if TYPE_CHECKING:
    from inspector.forward.forward_pass import ForwardPass
    from widgets.activations import ActivationPanel


class ModelView(VStack):
    """`show` makes and displays one. Make it yourself to put it inside other widgets."""

    selection = Selection()
    _refusals = 0

    def __init__(
        self,
        subject: "Graph | Conversion | inspector.Report",
        *,
        to: str | Target | None = None,
        rules: Registry | None = None,
        inputs: Any = None,
        colour: str | Mapping[str, Any] | None = None,
        tab: str | None = None,
        height: int = 560,
        before_work: Callable[["ModelView"], object] | None = None,
    ) -> None:
        """`before_work` is called once the graph is ready and before converting, so that progress can be seen."""
        if tab not in (None, *TABS):
            raise InputError(f"The tabs are {', '.join(TABS)}; there is no {tab!r}.")
        target = inspector.find_target(to) if to else None
        session = self.session = _session(subject, inputs, rules)
        activity = session.activity
        self.graph_view = GraphView(session.graph, height=height, activity=activity)
        self.graph_view.colours.inputs = self._sample
        self.graph_view.colours.samples = lambda: session.settings.get("inputs")
        self.graph_view.actions["step"] = self._open_step
        self._activations: ActivationPanel | None = None
        if not self._is_view_only:
            Editor(session, self.graph_view)
            self.graph_view.actions["activations"] = lambda is_on: self.show_activations(is_on == "1")
        self.graph_view.colours.of_activations = {x: partial(self._by_activations, x) for x in ACTIVATION_COLOURS}
        self.graph_view.show_values(None)
        self.panels: dict[str, ipywidgets.Widget] = {"Graph": self.graph_view}
        self._title = Markup(activity=activity, actions={"tab": lambda name: setattr(session, "tab", name)})
        actions: Actions = {
            "select": self._go_to,
            "status": self._list_status,
            "rule": self._offer_rule,
            "compare": lambda _: setattr(session, "tab", "Compare"),
            "step": self._open_step,
            "repair": lambda _: session.repair(),
            "cut": lambda _: self._cut_out_blockers(),
            "back": lambda _: self._back_to_report(),
        }
        self._status = Markup(activity=activity, actions=actions)
        self._ready_rule: ReadyRule | None = None
        self._targets: dict[str, Target] = {}
        self._save_bar = SaveBar(session)
        # Not ipywidgets' Dropdown, for whose label JupyterLab loads all of MathJax before the graph is drawn.
        actions = {"target": self._target_chosen, "save": lambda _: self._save_bar.toggle()}
        self._chooser = Markup(activity=activity, actions=actions)
        self._header = HStack([self._title] if self._is_view_only else [self._title, self._chooser], "gi-header")
        self._show_results()
        super().__init__(self._parts(), "gi-view")

        self.graph_view.observe(self._selected_in_graph, "selection")
        session.observe(activity.guard(self._selected_in_session), "selection")
        session.observe(activity.guard(self._show_results), ["conversion", "report"])
        session.observe(self._show_version, "graph")
        session.observe(activity.guard(self._show_tab), "tab")
        remember(session)
        if before_work:
            before_work(self)
        # Listing the targets imports all their rules, which the page need not wait for.
        self._targets = {known.name: known for known in inspector.targets()} | self._targets
        self._show_chooser()
        if target is None and session.conversion and session.rules is not session.conversion.rules:
            target = session.conversion.target
        if target:
            self.convert(target)
        session.tab = tab or ("Compare" if session.report else "Graph")
        if inputs is not None and session.tab == "Graph" and not self._is_view_only:
            self.show_activations()
        if colour is not None:
            self.colour_by(colour)

    @property
    def graph(self) -> Graph:
        return self.session.graph

    @property
    def conversion(self) -> Conversion | None:
        return self.session.conversion

    @property
    def report(self) -> "inspector.Report | None":
        return self.session.report

    @property
    def rules(self) -> Registry:
        """A rule that is registered here converts the model again."""
        return self.session.rules

    @property
    def activations(self) -> "ForwardPass":
        """The model's tensors on the input that is chosen in the view."""
        return self._activation_panel().run

    def show_activations(self, are_shown: bool = True) -> None:
        """As the Activations button does: offer a choice of input, and show the values of what is clicked."""
        self._activation_panel().switch(are_shown)

    def convert(self, to: str | Target | None) -> None:
        """Choose a target, as the menu does. What stops the conversion is shown in the view, and raised too."""
        self._check_is_model()
        self.session.convert(inspector.find_target(to) if to else None)
        if self.session.activity.error is not None:
            raise self.session.activity.error

    def highlight(self, nodes: Nodes | None) -> None:
        """Dim all but these ops, such as the result of a networkx query. None shows all alike again."""
        self.graph_view.leave()
        self.graph_view.highlight(nodes)
        self.graph_view.centre(self.graph_view.highlighted or ())

    def colour_by(self, colour: str | Mapping[str, Any] | Colouring | None, title: str = "Your values") -> None:
        """Colour ops by a choice of the Colour menu, or by a mapping from names to numbers, categories or colours."""
        self.graph_view.leave()
        self.graph_view.colour_by(colour, title)

    def edit(self, function: Callable[..., Graph], /, *arguments: Any, **options: Any) -> None:
        """Apply a function of `inspector.edits` to the model, as the forms do. The arguments follow its graph."""
        self._check_is_model()
        self.session.edit(EditCall(function, arguments, options))

    def undo(self) -> None:
        self.session.undo()

    def redo(self) -> None:
        self.session.redo()

    @property
    def original(self) -> Graph:
        """The model before any edit."""
        return self.session.original

    @property
    def script(self) -> str:
        """The Python that repeats the edits."""
        return script(self.session.edits, self.session.opening)

    def save(self, path: PathLike) -> None:
        """Save the drawing as it is folded and coloured now (.svg, .png, .pdf or .html), or a model.

        A name in the target's format saves the conversion, verified. One in the model's own saves it as edited.
        """
        if any(as_path(path).suffix.lower() in format.suffixes for format in FORMATS.usable()):
            save_model(self.session, path)
            return
        check_replaceable(as_path(path), files_in(self.session.given_inputs))
        self.graph_view.save(path)

    def close(self) -> None:
        """Remove the view and let go of its model."""
        if self.comm is not None:
            super().close()
            self.session.close()
            self.panels, self._activations = {}, None
            del self.session

    def __repr__(self) -> str:
        return f"<View of {self.conversion or self.graph!r}>" if hasattr(self, "session") else "<Closed view>"

    @traitlets.observe("selection")
    def _selected_in_python(self, _change: object) -> None:
        self.session.selection = self.selection

    def _selected_in_graph(self, _change: object) -> None:
        if not self.graph_view.levels:
            self.session.selection = self.graph_view.selection

    def _selected_in_session(self, _change: object) -> None:
        self.selection = names = self.session.selection
        if names != self.graph_view.selection and (names or not self.graph_view.levels):
            self._go_to(names)

    def _go_to(self, nodes: Nodes) -> None:
        self.graph_view.leave()
        self.graph_view.select(nodes)

    @property
    def _is_view_only(self) -> bool:
        return FORMATS[self.graph.format].is_view_only

    def _check_is_model(self) -> None:
        if self._is_view_only:
            raise InputError(
                f"{self.graph.title} is the trace of one run. To convert, edit or run it, open its export."
            )

    def _activation_panel(self) -> "ActivationPanel":
        self._check_is_model()
        if self._activations is None:
            from widgets.activations import ActivationPanel

            self._activations = ActivationPanel(self.session, self.graph_view)
            self.children = self._parts()
        return self._activations

    def _by_activations(self, name: str) -> Colouring:
        return self._activation_panel().colouring(name)

    def _sample(self) -> Any:
        inputs = self.session.settings.get("inputs")
        return None if inputs is None else inspector.read_inputs(self.graph, inputs)[0]

    def _show_chooser(self) -> None:
        """The targets of the other format come first."""
        targets = sorted(self._targets.values(), key=lambda target: target.format == self.graph.format)
        options = {"": "choose a target…", **{target.name: target.name for target in targets}}
        is_new = self.conversion is not None or bool(self.session.edits)
        save = button("Save…", "save", tip="The verified conversion, or the edited model") * is_new
        choice = menu("Convert to", "target", options, self._target_name())
        self._chooser.html = f'<div class="gi-tools gi-chooser">{choice}{save}</div><!--{self._refusals}-->'

    def _target_chosen(self, name: str) -> None:
        if name != self._target_name():
            self.session.convert(self._targets.get(name))
        if name != self._target_name():
            self._refusals += 1  # The page's menu goes back only if its HTML changes.
            self._show_chooser()

    def _target_name(self) -> str:
        return self.conversion.target.name if self.conversion else ""

    def _show_results(self, _change: object = None) -> None:
        conversion = self.conversion
        if conversion:
            self._targets[conversion.target.name] = conversion.target
        self._status.html = self._way_back() + status_html(conversion, self.report)
        self._save_bar.hide()
        if _change or conversion or self.report:
            self.graph_view.set_results(conversion, self.report)
        if self._ready_rule:
            self._ready_rule.hide()
        self._show_title()

    def _show_version(self, _change: object) -> None:
        self.graph_view.revise(self.graph)
        self._show_results()

    def _way_back(self) -> str:
        given = self.session.given_report
        if given is None or given is self.report:
            return ""
        text = f"‹ Back to the report of {given.titles[0]} against {given.titles[1]}"
        return f'<div class="gi-status">{link(text, "back")}</div>'

    def _back_to_report(self) -> None:
        self.session.convert(None)
        while self.session.edits:
            self.session.undo()
        self.session.tab = "Compare"

    def _cut_out_blockers(self) -> None:
        if cut := self.conversion and self.conversion.cut:
            sides = {"inputs": cut.inputs, "outputs": cut.outputs}
            self.edit(edits.cut, **{side: names for side, names in sides.items() if names})

    def _is_available(self, tab: str) -> bool:
        if tab == "Edits":
            return bool(self.session.edits)
        return tab == "Graph" or self.conversion is not None or (tab == "Compare" and self.report is not None)

    def _show_title(self) -> None:
        tabs = "".join(
            f'<button role="tab" aria-selected="{str(tab == self.session.tab).lower()}" {action("tab", tab)}'
            + ("" if self._is_available(tab) else ' disabled title="Choose a target first"')
            + f">{tab}</button>"
            for tab in TABS
            if self._is_available(tab) or not (tab == "Edits" or self._is_view_only)
        )
        title = f"<b>{escape(self.graph.title)}</b>"
        self._title.html = f'<div class="gi-title"><span class="gi-tabs" role="tablist">{tabs}</span>{title}</div>'
        self._show_chooser()

    def _show_tab(self, _change: object) -> None:
        session, tab = self.session, self.session.tab
        if not self._is_available(tab):
            session.tab = "Graph"
            raise InputError(
                f"There is nothing under {tab} yet. {'Edit the model' if tab == 'Edits' else 'Choose a target'} first."
            )
        self._show_title()
        if tab not in self.panels:
            with session.activity.running(f"Opening {tab}"):
                self.panels[tab] = _panel(tab, session)
                self.children = self._parts()
        if tab not in self.panels:  # it failed or was interrupted, and another click tries again
            session.tab = "Graph"
            return
        for name, panel in self.panels.items():
            panel.layout.display = None if name == tab else "none"
        if tab == "Compare":
            session.compare_once()

    def _parts(self) -> tuple[ipywidgets.Widget, ...]:
        ready_rule = [self._ready_rule] if self._ready_rule else []
        above = [*ready_rule, *([self._activations] if self._activations else [])]
        return (self._header, self.session.activity, self._save_bar, self._status, *above, *self.panels.values())

    def _open_step(self, index: str) -> None:
        self.session.step, self.session.tab = int(index), "Steps"

    def _list_status(self, status: str) -> None:
        self.session.tab = "Graph"
        self.graph_view.leave()
        if self.conversion:
            self.graph_view.find([name for name, its in self.conversion.status.items() if its == status], status)

    def _offer_rule(self, index: str) -> None:
        if self._ready_rule is None:
            self._ready_rule = ReadyRule(self.session.activity)
            self.children = self._parts()
        if self.conversion:
            self._ready_rule.show(self.session, self.conversion.steps[int(index)])


def _session(subject: Any, inputs: Any, rules: Registry | None) -> ViewState:
    if isinstance(subject, Graph):
        return ViewState(subject.refreshed, inputs=inputs, rules=rules)
    if isinstance(subject, Conversion):
        return ViewState(subject.source, subject, inputs=inputs, rules=rules)
    graph = subject.conversion.source if subject.conversion else subject.a
    return ViewState(graph, subject.conversion, subject, inputs, rules)


def _panel(tab: str, session: ViewState) -> ipywidgets.Widget:
    """These are imported when they are first wanted, which keeps them off the way to the first drawing."""
    if tab == "Steps":
        from widgets.stepper import Stepper

        return Stepper(session)
    if tab == "Edits":
        from widgets.editing.panel import EditsPanel

        return EditsPanel(session)
    from widgets.comparison import ComparisonPanel

    return ComparisonPanel(session)
