"""Arithmetic on symbolic dimensions: sizes that may be numbers, the names of dynamic axes, or unknown."""

import re
from collections import Counter
from collections.abc import Iterable

from inspector.base import limits
from inspector.graph.tensor import Dim, Shape

_PRODUCT = re.compile(r"(?:(\d{1,18})\*)?([^\W\d]\w*(?:\*[^\W\d]\w*)*)")


def factors(sizes: Iterable[Dim]) -> tuple[int, Counter[str]] | None:
    """A product as a number and names. "2*batch*length" is how a product is itself written."""
    number, names = 1, Counter[str]()
    for size in sizes:
        if size is None:
            return None
        if isinstance(size, int):
            number *= size
        elif match := _PRODUCT.fullmatch(size):
            number *= int(match[1] or 1)
            names.update(match[2].split("*"))
        else:
            names[size] += 1
    return number, names


def quotient(above: Iterable[Dim], below: Iterable[Dim] = ()) -> Dim:
    """The product of some sizes over that of others, where it is exact."""
    top, bottom = factors(above), factors(below)
    if top is None or bottom is None or not bottom[0] or top[0] % bottom[0] or bottom[1] - top[1]:
        return None
    number, names = top[0] // bottom[0], sorted((top[1] - bottom[1]).elements())
    if not names or not number:
        return number if abs(number) < 2**63 else None
    if number == 1 and len(names) == 1:
        return names[0]
    text = "*".join([str(number)] * (number != 1) + names)
    return text if _PRODUCT.fullmatch(text) and len(names) <= limits.MAX_RANK else None


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to differ."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def shapes_differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))
