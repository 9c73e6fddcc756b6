"""Caffe's layers, by family. Importing a family registers its classes in `BUILTIN`."""

from inspector.formats.caffe.layers import (
    activations,
    arithmetic,
    constants,
    convolution,
    custom,
    detection,
    losses,
    normalization,
    pooling,
    recurrent,
    resizing,
    shaping,
)
from inspector.formats.caffe.layers.layer import BUILTIN, Filler, Layer, LayerError

__all__ = [
    "BUILTIN",
    "Filler",
    "Layer",
    "LayerError",
    "activations",
    "arithmetic",
    "constants",
    "convolution",
    "custom",
    "detection",
    "losses",
    "normalization",
    "pooling",
    "recurrent",
    "resizing",
    "shaping",
]
