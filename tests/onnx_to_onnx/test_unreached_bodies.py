"""A body that no sample runs is compared alone: a right one is saved, and a wrong one is not."""

import numpy as np
import pytest

import inspector
from inspector.base.errors import VerificationError
from tests.onnx_to_onnx.models import model

NEVER = "s = Sin (x)  top = ReduceMax <keepdims = 0> (s)  never = Greater (top, two)  c = Identity (x) "
SWISH = "yes () => (float[N, 4] p) { p = HardSwish (c) }"
OTHERWISE = "else_branch = no () => (float[N, 4] q) { q = Abs (c) }"
BODIES = {
    "branch": f"y = If (never) <then_branch = {SWISH}, {OTHERWISE}>",
    "nested": f"""y = If (never) <{OTHERWISE}, then_branch = outer () => (float[N, 4] r) {{
        always = Not (never)
        [inner] r = If (always) <else_branch = {SWISH},
            then_branch = other () => (float[N, 4] t) {{ t = Neg (c) }}> }}>""",
    "loop": """y = Loop (, never, c) <body = turn (int64 i, bool go, float[N, 4] v) => (bool on, float[N, 4] w) {
        on = Not (go)  w = HardSwish (v) }>""",
    "for another size": f"""y = If (never) <{OTHERWISE}, then_branch = yes () => (float[N, 4] p) {{
        row = Squeeze (c, first)  h = HardSwish (row)  p = Unsqueeze (h, first) }}>""",
}


def source(body):
    return model("(float[N, 4] x) => (float[N, 4] y)", NEVER + BODIES[body], two=np.float32(2), first=[0])


@pytest.mark.parametrize("body", BODIES)
def test_a_right_body_is_saved(body, tmp_path):
    conversion = inspector.convert(source(body), "onnx", opset=13)
    assert inspector.compare(conversion).ok
    assert "run and compared alone" in conversion.save(tmp_path / "out.onnx")


@pytest.mark.parametrize("body", BODIES)
def test_a_wrong_body_is_not(body, tmp_path):
    rules = inspector.Registry()
    rules.rule("HardSwish", to="onnx", source="onnx")(lambda node, b: b.op("Relu", b.inputs(node)))
    with pytest.raises(VerificationError, match="run alone it is wrong"):
        inspector.convert(source(body), "onnx", opset=13, rules=rules).save(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())
