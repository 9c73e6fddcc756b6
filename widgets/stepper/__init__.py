"""Walking through a conversion, with the source and the growing target side by side."""

from widgets.stepper.panel import Stepper

__all__ = ["Stepper"]
