"""Asking about a class without importing it."""

import sys


def is_a(value: object, module: str, *classes: str) -> bool:
    """`isinstance`, without the slow import: no instance can exist until the class's module has been imported."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))
