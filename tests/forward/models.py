"""Small models for the tests of activations."""

import numpy as np
import onnx

import inspector


def parsed(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> net ' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    return inspector.load(model)


def transformer():
    """One block of attention, with 2 heads over 9 tokens, and a causal mask of minus infinity."""
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, (16, 16)).astype("f4") for name in ("wq", "wk", "wv")}
    return parsed(
        """(float[1, 9, 16] x) => (float[1, 9, 16] y)
        <int64[4] heads = {1, 9, 2, 8}, int64[3] joined = {1, 9, 16}> {
            [query] q = MatMul (x, wq)
            [key] k = MatMul (x, wk)
            [value] v = MatMul (x, wv)
            q4 = Reshape (q, heads)
            k4 = Reshape (k, heads)
            v4 = Reshape (v, heads)
            qt = Transpose <perm = [0, 2, 1, 3]> (q4)
            kt = Transpose <perm = [0, 2, 3, 1]> (k4)
            vt = Transpose <perm = [0, 2, 1, 3]> (v4)
            [scores] s = MatMul (qt, kt)
            [masked] m = Add (s, mask)
            [attention] a = Softmax (m)
            [mixed] c = MatMul (a, vt)
            ct = Transpose <perm = [0, 2, 1, 3]> (c)
            [merge] y = Reshape (ct, joined)
        }""",
        mask=np.triu(np.full((9, 9), -np.inf, "f4"), 1),
        **weights,
    )


def logarithm():
    """It takes the logarithm of negative numbers, on any seeded input."""
    return parsed("""(float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) {
        [sine] s = Sin (x)
        [log] l = Log (s)
        [double] y = Add (l, l)
    }""")
