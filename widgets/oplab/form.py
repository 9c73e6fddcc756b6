"""A form made from an op's schema."""

import html
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from inspector.base.text import escape, first_paragraph
from inspector.drawing.markup import action, muted, options_html, section
from inspector.oplab.call import schema_of, usual_opset, weight_keys
from inspector.oplab.first_cases import first_case, takes_the_same
from inspector.oplab.operands import OperandSpec, tensor
from inspector.oplab.resolving import main_type_variable, operands_of
from inspector.schemas import Attribute, Port, Schema
from widgets.oplab.fields import choices_in, is_bare_size, operand_of, operand_text, setting_of, setting_text

EVERY = "every choice"

_TYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64", "bool")
_RENAMED = {"value": "constant_value", "constant_value": "value"}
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
    def __init__(
        self,
        schema: Schema,
    ) -> None:
        """It starts out filled in with a typical case, or else with a shape for each required input."""
        self.schema, example = schema, first_case(schema)
        self.version = "opset" if schema.format == "onnx" else "dialect"
        """The field that decides which other fields there are."""
        self.remark = ""
        self._chosen: dict[str, list[Any]] = {}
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

    def is_for(self, schema: Schema) -> bool:
        return schema.since == self.schema.since and takes_the_same(schema, self.schema)

    def versions(self) -> list["Form"]:
        """The form for each opset or dialect that is chosen."""
        field = self.fields[self.version]
        forms = []
        for choice in field.choices():
            schema = schema_of(self.schema, **{self.version: choice})
            if self.is_for(schema):
                form = copy(self)
                form.remark = ""
            else:
                form = Form(schema)
                form._take_over(self)
            form._chosen = {self.version: [choice]}
            forms.append(form)
        return forms

    def _take_over(self, other: "Form") -> None:
        """Keep what was entered, also where an attribute has become an input, or an input an attribute."""
        theirs = {name.lower(): field for name, field in other.fields.items()}
        theirs = {new: theirs[old] for old, new in _RENAMED.items() if old in theirs} | theirs
        ports = {port.name: port for port in self.schema.inputs}
        taken = set()
        for name, field in self.fields.items():
            old = other.fields.get(name) or theirs.get(name.lower())
            is_required = name in ports and not ports[name].optional
            is_required |= name in self.schema.attributes and self.schema.attributes[name].required
            if not (old and old.text):
                field.text = field.text * is_required
                continue
            taken.add(old.name)
            if (old.constant is None) == (field.constant is None):
                field.text, field.first, field.constant = old.text, old.first, old.constant
                field.parse = old.parse if name in ports else field.parse
            elif name in ports:
                is_list = "," in old.text or other.schema.attributes[old.name].is_list or field.text.startswith("[")
                texts = (text.strip("[]") for text in choices_in(old.text))
                field.text = " | ".join(text and (f"[{text}]" if is_list else f"= {text}") for text in texts)
                field.constant = True
            else:
                field.text = " | ".join(text.strip("[]= ") for text in choices_in(old.text))
        if lost := [name for name, field in other.fields.items() if field.text and name not in taken]:
            self.remark = f"In this {self.version}, {self.schema.op} has no {' and no '.join(lost)}."

    def advice(self) -> str:
        """What may have been misread, for a form that makes no valid op."""
        for port in self.schema.inputs:
            field = self.fields[port.name]
            if is_bare_size(text := field.text, port) and not (field.first and field.first[0] == text):
                return f"{port.name} is read as a vector of length {text}. For the number, write = {text}."
        return ""

    def entries(self) -> dict[str, str | bool]:
        """What each control holds, by its label."""
        ticks = {f"{name} is constant": f.constant for name, f in self.fields.items() if f.constant is not None}
        return {**{name: field.text for name, field in self.fields.items()}, **ticks}

    def table(self) -> dict[str, Any]:
        """The dictionary of choices that the fields stand for."""
        table = {name: field.choices() for name, field in self.fields.items()}
        for port in self.schema.inputs:
            constant = bool(self.fields[port.name].constant)
            table[port.name] = [_marked(choice, port, constant) for choice in table[port.name]]
        table["range"] = [tuple(ends) if ends and len(ends) == 2 else ends for ends in table["range"]]
        return table | self._hidden | self._chosen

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
