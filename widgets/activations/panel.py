"""The controls above the graph that choose an input and play the forward pass, and the values in the side panel."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from inspector import runtimes
from inspector.base.errors import InspectorError
from inspector.drawing import markup
from inspector.drawing.activations.colourings import COLOURINGS
from inspector.drawing.activations.panel import Focus, activation_html
from inspector.drawing.colouring import Colouring
from inspector.forward.forward_pass import ForwardPass, running_ops
from widgets.activations.source import InputChoice
from widgets.graph_view import GraphView
from widgets.lifetime import HStack
from widgets.markup import Markup
from widgets.panel import Panel
from widgets.session import ViewState
from widgets.stepper.transport import Transport
from widgets.uploader import Uploader

_MOST_RESULTS = 4


class ActivationPanel(Panel):
    """The model runs when values are first wanted, and again after the input or the model has changed.

    Step 0 is the input, and step n the nth op to run.
    """

    def __init__(self, session: ViewState, view: GraphView) -> None:
        self._view = view
        super().__init__(session, "Graph", "gi-activations")

    def _build(self) -> None:
        session, activity, view = self.session, self.session.activity, self._view
        given = session.given_inputs
        self.choice = InputChoice("seeded" if given is None else "given", given)
        self._run: ForwardPass | None = None
        self._samples, self._remark, self._complaint, self._finding = 1, "", "", ""
        self._focus = Focus()
        self._shown: tuple[tuple[str, ...], str] = ((), "")
        self._labels: Sequence[str] = ()
        self._subject: tuple[str, ...] = ()
        self._forms = 0
        self._is_on = False
        actions = {"input": lambda change: self._edit(*change), "first_nan": lambda _: self.go_to_first_nan()}
        self._form, self._picture_form, self._notes = (Markup(activity=activity, actions=actions) for _ in range(3))
        self._check = Markup(markup.button("First NaN", "first_nan", tip="Go to where NaN begins"), activity, actions)
        self._uploader = Uploader(activity, self._uploaded)
        self._uploader.tip = "A picture, an .npy, .npz or .pb file, or a .txt file with a class on each line"
        self.transport = Transport(activity, self.go, jumps=False)
        for part in (self._form, self._picture_form):
            part.add_class("gi-input-form")
        rows = (
            HStack([self._form, self._uploader], "gi-input-row"),
            HStack([self.transport, self._check], "gi-play-row"),
        )
        self.children = (rows[0], self._picture_form, rows[1], self._notes)
        view.actions |= {f"values_{each.name}": partial(self._refocus, each.name) for each in fields(Focus)}
        self.follow(session, "graph", self._model_changed)
        self.follow(session, "tab", self._tab_changed)
        self.follow(view, "selection", self._selected)
        self.layout.display = "none"
        self._index()

    @property
    def run(self) -> ForwardPass:
        """The forward pass on the chosen input."""
        if self._run is None or self._run.graph is not self.session.graph:
            self._start(self.choice)
        assert self._run
        return self._run

    def switch(self, is_on: bool) -> None:
        """Show or hide the controls, and the values in the side panel."""
        self._is_on = is_on
        self._fade(None)
        self._tab_changed()

    def colouring(self, name: str) -> Colouring:
        """The controls appear too, since the colours depend on the input."""
        colouring = COLOURINGS[name](self.run)
        if not self._is_on:
            self.switch(True)
        return colouring

    def go(self, step: int) -> None:
        """Show the forward pass as far as this step."""
        view, step = self._view, max(0, min(step, len(self._ops)))
        view.leave()
        with self.quietly(), view.hold_sync():
            self.transport.step = step
            self._fade(step)
            view.select(self._ops[step - 1] if step else ())
            if not step and view.graph.inputs:
                view.centre(self._ops[:1])
                view.actions["tensor"](view.graph.inputs[0])

    def go_to_first_nan(self) -> None:
        run = self.run
        is_in_side_panel = run.first_nan and not run.failures
        self._finding = "" if is_in_side_panel else markup.note(run.finding, is_error=not run.ok)
        self._show_controls()
        if op := run.first_nan.op if run.first_nan else next(iter(run.failures), None):
            self._view.leave()
            self._view.colour_by("NaN")
            self._view.select(op)

    def close(self) -> None:
        super().close()
        self._forget()

    # The input

    def _edit(self, key: str, text: str) -> None:
        self._choose(lambda: self.choice.edited(key, text))

    def _uploaded(self, paths: list[Path]) -> None:
        try:
            self._choose(lambda: self.choice.with_files(paths))
        finally:  # The folder that an upload lies in means nothing to the user.
            self._complaint = self._complaint.replace(str(paths[0].parent / "_")[:-1], "")
            self._show_controls()

    def _choose(self, make: Callable[[], InputChoice]) -> None:
        """A choice that cannot be used leaves all as it was."""
        try:
            self._start(make())
        except InspectorError as error:
            self._complaint = str(error)
            return
        finally:
            self._show_controls()
        view = self._view
        if view.colours.chosen in COLOURINGS:
            view.colour_by(view.colours.chosen)
        if not view.selection and not view.levels and (names := view.graph.inputs):
            view.actions["tensor"](names[0])
        else:
            view.show_panel_again()

    def _start(self, choice: InputChoice) -> None:
        graph = self.session.graph
        graph.check_usable()
        samples, remark = choice.read(self.session.versions)
        choice = replace(choice, sample=min(choice.sample, len(samples) - 1))
        runtime = runtimes.choose(graph, self.session.settings.get("runtimes", (None, None))[0])
        run = ForwardPass(graph, samples[choice.sample], runtime, choice.images if choice.is_pictures else None)
        run.labels = choice.labels or (self._run.labels if self._run else ())
        self._forget()
        self.choice, self._run, self._samples, self._remark = choice, run, len(samples), remark
        faulty = [*run.failures, *([run.first_nan.op] if run.first_nan else [])]
        self.transport.failures = sorted(self._steps[op] for op in faulty if op in self._steps)
        self._show_controls()

    def _forget(self) -> None:
        if self._run:
            self._run.close()
        self._run, self._shown, self._complaint, self._finding = None, ((), ""), "", ""

    def _model_changed(self) -> None:
        if self._run and self._run.graph is not self.session.graph:
            self._forget()
        self._subject = ()
        self._index()

    def _index(self) -> None:
        self._ops = [node.name for node in running_ops(self.session.graph)]
        self._steps = {name: step for step, name in enumerate(self._ops, 1)}
        self._is_faded = False
        self.transport.last, self.transport.step = len(self._ops), 0
        self._selected()
        self.transport.failures = self.transport.failures if self._run else []
        self._show_controls()

    def _show_controls(self) -> None:
        self._forms += 1  # The page must drop what was typed, even if the form reads the same.
        self._form.html = f"{self.choice.html(self._samples)}<!--{self._forms}-->"
        self._picture_form.html = (form := self.choice.picture_html()) and f"{form}<!--{self._forms}-->"
        remarks = [markup.note(self._complaint, True)] * bool(self._complaint) + [self._finding]
        self._notes.html = "".join(remarks) + (self._remark and markup.muted(self._remark))

    # The graph and its side panel

    def _tab_changed(self) -> None:
        """Other tabs select ops too, which must not run the model."""
        is_shown = self._is_on and self.is_open
        self.layout.display = None if is_shown else "none"
        self._view.show_values(self._values_html if is_shown else None)

    def _selected(self) -> None:
        self._fade(None)
        if not self._view.levels and (names := self._view.selection):
            self.transport.step = self._steps.get(names[-1], self.transport.step)

    def _fade(self, step: int | None) -> None:
        """Draw the ops after this step faintly, or with None, all alike."""
        if step is not None and not self._is_faded:
            self._view.reveal_in_order(self._steps)
        self._is_faded = step is not None
        self._view.reveal_up_to(len(self._ops) if step is None else step)

    def _refocus(self, key: str, value: str) -> None:
        self._focus, self._shown = replace(self._focus, **{key: int(value)}), ((), "")
        self._view.show_panel_again()

    def _values_html(self, tensors: Sequence[str]) -> str:
        graph = self.session.graph
        if self._view.graph is not graph or not self.is_open:
            return ""
        names = tuple(name for name in tensors if not graph.tensors[name].is_constant)
        if names != self._subject:
            self._subject, self._focus = names, replace(self._focus, page=0, plane=-1)
        if not names:
            return ""
        try:
            run = self.run
        except InspectorError as error:
            return markup.note(f"There are no values. {error}", is_error=True)
        if names != self._shown[0] or self._labels is not run.labels:
            origin = run.first_nan
            parts = [markup.note(origin, is_error=True)] if origin and origin.tensor in names else []
            titles = {name: "Activation" + f" {graph.tensors[name].file_name}" * (len(names) > 1) for name in names}
            if (node := graph.producers.get(names[0])) and (weights := run.attention_name(node.name)):
                titles = {weights: "Attention weights"} | titles
            for index, (name, title) in enumerate(list(titles.items())[:_MOST_RESULTS]):
                parts.append(markup.section(title, activation_html(run, name, self._focus), is_open=index < 2))
            self._shown, self._labels = (names, "".join(parts)), run.labels
        return self._shown[1]
