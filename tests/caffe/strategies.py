"""Hypothesis strategies for one-layer Caffe nets with random settings and shapes.

`STOCK[type]` draws layers that BVLC Caffe 1.0 has, and `FORKS[name]` the others. Each draws a Case that opens without
a problem; `UNFILTERED` also draws those of `STOCK` that do not.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from hypothesis import strategies as st

from inspector.formats import caffe
from inspector.formats.caffe.schema import from_plain
from inspector.formats.caffe.text import format_message
from tests.caffe.nets import inputs_text, layer, problems


@dataclass(frozen=True)
class Case:
    type: str
    shapes: list
    """Of the bottoms, which are the inputs x0, x1, ... The tops are y0, y1, ..."""
    blocks: dict = field(default_factory=dict)
    tops: int = 1
    values: dict = field(default_factory=dict)
    """By a bottom's index: a number n for whole numbers below n, or a range. The default is a normal distribution."""
    dialect: str | None = None

    @property
    def text(self):
        names = [f"x{index}" for index in range(len(self.shapes))]
        fields = " ".join(format_message(from_plain(self.blocks, "LayerParameter")).split())
        tops = " ".join(f"y{index}" for index in range(self.tops))
        inputs = inputs_text(**dict(zip(names, self.shapes, strict=True)))
        return inputs + layer(self.type, " ".join(names), tops, fields, name="layer")

    @cached_property
    def graph(self):
        """With seeded random weights."""
        return caffe.parse(self.text, random_weights=0, dialect=self.dialect)

    @cached_property
    def inputs(self):
        random, arrays = np.random.default_rng(0), {}
        for index, shape in enumerate(self.shapes):
            kind = self.values.get(index)
            if kind is None:
                array = random.normal(0, 2, shape)
            else:
                array = random.integers(0, kind, shape) if isinstance(kind, int) else random.uniform(*kind, shape)
            arrays[f"x{index}"] = np.asarray(array, np.float32)
        return arrays

    def __repr__(self):
        return self.text


UNFILTERED, STOCK, FORKS = {}, {}, {}

flag = st.booleans()
number = st.sampled_from([-1.5, -0.5, 0.0, 0.25, 1.0, 2.0])
small = st.integers(1, 3)
choice = st.sampled_from


def shape(least=1, most=4, largest=4):
    return st.lists(st.integers(1, largest), min_size=least, max_size=most).map(tuple)


def image(largest=9):
    return st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, largest), st.integers(1, largest))


def axis(sizes):
    return st.integers(-len(sizes), len(sizes) - 1)


def some(**fields):
    """Any subset of these fields."""
    return st.fixed_dictionaries({}, optional=fields)


def with_size(sizes, index, size):
    return tuple(size if at == index % len(sizes) else old for at, old in enumerate(sizes))


def cases(table, *names):
    """Register a function of `draw` and the name, as the strategy for each of these names."""

    def register(function):
        for name in names:
            every = st.composite(function)(name)
            table[name] = every.filter(lambda case: not problems(case.graph))
            if table is STOCK:
                UNFILTERED[name] = every
        return function

    return register


def simple(table, name, block=None, settings=None, shapes=None, values=None, dialect=None):
    """A layer with one bottom, whose settings do not depend on its shape."""

    @cases(table, name)
    def _(draw, name):
        blocks = {block: draw(settings)} if block else {}
        sizes = draw(shape(0) if shapes is None else shapes)
        return Case(name, [sizes], blocks, values={0: values}, dialect=dialect)


for _name in ("Sigmoid", "TanH", "AbsVal", "BNLL"):
    simple(STOCK, _name)
simple(STOCK, "ReLU", "relu_param", some(negative_slope=number))
simple(STOCK, "PReLU", "prelu_param", some(channel_shared=flag), shape(1, 5))
simple(STOCK, "ELU", "elu_param", some(alpha=number))
simple(STOCK, "Threshold", "threshold_param", some(threshold=number))
simple(STOCK, "Dropout", "dropout_param", some(dropout_ratio=choice([0.1, 0.5])))
simple(STOCK, "Power", "power_param", some(power=choice([-1, 0, 0.5, 1, 2, 3]), scale=number, shift=number))
simple(STOCK, "Exp", "exp_param", some(base=choice([-1, 0.5, 2, 10]), scale=choice([-0.5, 0.25, 1]), shift=number))
_log = some(base=choice([-1, 0.5, 2]), scale=choice([0.25, 2]), shift=choice([0, 1.5]))
simple(STOCK, "Log", "log_param", _log, values=(0.1, 4))
simple(STOCK, "BatchNorm", "batch_norm_param", some(use_global_stats=flag, eps=choice([1e-3, 0.1])), shape(1, 5))
_mvn = some(normalize_variance=flag, across_channels=flag, eps=choice([1e-3, 0.5]))
simple(STOCK, "MVN", "mvn_param", _mvn, shape(2, 5))
_regions = choice(["ACROSS_CHANNELS", "WITHIN_CHANNEL"])
_lrn = some(
    local_size=st.integers(1, 7), alpha=choice([1e-4, 0.5]), beta=choice([0.5, 1]), k=small, norm_region=_regions
)
simple(STOCK, "LRN", "lrn_param", _lrn, image(6))
_spp = st.fixed_dictionaries({"pyramid_height": small, "pool": choice(["MAX", "AVE"])})
simple(STOCK, "SPP", "spp_param", _spp, image(13))
_embed = st.fixed_dictionaries({"num_output": small, "input_dim": st.just(5), "bias_term": flag})
simple(STOCK, "Embed", "embed_param", _embed, shape(1, 3), values=5)


@cases(STOCK, "Convolution", "Deconvolution", "Im2col")
def _convolution(draw, name):
    spatial, group = draw(choice([1, 2, 2, 2, 3])), draw(small)
    batch = draw(shape(1, 2, 2)) if draw(st.integers(0, 4)) == 0 and name != "Im2col" else (draw(st.integers(1, 2)),)
    fields = {"axis": len(batch)} if len(batch) > 1 else {}
    for key, stem, sizes in [
        ("kernel_size", "kernel", st.integers(1, 4)),
        ("stride", "stride", small),
        ("pad", "pad", st.integers(0, 3)),
        ("dilation", None, st.integers(1, 2)),
    ]:
        spelling = draw(choice(["one", "each", "pair", "absent"]))
        if spelling == "pair" and spatial == 2 and stem:
            fields |= {f"{stem}_h": draw(sizes), f"{stem}_w": draw(sizes)}
        elif spelling != "absent" or key == "kernel_size":
            fields[key] = [draw(sizes) for _ in range(spatial if spelling == "each" else 1)]
    sizes = (*batch, group * draw(small), *(draw(st.integers(2, 8)) for _ in range(spatial)))
    bottoms = 1 if name == "Im2col" else draw(choice([1, 1, 1, 2]))
    if name != "Im2col":
        fields |= {"num_output": group * draw(small), "group": group, **draw(some(bias_term=flag))}
    return Case(name, [sizes] * bottoms, {"convolution_param": fields}, bottoms)


def pooling_fields(draw):
    fields = {"pool": draw(choice(["MAX", "AVE"]))}
    if draw(st.integers(0, 9)) == 9:
        return fields | {"global_pooling": True}
    for key, stem, sizes in [
        ("kernel_size", "kernel", st.integers(1, 5)),
        ("stride", "stride", st.integers(1, 4)),
        ("pad", "pad", st.integers(0, 2)),
    ]:
        if draw(flag):
            fields |= {f"{stem}_h": draw(sizes), f"{stem}_w": draw(sizes)}
        elif key == "kernel_size" or draw(flag):
            fields[key] = draw(sizes)
    return fields


@cases(STOCK, "Pooling")
def _pooling(draw, name):
    fields = pooling_fields(draw)
    tops = draw(choice([1, 1, 2])) if fields["pool"] == "MAX" else 1
    return Case(name, [draw(image(11))], {"pooling_param": fields}, tops, {0: draw(choice([None, 3]))})


@cases(STOCK, "InnerProduct")
def _inner_product(draw, name):
    sizes = draw(shape(2))
    fields = {"num_output": draw(small), **draw(some(axis=axis(sizes), transpose=flag, bias_term=flag))}
    return Case(name, [sizes], {"inner_product_param": fields})


@cases(STOCK, "Softmax", "Tile", "Flatten", "Reduction", "ArgMax")
def _along_an_axis(draw, name):
    sizes = draw(shape(1, 5))
    fields = draw(some(axis=axis(sizes)))
    fields |= draw(
        {
            "Softmax": some(),
            "Tile": st.fixed_dictionaries({"tiles": small}),
            "Flatten": some(end_axis=axis(sizes)),
            "Reduction": some(operation=choice(["SUM", "ASUM", "SUMSQ", "MEAN"]), coeff=number),
            "ArgMax": some(top_k=small, out_max_val=flag),
        }[name]
    )
    ties = {0: draw(choice([None, 3]))} if name == "ArgMax" else {}
    return Case(name, [sizes], {f"{name.lower()}_param": fields}, values=ties)


@cases(STOCK, "Eltwise")
def _eltwise(draw, name):
    bottoms = draw(st.integers(2, 4))
    coefficients = st.lists(number, min_size=bottoms, max_size=bottoms)
    fields = draw(some(operation=choice(["SUM", "PROD", "MAX"]), coeff=coefficients))
    return Case(name, [draw(shape(0))] * bottoms, {"eltwise_param": fields})


@cases(STOCK, "Scale", "Bias")
def _aligned(draw, name):
    sizes = draw(shape())
    start = draw(axis(sizes))
    axes = draw(st.integers(-1, len(sizes[start:])))
    fields = {"axis": start} | (draw(some(bias_term=flag)) if name == "Scale" else {})
    if draw(flag):
        return Case(name, [sizes], {f"{name.lower()}_param": fields | {"num_axes": axes}})
    return Case(name, [sizes, sizes[start:][: max(axes, 0)]], {f"{name.lower()}_param": fields})


@cases(STOCK, "Reshape")
def _reshape(draw, name):
    sizes = draw(shape())
    start = draw(st.integers(0, len(sizes)))
    axes = draw(st.integers(-1, len(sizes) - start))
    old = sizes[start:] if axes == -1 else sizes[start : start + axes]
    new = list(draw(st.permutations([*old, *[1] * draw(st.integers(0, 1))])))
    if len(new) > 1 and draw(flag):
        new[:2] = [math.prod(new[:2])]
    new = [0 if (size,) == sizes[start + at :][:1] and draw(flag) else size for at, size in enumerate(new)]
    if new and draw(flag):
        new[draw(st.integers(0, len(new) - 1))] = -1
    fields = {"shape": new, "axis": draw(choice([start, start - len(sizes) - 1])), "num_axes": axes}
    return Case(name, [sizes], {"reshape_param": fields})


@cases(STOCK, "Concat", "Slice")
def _pieces(draw, name):
    sizes, pieces = draw(shape()), draw(st.lists(small, min_size=1, max_size=3))
    along = draw(axis(sizes))
    fields = {f"{name.lower()}_dim" if along >= 0 and draw(flag) else "axis": along}
    if name == "Concat":
        return Case(name, [with_size(sizes, along, piece) for piece in pieces], {"concat_param": fields})
    fields |= draw(some(slice_point=st.just(np.cumsum(pieces)[:-1].tolist())))
    return Case(name, [with_size(sizes, along, sum(pieces))], {"slice_param": fields}, len(pieces))


@cases(STOCK, "Split")
def _split(draw, name):
    return Case(name, [draw(shape())], tops=draw(small))


@cases(STOCK, "Crop")
def _crop(draw, name):
    like = draw(shape(2))
    start = draw(axis(like))
    offsets = [draw(st.integers(0, 2)) for _ in range(draw(choice([0, 1, len(like[start:])])))]
    sizes = tuple(size + draw(st.integers(1, 3)) for size in like)
    return Case(name, [sizes, like], {"crop_param": {"axis": start, "offset": offsets}})


@cases(STOCK, "BatchReindex")
def _reindex(draw, name):
    sizes = draw(shape())
    return Case(name, [sizes, draw(shape(1, 1, 6))], values={1: sizes[0]})


@cases(STOCK, "Filter")
def _filter(draw, name):
    sizes = (draw(st.integers(2, 5)), *draw(shape(1, 3)))
    return Case(name, [sizes, (sizes[0], *[1] * draw(st.integers(0, 3)))], values={1: 3})


@cases(STOCK, "LSTM", "RNN")
def _recurrent(draw, name):
    steps, batch, hidden, exposed = draw(st.integers(1, 4)), draw(small), draw(small), draw(flag)
    states = [(1, batch, hidden)] * exposed * (2 if name == "LSTM" else 1)
    static = [(batch, *draw(shape(1, 2)))] * draw(flag)
    shapes = [(steps, batch, *draw(shape(1, 2))), (steps, batch), *static, *states]
    fields = {"num_output": hidden, "expose_hidden": exposed}
    return Case(name, shapes, {"recurrent_param": fields}, 1 + len(states), {1: 2})


@cases(STOCK, "LSTMUnit")
def _lstm_unit(draw, name):
    batch, hidden = draw(small), draw(small)
    return Case(name, [(1, batch, hidden), (1, batch, 4 * hidden), (1, batch)], tops=2, values={2: 2})


_loss = some(
    ignore_label=st.integers(0, 1), normalization=choice(["FULL", "VALID", "BATCH_SIZE", "NONE"]), normalize=flag
)


@cases(STOCK, "SoftmaxWithLoss", "InfogainLoss", "Accuracy")
def _classifying(draw, name):
    sizes = draw(shape(2))
    along = draw(st.integers(1, len(sizes) - 1))
    classes = sizes[along]
    shapes, values = [sizes, with_size(sizes, along, 1)], {1: classes}
    if name == "Accuracy":
        fields = {"axis": along, **draw(some(top_k=small, ignore_label=st.integers(0, 1)))}
        return Case(
            name, shapes, {"accuracy_param": fields}, draw(st.integers(1, 2)), values | {0: draw(choice([None, 3]))}
        )
    block = "softmax_param" if name == "SoftmaxWithLoss" else "infogain_loss_param"
    gain = [(1, 1, classes, classes)] * (name == "InfogainLoss")
    return Case(name, shapes + gain, {block: {"axis": along}, "loss_param": draw(_loss)}, values=values)


@cases(STOCK, "EuclideanLoss", "SigmoidCrossEntropyLoss")
def _regressing(draw, name):
    blocks = {} if name == "EuclideanLoss" else {"loss_param": draw(_loss)}
    return Case(name, [draw(shape(2))] * 2, blocks, values={1: draw(choice([2, (0, 1)]))})


@cases(STOCK, "HingeLoss", "MultinomialLogisticLoss", "ContrastiveLoss")
def _per_item(draw, name):
    batch, classes = draw(st.integers(1, 5)), draw(st.integers(1, 5))
    if name == "ContrastiveLoss":
        blocks = {"contrastive_loss_param": draw(some(margin=choice([0.5, 6]), legacy_version=flag))}
        return Case(name, [(batch, classes), (batch, classes), (batch,)], blocks, values={2: 2})
    blocks = {"hinge_loss_param": draw(some(norm=choice(["L1", "L2"])))} if name == "HingeLoss" else {}
    return Case(name, [(batch, classes), (batch,)], blocks, values={0: None if blocks else (0, 1), 1: classes})


simple(FORKS, "Mish")
simple(FORKS, "HSwish")
simple(FORKS, "HSigmoid", dialect="ppl")
simple(FORKS, "Swish", "swish_param", some(beta=number))
simple(FORKS, "Clip", "clip_param", st.fixed_dictionaries({"min": choice([-1, 0]), "max": choice([0.5, 6])}))
simple(FORKS, "ReLU6", "relu6_param", some(negative_slope=number), values=(-9, 9), dialect="mobilenet_yolo")
simple(FORKS, "Normalize", "norm_param", some(across_spatial=flag, channel_shared=flag, eps=choice([0.1])), image(4))
simple(FORKS, "Upsample", "upsample_param", some(scale=small), image(4))
simple(FORKS, "NNUpsample", "nn_upsample_param", some(resize=small), image(4))
simple(FORKS, "ReflectionPad", "pad_param", some(pad_h=st.integers(0, 2), pad_w=st.integers(0, 2)), image())
simple(FORKS, "InstanceNorm", "instance_norm_param", some(affine=flag, eps=choice([1e-3, 0.1])), image())
simple(FORKS, "Reduce", "reduce_param", some(axis=st.integers(0, 3)), image(4), dialect="ppl")
simple(FORKS, "ReduceL2", "reducel2_param", st.fixed_dictionaries({"axes": small, "keepdims": choice([0, 1])}), image())
simple(FORKS, "Permute", "permute_param", some(order=st.lists(st.integers(0, 3), unique=True, min_size=1)), image(4))
simple(FORKS, "Transpose", "transpose_param", st.fixed_dictionaries({"dim": st.permutations(range(4))}), image(4))


@cases(FORKS, "Pooling floor")
def _floor_pooling(draw, name):
    fields = pooling_fields(draw) | draw(choice([{"round_mode": "FLOOR"}, {"ceil_mode": False}]))
    return Case("Pooling", [draw(image(11))], {"pooling_param": fields})


@cases(FORKS, "DepthwiseConvolution", "ConvolutionDepthwise", "Convolution tf_pad", "Convolution holes")
def _fork_convolution(draw, name):
    sizes = draw(image())
    fields = {"num_output": sizes[1], "group": sizes[1], "kernel_size": draw(small), "stride": draw(small)}
    fields |= draw(some(pad=st.integers(0, 1), bias_term=flag))
    if name.endswith("tf_pad"):
        fields["tf_pad"] = draw(choice(["SAME", "VALID"]))
    if name.endswith("holes"):
        fields |= {"hole_h": draw(small), "hole_w": draw(small)}
    return Case(name.split()[0], [(*sizes[:2], sizes[2] + 6, sizes[3] + 6)], {"convolution_param": fields})


@cases(FORKS, "BN pspnet", "BN segnet", "BN ppl", "BatchNorm nvcaffe")
def _fork_batch_norm(draw, name):
    kind, dialect = name.split()
    eps = choice([1e-7, 0.1])
    fields = {
        "pspnet": some(eps=eps),
        "segnet": some(bn_mode=choice(["LEARN", "INFERENCE"])),
        "ppl": some(var_eps=eps),
        "nvcaffe": some(eps=eps, scale_bias=flag),
    }[dialect]
    batch, channels, height, width = draw(image(4))
    block = "bn_param" if kind == "BN" else "batch_norm_param"
    return Case(kind, [(batch, channels, height + 1, width + 1)], {block: draw(fields)}, dialect=dialect)


@cases(FORKS, "Interp deeplab", "Interp ppl")
def _interp(draw, name):
    dialect, size = name.split()[1], st.integers(1, 12)
    fields = draw(some(zoom_factor=small, shrink_factor=small))
    fields |= {"height": draw(size), "width": draw(size)} if draw(flag) else {}
    crop = st.integers(-1, 0)
    fields |= draw(some(align_corners=flag) if dialect == "ppl" else some(pad_beg=crop, pad_end=crop))
    like = [draw(image())] if dialect == "ppl" and draw(flag) else []
    return Case("Interp", [draw(image()), *like], {"interp_param": fields}, dialect=dialect)


@cases(FORKS, "Reorg", "SubpixelUp", "SubpixelDown", "ShuffleChannel", "ChannelShuffle")
def _blocks(draw, name):
    side, (batch, channels, height, width) = draw(small), draw(image(3))
    blocks = {
        "Reorg": {"reorg_param": {"stride": side, **draw(some(reverse=flag))}},
        "SubpixelUp": {"subpixel_up_param": {"upsample": side}},
        "SubpixelDown": {"subpixel_down_param": {"downsample": side}},
        "ShuffleChannel": {"shuffle_channel_param": {"group": side}},
        "ChannelShuffle": {"channel_shuffle_param": {"group": side}},
    }[name]
    dialect = "ppl" if name == "SubpixelDown" else None
    return Case(name, [(batch, channels * side**2, height * side, width * side)], blocks, dialect=dialect)


@cases(FORKS, "Add", "Mul", "Div", "Eltwise ppl")
def _broadcasting(draw, name):
    sizes = draw(shape())
    shapes = [tuple(draw(choice([size, 1])) for size in sizes[draw(st.integers(0, 1)) :]) for _ in range(2)]
    fields = draw(some(operation=choice(["SUM", "PROD", "MAX"]), coeff=st.lists(number, max_size=2)))
    blocks = {"eltwise_param": fields} if name.startswith("Eltwise") else {}
    return Case(name.split()[0], shapes, blocks, values={1: (0.5, 2)}, dialect="ppl")


@cases(FORKS, "MatMul")
def _matmul(draw, name):
    batch, (rows, depth, columns) = draw(shape(0, 2)), draw(shape(3, 3))
    return Case(name, [(*batch, rows, depth), (*batch[draw(st.integers(0, 2)) :], depth, columns)])


@cases(FORKS, "Axpy")
def _axpy(draw, name):
    sizes = draw(image(4))
    return Case(name, [sizes[:2] + draw(choice([(), (1, 1)])), sizes, sizes])


@cases(FORKS, "Crop ppl")
def _centre_crop(draw, name):
    batch, channels, height, width = draw(image(4))
    sizes = (batch, channels, height + 2 * draw(small), width + 2 * draw(small))
    return Case("Crop", [sizes], {"crop_param": {"crop_h": height, "crop_w": width}})


@cases(FORKS, "Upsample segnet")
def _unpooling(draw, name):
    sizes = draw(image(3))
    fields = draw(choice([{}, {"scale": 3}, {"pad_out_h": True}, {"upsample_h": 7, "upsample_w": 6}]))
    return Case("Upsample", [sizes] * 2, {"upsample_param": fields}, values={1: sizes[2] * sizes[3] * 2})


@cases(FORKS, "ROIPooling")
def _roi_pooling(draw, name):
    fields = {"pooled_h": draw(small), "pooled_w": draw(small), "spatial_scale": draw(choice([0.5, 1]))}
    features = (12, *draw(image())[1:])  # The regions' first column is drawn like their corners.
    return Case(name, [features, (draw(st.integers(1, 6)), 5)], {"roi_pooling_param": fields}, values={1: 12})


@cases(FORKS, "PriorBox")
def _prior_box(draw, name):
    sizes = draw(st.lists(choice([8, 13, 30]), min_size=1, max_size=2))
    ratios, variances = st.lists(choice([0.5, 1, 2, 3]), max_size=3), choice([[0.3], [0.1, 0.1, 0.2, 0.2]])
    fields = {"min_size": sizes, "clip": draw(flag), "variance": draw(variances)}
    fields |= draw(some(max_size=st.just([size + 20 for size in sizes]), aspect_ratio=ratios, flip=flag))
    fields |= draw(some(offset=choice([0.25]), step=choice([4, 7.5]), img_size=choice([64])))
    return Case(name, [(1, *draw(image(4))[1:]), (1, 3, 40, 50)], {"prior_box_param": fields})


@st.composite
def wirings(draw):
    """The text of a net whose layers often work in place, on blobs that often share memory. All hold six values."""
    blobs, text = ["x"], inputs_text(x=(2, 3))
    for index in range(draw(st.integers(2, 7))):
        kind = draw(choice(["Power", "Power", "Power", "Dropout", "Flatten", "Reshape", "Split", "Concat", "Slice"]))
        bottom = draw(choice(blobs[-3:]))
        in_place = kind in ("Power", "Dropout") and draw(st.integers(0, 3))
        tops = [bottom] if in_place else [f"b{index}", f"c{index}"][: 1 + (kind == "Split")]
        fields = {
            "Power": f"power_param {{ scale: -2 shift: {index + 1} }}",
            "Reshape": f"reshape_param {{ shape {{ dim: {draw(choice([[3, 2], [1, 2, 3]]))} }} }}",
        }
        text += layer(kind, bottom, " ".join(tops), fields.get(kind, ""), name=f"layer{index}")
        blobs += [top for top in tops if top not in blobs]
    return text
