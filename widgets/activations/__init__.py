"""Activations in the Graph tab: the choice of an input, the forward pass's controls, and the side panel's values."""

from widgets.activations.panel import ActivationPanel

__all__ = ["ActivationPanel"]
