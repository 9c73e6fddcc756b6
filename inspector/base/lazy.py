"""Asking about a class without importing it."""

import sys


def is_a(value: object, module: str, *classes: str) -> bool:
    """Nobody holds an instance unless its module is imported, and importing that only to ask would be slow."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))
