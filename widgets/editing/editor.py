"""What the edit forms, Undo and Redo do."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from inspector import edits, schemas
from inspector.base.text import escape
from inspector.drawing import markup
from inspector.edits.history import EditCall
from inspector.edits.wiring import bypasses
from inspector.graph import Graph
from widgets.editing import fields, forms
from widgets.session import ViewState

if TYPE_CHECKING:
    from widgets.graph_view import GraphView


class Editor:
    def __init__(self, session: ViewState, view: "GraphView") -> None:
        self._session, self._view = session, view
        self.is_on = False
        view.editor = self
        view.actions |= {
            "edit": self._switch,
            "undo": lambda _: session.undo(),
            "redo": lambda _: session.redo(),
            "shape": lambda given: self._apply(edits.set_shape, *given),
            "set_shape": lambda given: self._apply(edits.set_shape, *_typed(given)),
            "rename_op": lambda given: self._apply(edits.rename_op, *_typed(given)),
            "rename_tensor": lambda given: self._apply(edits.rename_tensor, *_typed(given)),
            "set_attribute": lambda given: self._set_attribute(*_typed(given)),
            "set_weight": lambda given: self._set_weight(*_typed(given)),
            "remove_op": lambda given: self._remove_op(*json.loads(given)),
            "add_output": lambda name: self._apply(edits.add_output, name),
            "remove_output": lambda name: self._apply(edits.remove_output, name),
            "start_at": lambda name: self._apply(edits.cut, inputs=name),
            "end_at": lambda name: self._apply(edits.cut, outputs=name),
        }
        view.refresh()

    def tools(self) -> str:
        """The toolbar's buttons."""
        done, undone = self._session.edits, self._session.undone
        switch = markup.button("Edit", "edit", tip="Change the model in the side panel", is_pressed=self.is_on)
        if not (self.is_on or done or undone):
            return switch
        moves = (
            f'<button class="gi-button" {markup.action(text.lower())}'
            f"{markup.states(calls[-1].code[:200]) if calls else ' disabled'}>{escape(text)}</button>"
            for text, calls in (("Undo", done), ("Redo", undone))
        )
        return f'<span class="gi-keys">{switch}{"".join(moves)}</span>'

    def form(self, ops: tuple[str, ...], tensor: str | None = None) -> str:
        """The side panel for this selection, or nothing where the usual one serves."""
        graph = self._session.graph
        if not self.is_on or self._view.graph is not graph or (len(ops) > 1 and not tensor):
            return ""
        if tensor:
            return forms.tensor_form(graph, tensor)
        return forms.op_form(graph, graph.node(ops[0])) if ops else forms.model_form(graph)

    def _switch(self, _value: object) -> None:
        self.is_on = not self.is_on
        self._view.leave()
        self._view.refresh()

    def _set_attribute(self, op: str, name: str, *typed: str) -> None:
        """`typed` is the text, after the name of the field where the attribute is a block."""
        graph = self._session.graph
        setting = next(x for x in schemas.describe(graph, graph.node(op)).attributes if x.name == name)
        value = fields.block_value(setting.value, *typed) if typed[1:] else fields.attribute_value(typed[0], setting)
        if value is not None or name in graph.node(op).attrs:
            self._apply(edits.set_attribute, op, name, value)

    def _set_weight(self, name: str, text: str) -> None:
        self._apply(edits.set_weight, name, fields.weight_value(text, self._session.graph.tensor(name).shape))

    def _remove_op(self, op: str, keep: str) -> None:
        graph = self._session.graph
        self._apply(edits.remove_op, op, **({"keep": keep} if len(bypasses(graph, graph.node(op))) > 1 else {}))

    def _apply(self, function: Callable[..., Graph], *arguments: Any, **options: Any) -> None:
        """After a refusal, the field shows the model's value again."""
        call, activity = EditCall(function, arguments, options), self._session.activity
        with activity.running("Editing"):
            try:
                self._session.edit(call)
            except edits.MisfitError:
                forced = replace(call, options={**options, "check": False})
                activity.offer("Apply anyway", lambda: self._session.edit(forced))
                raise
            finally:
                self._view.show_panel_again()


def _typed(given: list[str]) -> list[str]:
    """What a field is about, and then its text."""
    return [*json.loads(given[0]), given[1].strip()]
