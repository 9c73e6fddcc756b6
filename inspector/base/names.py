"""Names that nothing else has."""

from collections import Counter
from collections.abc import Iterable


class Names:
    """Hands out names that are not yet taken, and never the empty one: `conv`, then `conv_2`, `conv_3`..."""

    def __init__(self, taken: Iterable[str] = (), separator: str = "_") -> None:
        self._taken = {"", *taken}
        self._separator = separator
        self._clashes: Counter[str] = Counter()

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._clashes[wanted] += 1
            name = f"{wanted}{self._separator}{self._clashes[wanted] + 1}"
        self._taken.add(name)
        return name
