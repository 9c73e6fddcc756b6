"""Where the reference evaluator departs from the specification. It mostly knows only each op's newest form."""

from onnx import ModelProto
from onnx.reference.op_run import OpRun


def corrected_ops(opset: int) -> list[type[OpRun]]:
    return []


def check_supported(proto: ModelProto, opset: int) -> None:
    pass
