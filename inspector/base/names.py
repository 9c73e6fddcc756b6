"""Names that nothing else has."""

from collections import Counter
from collections.abc import Callable, Iterable


class Names:
    """Hands out names that are not yet taken, and never the empty one: `conv`, then `conv_2`, `conv_3`..."""

    def __init__(self, taken: Iterable[str] = (), separator: str = "_", *, ignore_case: bool = False) -> None:
        self._key: Callable[[str], str] = str.lower if ignore_case else str
        self._taken = {"", *map(self._key, taken)}
        self._separator = separator
        self._clashes: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self._taken

    def fresh(self, wanted: str) -> str:
        name, key = wanted, self._key(wanted)
        while name in self:
            self._clashes[key] += 1
            name = f"{wanted}{self._separator}{self._clashes[key] + 1}"
        self._taken.add(self._key(name))
        return name
