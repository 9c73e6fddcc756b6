"""Attention."""

import math

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import multiply
from inspector.conversion.to_caffe.forms.indexing import take
from inspector.conversion.to_caffe.forms.layout import reshape
from inspector.conversion.to_caffe.forms.linear import matmul
from inspector.conversion.to_caffe.forms.reduction import softmax
from inspector.conversion.to_caffe.forms.tables import counting
from inspector.conversion.to_caffe.forms.transposition import permute
from inspector.conversion.to_caffe.rules.support import rule
from inspector.graph import Node, Tensor

_PLAIN = {"is_causal": 0, "softcap": 0, "left_window_size": -1, "right_window_size": -1}


@rule("Attention")
def attention(node: Node, b: CaffeBuilder) -> list[Tensor | None]:
    """For each head, the softmax of the queries' products with the keys weighs the values."""
    attrs = b.attrs(node)

    def plain() -> list[Tensor | None]:
        extras = [name for name, default in _PLAIN.items() if attrs.get(name, default) != default]
        if extras or any(node.inputs[3:]) or any(map(b.is_used, node.outputs[1:])):
            raise Refusal(f"It has {extras[0] if extras else 'a mask, a cache or further results'}.")
        query, key, value = b.inputs(node)[:3]
        is_packed = len(query.dims) == 3
        heads = attrs["q_num_heads"] if is_packed else query.dims[1]

        def by_head(x: Tensor, count: int | None, *, transposed: bool = False) -> Tensor:
            view = (*x.dims[:2], count or 1, x.dims[2] // (count or 1)) if is_packed else x.dims
            head, time = (2, 1) if is_packed else (1, 2)
            x = permute(b, x, [0, head, 3, time] if transposed else [0, head, time, 3], view)
            return take(b, x, 1, counting(heads) * x.dims[1] // heads)

        query = by_head(query, heads)
        key, value = by_head(key, attrs.get("kv_num_heads"), transposed=True), by_head(value, attrs.get("kv_num_heads"))
        scale = attrs.get("scale") or 1 / math.sqrt(query.dims[3])
        y = matmul(b, softmax(b, matmul(b, multiply(b, query, scale), key), 3), value)
        return [reshape(b, permute(b, y, [0, 2, 1, 3]) if is_packed else y, b.output(node).dims)]

    def by_its_definition() -> list[Tensor | None]:
        b.explain("With masks, caches or caps, it is converted op by op from ONNX's own definition of it.")
        return b.inline_definition(node)

    return b.first(plain, by_its_definition)
