"""Ops that normalise."""

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms import reduction
from inspector.conversion.to_caffe.forms.arithmetic import (
    absolute,
    add,
    divide,
    maximum,
    multiply,
    power,
    scale_and_shift,
    subtract,
)
from inspector.conversion.to_caffe.forms.division import divide_exactly
from inspector.conversion.to_caffe.forms.indexing import take
from inspector.conversion.to_caffe.forms.layout import as_column, reshape
from inspector.conversion.to_caffe.forms.logic import sign
from inspector.conversion.to_caffe.forms.pooling import sum_pool
from inspector.conversion.to_caffe.forms.tables import counting
from inspector.conversion.to_caffe.forms.windows import Window
from inspector.conversion.to_caffe.rules.support import axis_of, is_used, last_bit_counts, rule, unsupported
from inspector.graph import Node, Tensor


def _per_channel(b: CaffeBuilder, values: Tensor, x: Tensor) -> Tensor:
    """Values for each channel, in the shape that broadcasts against `x`."""
    return reshape(b, values, (*values.dims, *[1] * (len(x.dims) - 1 - len(values.dims))))


@rule("BatchNormalization")
def batch_normalization(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's BatchNorm only standardizes, and divides its statistics by a third blob. A Scale does the rest."""
    x, scale, shift, mean, variance = operands = b.inputs(node)
    epsilon = b.attrs(node)["epsilon"]
    if node.attrs.get("training_mode") or len(node.writes) > 1:
        raise unsupported("training_mode", 1, "so it updates its statistics", "Export the model in eval mode.")

    def bn_layer() -> Tensor:
        blobs = [reshape(b, blob, [1, blob.size, 1, 1]) if blob.is_constant else blob for blob in operands[1:]]
        y = b.layer("BN", [x], blobs, var_eps=epsilon, moving_average=True)
        b.explain("PPL's BN holds the scale, the shift and both statistics.")
        return y

    def batch_norm_and_scale() -> Tensor:
        y = b.layer("BatchNorm", [x], [mean, variance, [1]], use_global_stats=True, eps=epsilon, main=True)
        return scale_and_shift(b, y, _per_channel(b, scale, x), _per_channel(b, shift, x))

    def written_out() -> Tensor:
        gain = multiply(b, scale, power(b, variance, -0.5, shift=epsilon))
        centred = subtract(b, x, _per_channel(b, mean, x))
        return scale_and_shift(b, centred, _per_channel(b, gain, x), _per_channel(b, shift, x))

    native = [bn_layer] if b.has("BN", "var_eps") else []
    return b.first(*native, batch_norm_and_scale, written_out)


@rule("InstanceNormalization")
def instance_normalization(node: Node, b: CaffeBuilder) -> Tensor:
    """A BatchNorm that uses the batch's own statistics, on a batch of one. MVN would put epsilon outside the root."""
    (x, scale, shift), epsilon = b.inputs(node), b.attrs(node)["epsilon"]

    def instance_norm_layer() -> Tensor:
        return b.layer("InstanceNorm", [x], [scale, shift], num_features=scale.size, eps=epsilon, affine=True)

    def standardized() -> Tensor:
        y = reduction.standardize(b, x, 2, epsilon)
        return scale_and_shift(b, y, _per_channel(b, scale, x), _per_channel(b, shift, x))

    return b.first(instance_norm_layer, standardized)


@rule("GroupNormalization")
def group_normalization(node: Node, b: CaffeBuilder) -> Tensor:
    """Each group is standardized as one channel of a BatchNorm that uses the batch's own statistics."""
    (x, *gains), attrs = b.inputs(node), b.attrs(node)
    (batch, channels), groups = x.dims[:2], attrs["num_groups"]
    grouped = reshape(b, x, [batch, groups, x.size // batch // groups])
    y = reshape(b, reduction.standardize(b, grouped, 2, attrs["epsilon"]), x.dims)
    # Before opset 21 the scale and the bias have one value for each group.
    scale, shift = (_per_channel(b, take(b, t, 0, counting(channels) * t.size // channels), x) for t in gains)
    return scale_and_shift(b, y, scale, shift)


@rule("LayerNormalization")
def layer_normalization(node: Node, b: CaffeBuilder) -> list[Tensor]:
    """Each row is one channel of a BatchNorm that uses the batch's own statistics. MVN has epsilon outside the root."""
    (x, scale, shift), attrs = b.inputs(node, 3), b.attrs(node)
    start = axis_of(x, attrs["axis"])
    if not (is_used(b, node, 1) or is_used(b, node, 2)):
        return [scale_and_shift(b, reduction.standardize(b, x, start, attrs["epsilon"]), scale, shift)]
    b.explain("Its statistics are used too, so it is decomposed.")
    mean, centred, variance = reduction.moments(b, x, range(start, len(x.dims)))
    gain = power(b, variance, -0.5, shift=attrs["epsilon"])
    return [scale_and_shift(b, multiply(b, centred, gain), scale, shift), mean, gain]


@rule("RMSNormalization")
def rms_normalization(node: Node, b: CaffeBuilder) -> Tensor:
    """x over the root of the mean of its squares, times the scale."""
    (x, scale), attrs = b.inputs(node), b.attrs(node)
    squares = reduction.mean(b, power(b, x, 2), range(axis_of(x, attrs["axis"]), len(x.dims)))
    return multiply(b, multiply(b, x, power(b, squares, -0.5, shift=attrs["epsilon"])), scale)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(node: Node, b: CaffeBuilder) -> Tensor:
    """Decomposed, since Caffe's MVN never takes its statistics across the batch."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    _, centred, variance = reduction.moments(b, x, [axis_of(x, axis) for axis in attrs["axes"] or range(len(x.dims))])
    return divide(b, centred, add(b, power(b, variance, 0.5), attrs.get("epsilon", 1e-9)))


@rule("LpNormalization")
def lp_normalization(node: Node, b: CaffeBuilder) -> Tensor:
    """x over its norm along one axis. A norm of 0 is replaced by 1, so that zeros stay zeros."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    axes = [axis_of(x, attrs["axis"])]
    terms = absolute(b, x) if attrs["p"] == 1 else power(b, x, 2)
    norm = power(b, reduction.total(b, terms, axes), 1 / attrs["p"])
    divisor = maximum(b, norm, 2.0**-126) if b.target.float16 else add(b, norm, subtract(b, 1, sign(b, norm)))
    if last_bit_counts(b, node):
        return divide_exactly(b, x, divisor)
    return divide(b, x, divisor, keep_nan=b.ranges[node.inputs[0]].infinite)


@rule("LRN")
def lrn(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's LRN is the same across channels, but for its defaults. It takes only images and an odd size."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    size, alpha, beta, bias = (attrs[name] for name in ("size", "alpha", "beta", "bias"))

    def lrn_layer() -> Tensor:
        return b.layer("LRN", [x], local_size=size, alpha=alpha, beta=beta, **({} if bias == 1 else {"k": bias}))

    def written_out() -> Tensor:
        window = Window(x.dims[1], x.dims[1], size, before=(size - 1) // 2, after=size // 2)
        sums = reshape(b, sum_pool(b, as_column(b, power(b, x, 2), 1), [window]), x.dims)
        return multiply(b, x, power(b, sums, -beta, alpha / size, bias))

    return b.first(lrn_layer, written_out)
