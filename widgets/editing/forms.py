"""The side panel while Edit is on, as HTML."""

import html
import json
from collections.abc import Iterable, Mapping, Sequence

from inspector import schemas
from inspector.base.text import escape
from inspector.drawing.details import heading, problems_html
from inspector.drawing.labels import clipped, type_text
from inspector.drawing.markup import action, button, link, muted, section, states
from inspector.edits.wiring import bypasses
from inspector.graph import Graph, Missing, Node, Tensor
from widgets.editing.fields import MOST_VALUES, field_text

_MOST_ROWS = 40


def op_form(graph: Graph, node: Node) -> str:
    described = schemas.describe(graph, node)
    operands = (*described.inputs, *described.weights)
    constants = [(x.name, x.tensor) for x in operands if x.tensor and x.tensor.is_constant][:_MOST_ROWS]
    choices = bypasses(graph, node)[:8]
    removals = [("Remove" if len(choices) < 2 else f"Remove, keep {clipped(name, 24, True)}", name) for name in choices]
    tip = "Whatever reads its result will read its operand"
    return _form(
        heading(f"edit {node.name}", f"<b>{escape(node.op)}</b>", "Enter applies a field."),
        problems_html(node.problems),
        _row("Name", _field("rename_op", [node.name], node.name, "Name of the op")),
        _buttons(button(text, "remove_op", json.dumps([node.name, name]), tip) for text, name in removals),
        section("Attributes", "".join(_attribute(node, setting) for setting in described.attributes)),
        section("Weights", "".join(_weight(tensor, role) for role, tensor in constants)),
        section("Results", "".join(_tensor(graph, name) for name in node.writes[:_MOST_ROWS])),
    )


def tensor_form(graph: Graph, name: str) -> str:
    tensor = graph.tensor(name)
    role = "Input" if name in graph.inputs else "Output" if name in graph.outputs else "Tensor"
    body = _weight(tensor, "Values") if tensor.is_constant else _tensor(graph, name)
    return _form(heading(f"edit {name}", f"<b>{'Constant' if tensor.is_constant else role}</b>", name), body)


def model_form(graph: Graph) -> str:
    faulty = [node for node in graph.nodes if node.problems][:_MOST_ROWS]
    return _form(
        heading("edit", f"<b>{escape(graph.title)}</b>", "Click an op or an edge to change it."),
        section("⚠ Ops with a problem", "<br>".join(link(node.name, "select", node.name) for node in faulty)),
        section("Inputs", "".join(_tensor(graph, name) for name in graph.inputs[:_MOST_ROWS])),
        section("Outputs", "".join(_tensor(graph, name) for name in graph.outputs[:_MOST_ROWS])),
    )


def _form(*parts: str) -> str:
    return f'<div class="gi-form">{"".join(parts)}</div>'


def _row(label: str, content: str, tip: str = "") -> str:
    breakable = escape(label).replace("_", "_<wbr>").replace(".", ".<wbr>")
    return f'<div class="gi-form-row"{states(tip)}><span>{breakable}</span>{content}</div>'


def _field(name: str, subject: Sequence[str], text: str, label: str, hint: str = "") -> str:
    """The action gets the subject, as JSON, and the text."""
    values = {"data-key": json.dumps(subject), "value": text, "aria-label": label, "placeholder": hint}
    listed = " ".join(f'{key}="{html.escape(value)}"' for key, value in values.items())
    return f'<input {action(name)} {listed} spellcheck="false">'


def _buttons(buttons: Iterable[str]) -> str:
    return f'<div class="gi-buttons">{joined}</div>' if (joined := "".join(buttons)) else ""


def _attribute(node: Node, setting: schemas.Setting) -> str:
    if setting.is_set and isinstance(setting.value, Mapping) and setting.value:  # A block has a row for each field.
        fields = ((key, f"{setting.name}.{key}", field_text(value) or "") for key, value in setting.value.items())
        return "".join(
            _row(label, _field("set_attribute", [node.name, setting.name, key], text, label))
            for key, label, text in fields
        )
    text = field_text(setting.value)
    if text is None and setting.is_set:
        return _row(setting.name, muted(f"a {setting.type}, which cannot be typed"))
    shown, hint = (text or "", setting.type) if setting.is_set else ("", f"{text} (default)" if text else setting.type)
    return _row(
        setting.name, _field("set_attribute", [node.name, setting.name], shown, setting.name, hint), setting.doc
    )


def _weight(tensor: Tensor, role: str) -> str:
    is_missing = isinstance(tensor.data, Missing)
    is_small = tensor.is_fixed and tensor.size <= MOST_VALUES and not is_missing
    text = (field_text(tensor.read()) if is_small else "") or ""
    field = _field("set_weight", [tensor.name], text, f"Values of {tensor.name}", "path of an .npy file")
    about = muted(type_text(tensor) + ", no values yet" * is_missing)
    return _row(role, f"<div>{field}{about}</div>", tensor.name)


def _tensor(graph: Graph, name: str) -> str:
    tensor, is_computed, is_output = graph.tensors[name], name in graph.producers, name in graph.outputs
    rows = _row("Name", _field("rename_tensor", [name], name, f"Name of {name}"))
    if name in graph.inputs:
        shape = type_text(tensor).partition(" ")[2]
        rows += _row("Shape", _field("set_shape", [name], shape, f"Shape of {name}"))
        return f'<div class="gi-form-tensor">{rows}</div>'
    offers = [
        (is_computed and not is_output, "Add as output", "add_output", "Make it an output too"),
        (is_output and len(graph.outputs) > 1, "Drop output", "remove_output", "With the ops that only it needs"),
        (is_computed and graph.outputs != (name,), "End here", "end_at", "Cut: make it the only output"),
        (is_computed and bool(graph.readers[name]), "Start here", "start_at", "Cut: make it an input"),
    ]
    buttons = _buttons(button(text, does, name, tip) for is_offered, text, does, tip in offers if is_offered)
    return f'<div class="gi-form-tensor">{rows}{_row("Type", muted(type_text(tensor)))}{buttons}</div>'
