"""Things that are known by name: the built-in ones, those added at run time, and those of installed packages."""

import pkgutil
import warnings
from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import Protocol, TypeVar

from inspector.base.errors import InputError
from inspector.base.text import suggestion


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


class Plugins(Mapping[str, T]):
    """The formats, runtimes or targets, by name. Nothing is imported until it is asked for.

    A package offers one with an entry point in the group `graph_inspector.<kind>s`, whose name is the plugin's and
    whose value names an instance of `base`, or a class or function that makes one with no arguments.
    """

    def __init__(self, kind: str, base: type) -> None:
        self.kind, self._base = kind, base
        self._known: dict[str, T | str] = {}
        self._unlisted: dict[str, T] = {}

    def add(self, plugin: T, *, listed: bool = True) -> T:
        """Register it under its name, in place of any that has that name. Unless `listed`, it is offered nowhere."""
        if not isinstance(plugin, self._base):
            raise InputError(f"A {self.kind} is an instance of a subclass of {self._base.__name__}, not {plugin!r}.")
        (self._known if listed else self._unlisted)[plugin.name] = plugin
        return plugin

    def add_lazily(self, references: Mapping[str, str]) -> None:
        """Register plugins by name as `module:attribute`, as an entry point would."""
        self._known = {**references, **self._known}

    def remove(self, name: str) -> None:
        del self._known[name]

    def __getitem__(self, name: str) -> T:
        """Raises InputError for an unknown name."""
        found = self._known.get(name) or self._unlisted.get(name) or self._installed.get(name)
        if found is None:
            hint = suggestion(str(name), self)
            raise InputError(f"There is no {self.kind} named {name!r}.{hint} The {self.kind}s are {', '.join(self)}.")
        if isinstance(found, str):
            self._known[name] = found = self._load(name, found)
        return found

    def __contains__(self, name: object) -> bool:
        return name in self._known or name in self._installed

    def __iter__(self) -> Iterator[str]:
        return iter({**self._known, **self._installed})

    def __len__(self) -> int:
        return len({*self._known, *self._installed})

    def usable(self, but: Container[str] = ()) -> Iterator[T]:
        """All of them, with a warning in place of one that cannot be loaded: a broken package stops nothing else."""
        for name in (name for name in self if name not in but):
            try:
                yield self[name]
            except InputError as error:
                warnings.warn(str(error), stacklevel=1)

    def loaded(self) -> list[T]:
        """Those that can be had with no import and no search of the installed packages."""
        return [plugin for plugin in self._known.values() if not isinstance(plugin, str)]

    @cached_property
    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {entry.name: entry.value for entry in entry_points(group=f"graph_inspector.{self.kind}s")}

    def _load(self, name: str, reference: str) -> T:
        try:
            found = pkgutil.resolve_name(reference)
            plugin = found() if callable(found) else found
        except Exception as error:  # Another package's code can raise anything.
            raise InputError(f"The {self.kind} {name!r} cannot be loaded from {reference}: {error!r}.") from error
        if not isinstance(plugin, self._base) or getattr(plugin, "name", None) != name:
            raise InputError(f"{reference} is not a {self._base.__name__} named {name!r}.")
        return plugin  # type: ignore[return-value]
