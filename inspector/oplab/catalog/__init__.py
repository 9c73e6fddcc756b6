"""The one table of sample cases for the built-in rules: the `TABLE` of each module here, with grids by op.

The rule tests run all of it, the support table converts a part of it, and the view opens each op on its first case.
So an op's first case is a typical one.
"""

import importlib
import pkgutil

from inspector.oplab.catalog.entry import CatalogEntry

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
_ROWS = (entry for family in _FAMILIES for group in getattr(family, "TABLE", ()) for entry in group)

ENTRIES: list[CatalogEntry] = sorted(_ROWS, key=lambda entry: bool(entry.refusal))


def entries_of(op: str, format: str, domain: str = "") -> list[CatalogEntry]:
    return [entry for entry in ENTRIES if (entry.op, entry.format, entry.domain) == (op, format, domain)]
