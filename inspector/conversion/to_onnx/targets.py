"""The built-in targets for particular runtimes, and what each is known to lack or get wrong."""

from inspector.conversion.target import Limit, add_target
from inspector.conversion.to_onnx.known_faults import ERF_GELU, HARD_SIGMOID_GATE, QUANTIZED_GEMM_BIAS
from inspector.conversion.to_onnx.target import ONNX

OPENCV = ONNX.derive(
    "onnx-opencv",
    "OpenCV 5's dnn module.",
    runtime="opencv",
    functions=False,
    faults=(HARD_SIGMOID_GATE, ERF_GELU, QUANTIZED_GEMM_BIAS),
)

OPENCV4 = ONNX.derive(
    "onnx-opencv4",
    "OpenCV 4's dnn module.",
    runtime="opencv4",
    max_opset=20,
    remove=["If", "Loop", "Scan"],
    limits=[
        Limit("Pad", "reflects only tensors with four axes", lambda a, x: a["mode"] != "reflect" or len(x[0]) == 4),
    ],
    faults=(HARD_SIGMOID_GATE, ERF_GELU),
)

RKNN = ONNX.derive(
    "onnx-rknn",
    "Rockchip's rknn-toolkit2, which computes in float16.",
    runtime="rknn",
    max_opset=19,
    fixed_shapes=True,
    remove=["Loop", "Scan"],
)

for _target in (OPENCV, OPENCV4, RKNN):
    add_target(_target)
