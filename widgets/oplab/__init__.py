"""The op lab's view: a form for one op, a matrix of verdicts, and the stepper for the case that is chosen."""

from widgets.oplab.view import OpLab

__all__ = ["OpLab"]
