"""A form made from an op's schema."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from inspector.base.text import escape, first_paragraph
from inspector.drawing.markup import action, muted, options_html, section
from inspector.oplab import Case
from inspector.oplab.call import usual_opset, weight_keys
from inspector.oplab.operands import OperandSpec, tensor
from inspector.oplab.resolving import main_type_variable, operands_of
from inspector.schemas import Attribute, Port, Schema
from widgets.oplab.fields import choices_in, operand_of, operand_text, setting_of, setting_text

EVERY = "every choice"

_TYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64", "bool")
_FIRST_SHAPE = (1, 3, 4, 4)


@dataclass
class FormField:
    name: str
    parse: Callable[[str], Any]
    hint: str = ""
    doc: str = ""
    menu: Sequence[str] = ()
    text: str = ""
    first: tuple[str, Any] | None = None
    """Its initial text and value. The value is used while the text is unchanged, as the text may omit its type."""
    constant: bool | None = None
    """For an input, whether it is a constant."""

    def choices(self) -> list[Any]:
        if self.first and self.text == self.first[0]:
            return [self.first[1]]
        texts = self.menu if self.text == EVERY else choices_in(self.text)
        return [self.parse(text) if text else None for text in texts]

    def html(self) -> str:
        name = html.escape(self.name)
        common = f'{action("field", self.name)} data-key="{name}" aria-label="{name}"'
        if self.menu:
            options = {"": self.hint or "not set"} | {item: item for item in (*self.menu, EVERY)}
            control = f"<select {common}>{options_html(options, self.text)}</select>"
        else:
            text, hint = html.escape(self.text), html.escape(self.hint)
            control = f'<input {common} value="{text}" placeholder="{hint}" spellcheck="false" autocomplete="off">'
        if self.constant is not None:
            box = f'{action("constant", self.name)} data-key="{name}" aria-label="{name} is constant"'
            control += f'<label><input type="checkbox" {box}{" checked" * self.constant}>constant</label>'
        title = html.escape(first_paragraph(self.doc))
        breakable = escape(self.name).replace("_", "_<wbr>")
        return f'<div class="gi-lab-field" title="{title}"><span>{breakable}</span>{control}</div>'


class Form:
    def __init__(self, schema: Schema, example: Case | None) -> None:
        """It starts out filled in with the example, or else with a shape for each required input."""
        self.schema = schema
        given = dict(example.choices) if example else {p.name: _FIRST_SHAPE for p in schema.inputs if not p.optional}
        pairs = [*zip(example.call.inputs, operands_of(example.call), strict=True)] if example and example.call else []
        constants = {arg.port.name for arg, _ in pairs} - {arg.port.name for arg, x in pairs if not (x and x.constant)}
        if schema.format == "onnx":  # An optional input is nearly always a bias or a parameter.
            constants |= {port.name for port in schema.inputs if port.optional and port.name not in given}
        inputs = [_operand(port.name, port, given, port.name in constants) for port in schema.inputs]
        blobs = [_operand(key, port, given, None) for key, port in weight_keys(schema).items()]
        for blob in blobs:
            blob.hint = "seeded values"
        settings = [each for each in schema.attributes.values() if not each.name.endswith("filler")]
        outputs = [port for index, port in enumerate(schema.outputs) if port.repeatable or (port.optional and index)]
        self.groups = {
            "Inputs": inputs,
            "Attributes": [_setting(each, given) for each in settings],
            "Outputs": [_setting(_as_setting(port), given) for port in outputs],
            "Blobs": blobs,
            "Data": [_setting(each, given) for each in _options(schema) if each.name not in schema.attributes],
        }
        self.fields = {field.name: field for group in self.groups.values() for field in group}
        self._hidden = {k: [v] for k, v in given.items() if k not in self.fields and k != "constant"}

    def table(self) -> dict[str, Any]:
        """The dictionary of choices that the fields stand for."""
        table = {name: field.choices() for name, field in self.fields.items()}
        for port in self.schema.inputs:
            constant = bool(self.fields[port.name].constant)
            table[port.name] = [_marked(choice, port, constant) for choice in table[port.name]]
        table["range"] = [tuple(ends) if ends and len(ends) == 2 else ends for ends in table["range"]]
        return table | self._hidden

    def html(self) -> str:
        groups = (
            section(title, "".join(field.html() for field in fields), is_open=title != "Blobs")
            for title, fields in self.groups.items()
        )
        help_text = muted("Put | between several choices, as in 1x3x7x7 | 1x3x8x8, to try every combination.")
        return f'<div class="gi-lab-fields">{"".join(groups)}</div><div class="gi-lab-help">{help_text}</div>'


def _marked(value: Any, port: Port, constant: bool) -> Any:
    if value is None:
        return None
    if port.repeatable and isinstance(value, list):
        return [_marked(item, replace(port, repeatable=False), constant) for item in value]
    operand = value if isinstance(value, OperandSpec) else tensor(value)
    return replace(operand, constant=constant if constant or operand.values is not None else None)


def _operand(name: str, port: Port, given: Mapping[str, Any], constant: bool | None) -> FormField:
    like = None if port.repeatable else given.get(name)
    hint = "shapes, with ; between" if port.repeatable else "optional" if port.optional else "a shape or [values]"
    field = FormField(name, partial(operand_of, name, port=port, like=like), hint, port.doc, constant=constant)
    return _filled(field, given, partial(operand_text, port=port))


def _setting(attribute: Attribute, given: Mapping[str, Any]) -> FormField:
    menu = ("True", "False") if attribute.kind == "bool" else () if attribute.is_list else attribute.choices
    if attribute.default is not None:
        hint = f"{setting_text(attribute.default)} (default)"
    else:
        hint = "" if menu else attribute.type + ", required" * attribute.required
    field = FormField(attribute.name, partial(setting_of, attribute=attribute), hint, attribute.doc, menu)
    return _filled(field, given, setting_text)


def _filled(field: FormField, given: Mapping[str, Any], to_text: Callable[[Any], str]) -> FormField:
    if field.name in given:
        field.text = to_text(given[field.name])
        field.first = field.text, given[field.name]
    return field


def _as_setting(port: Port) -> Attribute:
    if port.repeatable:
        return Attribute(port.name, "int", 1, f"How many there are. {port.doc}")
    return Attribute(port.name, "bool", False, f"Whether the op gives it. {port.doc}")


def _options(schema: Schema) -> list[Attribute]:
    ends = Attribute("range", "float", [-2, 2], "The two ends of the seeded values, or more values to draw from.", True)
    if schema.format == "caffe":
        from inspector.formats.caffe import every_dialect

        dialects = tuple(dialect.name for dialect in every_dialect() if schema.op in dialect.layers)
        return [ends, Attribute("dialect", "enum", doc="The fork whose meaning the layer has.", choices=dialects)]
    main = next((port for port in schema.inputs if port.type_variable == main_type_variable(schema)), Port(""))
    types = tuple(name for name in _TYPES if name in main.dtypes or not main.dtypes)
    return [
        Attribute("dtype", "enum", types[0] if len(types) == 1 or "float32" in types else None, choices=types),
        ends,
        Attribute("quantized", "bool", False, "Put QuantizeLinear and DequantizeLinear around it, in int8."),
        Attribute("opset", "int", usual_opset(schema), "The version of ONNX's operators."),
    ]
