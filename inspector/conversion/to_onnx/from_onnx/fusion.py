"""Fusing into an op's weights the BatchNormalization, scales and biases that follow it, and the Pad before it.

The new weights are computed in float64, and only when they are written.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.formats.onnx import opset
from inspector.formats.onnx.folding import small_value
from inspector.graph import Computed, Node, Tensor


def producer(b: OnnxBuilder, name: str, *ops: str) -> Node | None:
    """The op, of one of these types, that writes a tensor for one reader, which could read its operand instead."""
    node = b.source.producers.get(name)
    if node is None or node.op not in ops or node.domain or node.problems or node.name in b.target.repairs:
        return None
    rule = b.rules.find("onnx", "", node.op, "onnx")
    is_private = len(b.source.readers[name]) == 1 and name not in b.outputs
    return node if is_private and node.inputs[0] in b.values and rule and rule.builtin else None


@dataclass
class ChannelAffine:
    """A scale and a shift for each channel: what some ops in a row do to axis 1."""

    channels: int
    dtype: np.dtype
    terms: list[Callable[[], tuple[np.ndarray | float, np.ndarray | float]]] = field(default_factory=list)
    scales: bool = False

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        scale, shift = np.ones(self.channels), np.zeros(self.channels)
        with np.errstate(all="ignore"):
            for factor, offset in (term() for term in self.terms):
                scale, shift = scale * factor, shift * factor + offset
        return scale, shift

    def weight(self, weight: Tensor, spread: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        """`spread` shapes the scales so that they broadcast over the weight."""
        if not self.scales:
            return weight

        def scaled(values: np.ndarray) -> np.ndarray:
            return np.multiply(values, spread(self.read()[0]), out=np.empty_like(values), casting="same_kind")

        return weight.derive(scaled)

    def bias(self, bias: Tensor | None, factor: float = 1.0) -> Tensor:
        def read() -> np.ndarray:
            scale, shift = self.read()
            return np.asarray(shift if bias is None else factor * bias.read().ravel() * scale + shift, self.dtype)

        return Tensor("", self.dtype, (self.channels,), Computed(read))


def _flat(tensor: Tensor) -> np.ndarray:
    return tensor.read().astype(np.float64).ravel()


def _is_per_channel(tensor: Tensor, rank: int, channels: int) -> bool:
    sizes = (1,) * (rank - len(tensor.dims)) + tensor.dims
    return len(sizes) == rank and sizes[1] in (1, channels) and tensor.size == sizes[1]


def _is_finite(op: str, operand: Tensor) -> bool:
    """Whether the op scales by finite factors. Infinite weights of both signs would sum to NaN."""
    if op not in ("Mul", "Div") or (values := small_value(operand)) is None:
        return True
    return bool(np.isfinite(values).all() if op == "Mul" else values.all())


def _fused_followers(node: Node, b: OnnxBuilder, *weights: Tensor | None) -> ChannelAffine | None:
    """Take into the step the ops after this one that scale and shift its channels, if its weights can take them."""
    y = b.output(node)
    if y.shape is None or len(y.shape) < 2 or not isinstance(channels := y.shape[1], int):
        return None
    if y.dtype not in (np.float32, np.float64) or not all(w is None or b.is_weight(w) for w in weights):
        return None
    affine = ChannelAffine(channels, y.dtype)
    while follower := b.follower(node, "BatchNormalization", "Add", "Sub", "Mul", "Div", "Identity"):
        others = [b.source.tensors[name] for name in follower.inputs if name != node.writes[0]]
        is_first = follower.inputs[0] == node.writes[0] or follower.op in ("Add", "Mul")
        if not is_first or len(others) != len(follower.inputs) - 1 or not all(map(b.is_weight, others)):
            break
        if follower.op == "BatchNormalization":
            if not is_inference(follower):
                break
            affine.terms.append(normalizing(b.attrs(follower)["epsilon"], *others))
        elif others:
            if not _is_per_channel(others[0], len(y.shape), channels) or not _is_finite(follower.op, others[0]):
                break
            affine.terms.append(_arithmetic(follower.op, others[0]))
        affine.scales |= follower.op in ("BatchNormalization", "Mul", "Div")
        b.fuse(node := follower)
    if not b.draft.fused or node not in b.draft.fused:
        return None
    b.explain(f"The {' and '.join(dict.fromkeys(one.op for one in b.draft.fused))} after it is fused into its weights.")
    return affine


def is_inference(node: Node) -> bool:
    """Whether a BatchNormalization uses its stored statistics, of which there is one for each channel."""
    return len(node.writes) == 1 and not node.attrs.get("training_mode") and node.attrs.get("spatial", 1) == 1


def normalizing(
    epsilon: float, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    def term() -> tuple[np.ndarray, np.ndarray]:
        factor = _flat(scale) / np.sqrt(_flat(variance) + epsilon)
        return factor, _flat(bias) - _flat(mean) * factor

    return term


def _arithmetic(op: str, operand: Tensor) -> Callable[[], tuple[np.ndarray | float, np.ndarray | float]]:
    def term() -> tuple[np.ndarray | float, np.ndarray | float]:
        values = _flat(operand)
        if op in ("Add", "Sub"):
            return 1.0, values if op == "Add" else -values
        return values if op == "Mul" else 1 / values, 0.0

    return term


def convolution(node: Node, b: OnnxBuilder) -> Tensor | None:
    name, attrs = node.inputs[0], dict(node.attrs)
    if node.op == "Conv" and (pad := producer(b, name, "Pad")) and (pads := _as_padding(pad, node, b)):
        name, attrs["pads"] = pad.inputs[0], pads
        b.explain("The Pad before it becomes its own padding.")
    weight, bias = (b.value(other) if other else None for other in (*node.inputs, "")[1:3])
    assert weight is not None
    if affine := _fused_followers(node, b, weight, bias):
        groups, (rows, _, *kernel) = attrs.get("group", 1), weight.dims

        def spread(scale: np.ndarray) -> np.ndarray:
            if node.op == "ConvTranspose":
                scale = np.repeat(scale.reshape(groups, -1), rows // groups, axis=0)
            return scale.reshape(rows, -1, *[1] * len(kernel))

        weight, bias = affine.weight(weight, spread), affine.bias(bias)
    elif name == node.inputs[0]:
        return None
    return b.op(node.op, [b.value(name), weight, *filter(None, [bias])], **attrs)


def _as_padding(pad: Node, conv: Node, b: OnnxBuilder) -> list[int] | None:
    """The convolution's pads with the Pad's added, if that adds only zeros around the image."""
    if not all(b.source.tensors[name].is_constant for name in pad.reads[1:]) or any(pad.inputs[3:]):
        return None
    is_zeros = b.setting(pad, "mode") == "constant" and not np.any(
        b.setting(pad, "constant_value") or b.setting(pad, "value")
    )
    pads = np.reshape(b.setting(pad, "pads"), (2, -1))
    if not is_zeros or pads[:, :2].any() or pads.min() < 0 or conv.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    return (pads[:, 2:].ravel() + conv.attrs.get("pads", 0)).tolist()  # type: ignore[no-any-return]


def product(node: Node, b: OnnxBuilder) -> Tensor | None:
    """A product of matrices with a bias after it is a Gemm."""
    x, weight, bias = b.inputs(node, 3)
    if len(x.shape or ()) != 2 or len(weight.shape or ()) != 2:
        return None
    if bias and not (bias.is_constant and _is_per_channel(bias, 2, bias.size)):
        return None
    if (affine := _fused_followers(node, b, weight, bias)) is None:
        return None
    attrs = dict(node.attrs)
    weight = affine.weight(weight, lambda scale: scale[:, None] if attrs.get("transB") else scale)
    bias = affine.bias(bias, attrs.pop("beta", 1.0))
    return b.op("Gemm", [x, weight, bias], **attrs)


def batch_normalization(node: Node, b: OnnxBuilder) -> Tensor | None:
    x, scale, bias, mean, variance = b.inputs(node)
    if not is_inference(node) or (affine := _fused_followers(node, b, scale, bias)) is None:
        return None
    operands = [x, affine.weight(scale, lambda factor: factor), affine.bias(bias), mean, variance]
    return b.op(node.op, operands, opset=opset(b.source), **node.attrs)
