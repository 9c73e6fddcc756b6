"""The rules from Caffe to ONNX, by family. They load only when a Caffe net is converted."""

from inspector.conversion.to_onnx import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    decoders,
    detection,
    losses,
    normalization,
    pooling,
    priors,
    proposals,
    recurrent,
    regions,
    resizing,
    shaping,
    yolo,
)
