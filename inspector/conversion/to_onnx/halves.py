"""The targets onnx-float16 and onnx-bfloat16: an ordinary conversion, whose ops are narrowed where that is safe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from onnx import TensorProto

from inspector.conversion.target import add_target
from inspector.conversion.to_onnx.target import OnnxTarget
from inspector.formats.onnx.values import dtype_of

if TYPE_CHECKING:
    from inspector.conversion.conversion import Conversion


@dataclass(frozen=True, kw_only=True, repr=False)
class HalfTarget(OnnxTarget):
    """The model's inputs and outputs stay float32."""

    functions: bool = False
    """They are inlined, so that each call's ops can have their own types."""
    inputs: Any = field(default=None, compare=False)
    """On which the tensors' ranges are measured. By default, seeded ones."""
    kept: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Further ops to keep in float32, by their names in the result, each with the reason as a clause."""

    def with_data(self, inputs: Any = None, min_snr: float | None = None) -> Self:
        changes = {"inputs": inputs, "min_snr": min_snr}
        changes = {
            key: value for key, value in changes.items() if value is not None and value is not getattr(self, key)
        }
        return replace(self, **changes) if changes else self

    def finished(self, conversion: "Conversion") -> "Conversion":
        if self.precision is None or not conversion.ok:
            return conversion
        from inspector.conversion.to_onnx.narrowing import narrowed

        return narrowed(conversion, self.precision, self.inputs, self.kept)


add_target(
    HalfTarget(
        name="onnx-float16",
        description="ONNX in float16, with the ops that need it in float32.",
        precision=np.dtype(np.float16),
    )
)
add_target(
    HalfTarget(
        name="onnx-bfloat16",
        description="ONNX in bfloat16, at the first opset whose convolutions take it.",
        precision=dtype_of(TensorProto.BFLOAT16),
        opset=22,
    )
)
