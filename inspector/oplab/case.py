"""One op with one set of choices, and the values to try it on."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from keyword import iskeyword
from numbers import Integral, Real
from typing import Any

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.conversion import Conversion, Registry, Target, convert
from inspector.graph import Graph
from inspector.oplab.building import CaseData, make_data
from inspector.oplab.call import Call
from inspector.oplab.known import Known
from inspector.oplab.labels import code, label
from inspector.oplab.operands import Invalid, dtype_of
from inspector.oplab.resolving import operands_of
from inspector.runtimes.runtime import Arrays
from inspector.schemas import Schema


@dataclass(frozen=True)
class CheckOptions:
    """How the cases of a grid are checked."""

    expect: Callable[..., Any] | None = None
    ignore: Sequence[str] = ()
    tolerance: float | Mapping[str, float] | None = None
    known: Sequence[Known] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if not all(isinstance(failure, Known) for failure in self.known):
            raise InputError("'known' takes failures to expect, as in oplab.Known('why', runtime='opencv').")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"A seed is a whole number from 0 up, not {self.seed!r:.60}.")


def checked_tolerance(given: Any) -> float | dict[str, float] | None:
    """One plain number, or one for each element type under the type's name."""
    if isinstance(given, Mapping):
        return {dtype_of(kind).name: _rtol(number) for kind, number in given.items()}
    return None if given is None else _rtol(given)


def _rtol(number: Any) -> float:
    if not isinstance(number, Real) or not float(number) >= 0:
        raise InputError(f"A tolerance is a number from 0 up, or a dictionary of them by type, not {number!r:.60}.")
    return float(number)


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One op with one set of choices."""

    op: str
    format: str
    labels: Mapping[str, str]
    """Each choice as short text."""
    make: Callable[[], CaseData]
    options: CheckOptions = field(default_factory=CheckOptions)
    choices: Mapping[str, Any] = field(default_factory=dict)
    call: Call | None = None
    """None for a case that was read from a zip, which has files in place of choices."""

    @classmethod
    def of(cls, op: str | Schema, choices: Mapping[str, Any], options: CheckOptions | None = None) -> "Case":
        """Raises InputError for an unknown name, a wrong type or a missing input."""
        options = options or CheckOptions()
        call = Call.parse(op, choices)
        with suppress(
            Invalid
        ):  # A malformed operand raises here. An invalid combination only gets the verdict `invalid`.
            operands_of(call)
        outputs = [*(port.name for port in call.schema.outputs), *call.outputs]
        for name in options.ignore:
            if name not in outputs:
                raise InputError(f"{call.schema.op} has no output {name!r} to ignore.{suggestion(str(name), outputs)}")
        given = {name: value for name, value in choices.items() if value is not None}
        shaped = {arg.port.name for arg in call.inputs}
        labels = {name: label(value, is_shape=name in shaped) for name, value in given.items()}
        make = partial(make_data, call, options.seed, options.expect)
        return cls(call.schema.op, call.schema.format, labels, make, options, given, call)

    @cached_property
    def id(self) -> str:
        return "-".join([self.op, *(f"{name}={text}" for name, text in self.labels.items())])

    @cached_property
    def _made(self) -> CaseData | Invalid:
        try:
            return self.make()
        except Invalid as error:
            return error

    @property
    def invalid(self) -> str:
        """Why the choices do not make a valid op; empty when they do."""
        return str(self._made) if isinstance(self._made, Invalid) else ""

    @property
    def data(self) -> CaseData:
        if isinstance(self._made, Invalid):
            raise Invalid(f"{self.id}: {self._made}")
        return self._made

    @property
    def known(self) -> list[Known]:
        """The known failures that cover it."""
        return [failure for failure in self.options.known if failure.covers(self.choices)]

    @property
    def graph(self) -> Graph:
        return self.data.graph

    @property
    def inputs(self) -> Arrays:
        return self.data.inputs

    @property
    def ignored(self) -> set[str]:
        """The names of the outputs that are left out of the check."""
        ports = self.call.schema.outputs if self.call else ()
        tensors = self.call.outputs if self.call else ()
        by_port = {name for i, name in enumerate(tensors) if ports[min(i, len(ports) - 1)].name in self.options.ignore}
        return {*self.options.ignore, *by_port}

    def convert(self, to: str | Target, rules: Registry | None = None) -> Conversion:
        """The case's conversion, ready for `show`."""
        return convert(self.graph, to, rules)

    @property
    def code(self) -> str:
        """The call that builds this case's graph again."""
        if self.call is None:
            raise InputError(f"{self.id} was read from files, and was not built from keywords.")
        schema = self.call.schema
        op = schema.op if schema.namespace == "onnx" else f"{schema.namespace}.{schema.op}"
        arguments = [_argument(name, code(value)) for name, value in self.choices.items()]
        return f"oplab.build({', '.join([repr(op), *arguments])})"

    def __repr__(self) -> str:
        return f"<Case {self.id}>"


def _argument(name: str, value: str) -> str:
    return f"{name}={value}" if name.isidentifier() and not iskeyword(name) else f"**{{{name!r}: {value}}}"
