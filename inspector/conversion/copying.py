"""A function's source, with the imports and helpers that let it run away from its module."""

import ast
import inspect
import symtable
import sys
import textwrap
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

MAX_HELPER_LINES = 40
"""Helpers of the function's own module are copied, so that they can be edited too. Past this they are imported."""


def standalone_source(function: Callable[..., Any], name: str) -> tuple[str, str] | None:
    """What must come before the function, and its definition under `name`, undecorated. None if it cannot be copied."""
    definition = _definition(function)
    if definition is None or not isinstance(function, FunctionType):
        return None
    definition = f"def {name}{definition[definition.index('(') :]}"
    preamble = _Preamble(function)
    return (preamble.text(), definition) if preamble.gather(definition) else None


class _Preamble:
    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.modules: set[str] = set()
        self.imports: dict[str, set[str]] = defaultdict(set)
        self.values: list[str] = []
        self.helpers: list[str] = []
        self.seen: set[str] = set()

    def gather(self, definition: str) -> bool:
        """Provide each name that the definition uses from outside. False if that cannot be done for one."""
        waiting = deque([(self.function, definition)])
        while waiting:
            function, source = waiting.popleft()
            scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
            for name in _outer_names(symtable.symtable(source, "rule", "exec")):
                if name in self.seen or name not in scope:
                    continue
                self.seen.add(name)
                if helper := self._helper(name, scope[name]):
                    self.helpers.append(helper)
                    waiting.append((scope[name], helper))
                elif not self._provide(name, scope[name]):
                    return False
        return True

    def _helper(self, name: str, value: Any) -> str | None:
        if not isinstance(value, FunctionType) or value.__globals__ is not self.function.__globals__:
            return None
        source = _definition(value) if value.__name__ == name else None
        lines = sum(text.count("\n") for text in (*self.helpers, source or ""))
        return None if lines > MAX_HELPER_LINES and _has(value.__module__, name, value) else source

    def _provide(self, name: str, value: Any) -> bool:
        if isinstance(value, ModuleType):
            self.modules.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
            return True
        for module in (getattr(value, "__module__", None), self.function.__module__):
            if isinstance(module, str) and _has(module, name, value):
                self.imports[module].add(name)
                return True
        if _is_literal(value):
            self.values.append(f"{name} = {value!r}")
            return True
        # A notebook's own variables are still there when the copy runs in another of its cells.
        return self.function.__module__ == "__main__" and self.function.__globals__.get(name) is value

    def text(self) -> str:
        froms = [f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(self.imports.items())]
        blocks = ["\n".join([*sorted(self.modules), *froms]), "\n".join(self.values), *reversed(self.helpers)]
        return "\n\n".join(filter(None, blocks))


def _definition(function: Callable[..., Any]) -> str | None:
    try:
        source = textwrap.dedent(inspect.getsource(function))
        statement = ast.parse(source).body[0]
    except (OSError, TypeError, SyntaxError):
        return None
    if not isinstance(statement, ast.FunctionDef) or hasattr(function, "__wrapped__"):
        return None
    return "\n".join(source.splitlines()[statement.lineno - 1 :])


def _outer_names(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for child in table.get_children():
        yield from _outer_names(child)


def _has(module: str, name: str, value: Any) -> bool:
    """Whether `from module import name` gives this value in any process."""
    found = sys.modules.get(module)
    importable = module != "__main__" and getattr(found, "__spec__", None) is not None
    return importable and hasattr(found, name) and getattr(found, name) is value


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False
