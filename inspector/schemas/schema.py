"""What an op takes and gives, in the same terms for ONNX ops, Caffe layers and users' own ops."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import first_paragraph, html_summary, suggestion

Kind = Literal["int", "float", "bool", "string", "enum", "tensor", "graph", "block", "value"]
"""The type of an attribute, or of its items. A `block` is a nested Caffe message; a `value` is anything else."""

KINDS: dict[type, Kind] = {int: "int", float: "float", bool: "bool", str: "string", np.ndarray: "tensor"}


@dataclass(frozen=True, slots=True)
class Port:
    """An input, an output or a weight."""

    name: str
    doc: str = ""
    optional: bool = False
    repeatable: bool = False
    dtypes: tuple[str, ...] = ()
    """The NumPy names of the element types that it takes; empty when it takes any."""
    type_variable: str = ""
    """Ports that have the same one must have the same element type."""

    @classmethod
    def parse(cls, text: str, doc: str = "") -> "Port":
        """The port that `str` writes as `text`: "x", "bias?" (optional) or "inputs*" (repeatable)."""
        return cls(text.rstrip("?*"), doc, optional="?" in text, repeatable="*" in text)

    def __str__(self) -> str:
        return self.name + ("*" if self.repeatable else "?" if self.optional else "")


@dataclass(frozen=True, slots=True, eq=False)
class Attribute:
    name: str
    kind: Kind
    default: Any = None
    """None when it has none: it is then required, or its absence has a meaning of its own."""
    doc: str = ""
    is_list: bool = False
    required: bool = False
    choices: tuple[str, ...] = ()

    @classmethod
    def like(cls, name: str, value: Any) -> "Attribute":
        """An attribute with this default, and of its type."""
        if not isinstance(value, list | tuple):
            return cls(name, kind_of(value), value)
        kinds = {kind_of(item) for item in value} or {"int"}
        kind = "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else "value"
        return cls(name, kind, list(value), is_list=True)

    @property
    def type(self) -> str:
        return f"list of {self.kind}" if self.is_list else self.kind

    def check(self, value: Any, op: str) -> Any:
        """The value in its plain Python form. Raises InputError if it has the wrong type."""
        if not self.is_list:
            return self._item(value, value, op)
        if isinstance(value, np.ndarray) and value.ndim == 1 and self.kind != "tensor":
            value = value.tolist()
        if isinstance(value, Mapping) and self.kind == "int" and value.keys() <= {"dim"}:
            value = value.get("dim", [])  # Caffe writes a shape as a block.
        if not isinstance(value, list | tuple | range):
            raise self._wrong(value, op, f" Did you mean [{value!r}]?" if _fits(self.kind, value) else "")
        return [self._item(item, value, op) for item in value]

    def _item(self, item: Any, whole: Any, op: str) -> Any:
        if not _fits(self.kind, item):
            raise self._wrong(whole, op)
        if self.kind == "enum" and item not in self.choices:
            near = [choice for choice in self.choices if choice.lower() == item.lower()]
            hint = f" Did you mean {near[0]!r}?" if near else suggestion(item, self.choices)
            raise InputError(f"{op}: {self.name!r} is one of {', '.join(self.choices)}, not {item!r}.{hint}")
        return _PLAIN[self.kind](item) if self.kind in _PLAIN else item

    def _wrong(self, value: Any, op: str, hint: str = "") -> InputError:
        return InputError(f"{op}: {self.name!r} has the type {self.type}, and {value!r:.60} does not.{hint}")


_PLAIN: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "bool": bool, "tensor": np.asarray}

_VALUE_KINDS: list[tuple[Kind, type | tuple[type, ...]]] = [
    ("bool", (bool, np.bool_)),
    ("int", Integral),
    ("float", Real),
    ("string", (str, bytes)),
    ("tensor", np.ndarray),
    ("block", Mapping),
]


def kind_of(value: Any) -> Kind:
    return next((kind for kind, types in _VALUE_KINDS if isinstance(value, types)), "value")


def _fits(kind: Kind, value: Any) -> bool:
    found = kind_of(value)
    match kind:
        case "int":  # ONNX has no booleans: its flags are ints.
            return found in ("int", "bool")
        case "float":
            return found in ("int", "float")
        case "bool":
            return found in ("int", "bool") and value in (0, 1)
        case "enum":
            return isinstance(value, str)
        case "graph" | "value":
            return True
    return found == kind


@dataclass(frozen=True, eq=False, repr=False)
class Schema:
    op: str
    namespace: str
    """`onnx`, `caffe`, or the ONNX domain of the op."""
    doc: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attributes: Mapping[str, Attribute]
    weights: tuple[Port, ...] = ()
    """A Caffe layer's blobs."""
    since: int | None = None
    """The opset in which an ONNX op got this form."""
    dialects: tuple[str, ...] = ()
    """The forks of Caffe in which the layer has this meaning; empty for BVLC's."""
    is_open: bool = False
    """Whether it takes any attribute, as a layer from `declare_layer` does."""
    forward: Callable[..., Any] | None = None
    """A declared op's meaning in NumPy: takes the inputs in order and the attributes by name."""

    @property
    def format(self) -> str:
        return "caffe" if self.namespace == "caffe" else "onnx"

    @property
    def domain(self) -> str:
        """What a node of this op has as its `domain`."""
        return "" if self.namespace in ("onnx", "caffe") else self.namespace

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: each.default for name, each in self.attributes.items() if each.default is not None}

    @property
    def signature(self) -> str:
        """`Clip(input, min?, max?) → output`. A `?` marks what is optional, and a `*` what can be repeated."""
        attributes = [name if a.default is None else f"{name}={a.default!r}" for name, a in self.attributes.items()]
        arguments = ", ".join([*map(str, self.inputs + self.weights), *attributes])
        return f"{self.op}({arguments}) → {', '.join(map(str, self.outputs)) or 'nothing'}"

    def apply(self, function: Callable[..., Any], inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[np.ndarray]:
        """Call the op's meaning in NumPy: with the inputs in order, and by name the attributes that it asks for."""
        values = {name: each.default for name, each in self.attributes.items()} | dict(attrs)
        parameters = inspect.signature(function).parameters if _is_python(function) else {}
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            values = {name: value for name, value in values.items() if name in parameters}
        # An attribute that has no value leaves the function's own default in force.
        own = {name for name, each in parameters.items() if each.default is not each.empty}
        with np.errstate(all="ignore"):
            results = function(*inputs, **{k: v for k, v in values.items() if v is not None or k not in own})
        return [np.asarray(result) for result in (results if isinstance(results, tuple | list) else [results])]

    def __repr__(self) -> str:
        return f"<Schema {self.namespace} {self.signature}>"

    def _repr_html_(self) -> str:
        groups = ("Input", self.inputs), ("Weight", self.weights), ("Output", self.outputs)
        rows = [("About", first_paragraph(self.doc))]
        rows += [(f"{role} {port}", first_paragraph(port.doc)) for role, ports in groups for port in ports]
        for each in self.attributes.values():
            default = "required" if each.required else "no default" if each.default is None else f"{each.default!r}"
            rows.append((each.name, f"{each.type}, {default}. {first_paragraph(each.doc)}"))
        return html_summary(f"{self.op} ({self.namespace})", rows)


def _is_python(function: Callable[..., Any]) -> bool:
    """A ufunc takes no attribute, and a function written in C may not say what it takes."""
    return not isinstance(function, np.ufunc) and not inspect.isbuiltin(function)


def is_onnx_domain(domain: str) -> bool:
    """Whether ONNX itself defines the domain's ops. Others, such as `ai.onnx.contrib`, only borrow its name."""
    return domain in ("", "ai.onnx") or domain.startswith(("ai.onnx.ml", "ai.onnx.preview", "ai.onnx.training"))


def port_names(ports: Sequence[Port], number: int, noun: str) -> Iterator[str]:
    """A name for each of `number` operands: `inputs[1]` within a repeatable port, and `input 3` past the last."""
    for index in range(number):
        if ports and ports[-1].repeatable and index >= len(ports) - 1:
            yield f"{ports[-1].name}[{index - len(ports) + 1}]"
        else:
            yield ports[index].name if index < len(ports) else f"{noun} {index}"
