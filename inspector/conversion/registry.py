"""The exporter registry: which rule turns which op into which format."""

import importlib.util
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeVar

from inspector.base.collector import collector_paused
from inspector.base.errors import InputError, Objection
from inspector.base.text import first_paragraph
from inspector.graph import FORMATS, Node, Tensor

Results = Tensor | Sequence[Tensor | None]
"""What a rule returns: a tensor for each of the op's outputs, or None for one that nothing reads."""

RuleFunction = TypeVar("RuleFunction", bound=Callable[..., Any])

ANY_OP = "*"
"""The op of a rule that takes whatever has no rule of its own."""


class Refusal(Objection):
    """Raised by a rule, or one of its forms, that cannot say an op exactly. The driver adds the op's name and type."""


class Key(NamedTuple):
    source: str
    domain: str
    op: str
    to: str


@dataclass(frozen=True, slots=True)
class Rule:
    key: Key
    function: Callable[[Node, Any], Results]
    builtin: bool

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))

    @property
    def summary(self) -> str:
        """The first paragraph of the function's docstring."""
        return first_paragraph(self.function.__doc__ or "")

    @property
    def source_code(self) -> str:
        try:
            return inspect.getsource(self.function)
        except (OSError, TypeError):
            return f"# The source of {self.name} is not available."


def _keys(ops: Sequence[str], to: str, source: str | None, domain: str) -> list[Key]:
    for name in (to, source or to):
        if name not in FORMATS:
            raise InputError(f"A rule converts between the formats {' and '.join(map(repr, FORMATS))}, not {name!r}.")
    if not ops or not all(isinstance(op, str) for op in ops):
        raise InputError(f'Name the op that the rule converts, as in @rules.rule("Relu", to={to!r}).')
    source = source or FORMATS[to].usual_source or next(iter(FORMATS))
    return [Key(source, domain, op, to) for op in ops]


_BUILTIN: dict[Key, Rule] = {}


@cache
@collector_paused()
def load_builtins(*names: str) -> None:
    """Import the packages `to_<format>`, which declare the built-in rules and targets."""
    for package in (f"{__package__}.to_{name}" for name in names if name.isidentifier()):
        if importlib.util.find_spec(package):
            importlib.import_module(package)


@cache
def _load_rules(source: str, to: str) -> None:
    """A package `to_<format>` may leave the rules for a source to its module `from_<source>`."""
    load_builtins(to)
    package = f"{__package__}.to_{to}"
    if package in sys.modules and source.isidentifier() and importlib.util.find_spec(f"{package}.from_{source}"):
        importlib.import_module(f"{package}.from_{source}")


def builtin(*ops: str, to: str, source: str | None = None, domain: str = "") -> Callable[[RuleFunction], RuleFunction]:
    """Declare one of the rules that we ship."""

    def declare(function: RuleFunction) -> RuleFunction:
        for key in _keys(ops, to, source, domain):
            if key in _BUILTIN:
                raise ValueError(f"{key} has two built-in rules.")
            _BUILTIN[key] = Rule(key, function, builtin=True)
        return function

    return declare


class Registry:
    """The built-in rules, with a user's own on top. Registering a rule here changes no other registry.

    >>> rules = Registry()
    >>> @rules.rule("Relu", to="caffe")
    ... def relu(node, b):
    ...     return b.layer("ReLU", b.inputs(node))
    >>> rules.find("onnx", "", "Relu", "caffe").builtin
    False
    """

    def __init__(self, *, builtin: bool = False) -> None:
        """`builtin` marks the rules as ones that we ship, for a built-in target's own."""
        self._builtin = builtin
        self._own: dict[Key, Rule | None] = {}
        """None stands for a rule that was removed."""
        self._targets: dict[Key, Rule | None] = {}
        self._watchers: list[weakref.WeakMethod[Callable[[], None]]] = []

    def rule(
        self, *ops: str, to: str, source: str | None = None, domain: str = ""
    ) -> Callable[[RuleFunction], RuleFunction]:
        """Register the decorated function for these ops, in place of any earlier rule.

        `to` and `source` are formats, not targets; `source` defaults to the `usual_source` of `to`.
        """
        keys = _keys(ops, to, source, domain)

        def register(function: RuleFunction) -> RuleFunction:
            self._update({key: Rule(key, function, self._builtin) for key in keys})
            return function

        return register

    def remove(self, *ops: str, to: str, source: str | None = None, domain: str = "") -> None:
        """Leave these ops with no rule in this registry, not even the built-in one, until another is registered."""
        self._update(dict.fromkeys(_keys(ops, to, source, domain)))

    def _update(self, rules: Mapping[Key, Rule | None]) -> None:
        self._own.update(rules)
        self._watchers = [watcher for watcher in self._watchers if watcher() is not None]
        for watcher in tuple(self._watchers):
            if method := watcher():
                method()

    def find(self, source: str, domain: str, op: str, to: str) -> Rule | None:
        _load_rules(source, to)
        key, fallback = Key(source, domain, op, to), Key(source, "", ANY_OP, to)
        for rules in (self._own, self._targets):
            if key in rules:
                return rules[key]
        found = self._targets.get(fallback) or _BUILTIN.get(key)
        return found or self._own.get(fallback) or _BUILTIN.get(fallback)

    def over(self, targets: "Registry | None") -> "Registry":
        """These rules, with a target's own between them and the built-in ones."""
        layered = self.copy()
        layered._targets = targets._own if targets else {}
        return layered

    def copy(self) -> "Registry":
        twin = Registry()
        twin._own = dict(self._own)
        return twin

    def watch(self, method: Callable[[], None]) -> None:
        """Call a bound method after each change, for as long as its object lives."""
        if (watcher := weakref.WeakMethod(method)) not in self._watchers:
            self._watchers.append(watcher)

    def __iter__(self) -> Iterator[Rule]:
        for source, to in product(FORMATS, repeat=2):
            _load_rules(source, to)
        return iter(sorted(filter(None, (_BUILTIN | self._own).values()), key=lambda rule: rule.key))

    def __repr__(self) -> str:
        own = ", ".join(f"{key.op} to {key.to}" for key, rule in self._own.items() if rule)
        return f"<Registry: the built-in rules{f', and yours for {own}' if own else ''}>"
