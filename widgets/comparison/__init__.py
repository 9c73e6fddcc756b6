"""A comparison: its culprits, each layer's errors, and the values of a chosen layer."""

from widgets.comparison.panel import ComparisonPanel

__all__ = ["ComparisonPanel"]
