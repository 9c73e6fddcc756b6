"""Layers whose ONNX form changes when axes are free. In a shape, a letter stands for a free axis."""

from dataclasses import dataclass, field

import numpy as np

from tests.caffe.nets import layer
from tests.to_onnx.nets import net

SIZES = [{"N": 1, "H": 12, "W": 8, "T": 3}, {"N": 3, "H": 9, "W": 13, "T": 20}, {"N": 2, "H": 10, "W": 15, "T": 1}]
EVEN = [{"N": 1, "H": 4, "W": 8}, {"N": 3, "H": 6, "W": 2}]
IMAGE = ("N", 4, "H", "W")


@dataclass
class Case:
    type: str
    settings: str = ""
    inputs: dict = field(default_factory=lambda: {"x": IMAGE})
    tops: str = "y"
    dialect: str | None = None
    before: str = ""
    """Layers that come first."""
    bottoms: str = ""
    sizes: list = field(default_factory=lambda: SIZES)

    def shapes(self, sizes):
        return {name: tuple(sizes.get(size, size) for size in shape) for name, shape in self.inputs.items()}

    def graph(self, sizes):
        """The net with these axes fixed, and the others free."""
        last = layer(self.type, self.bottoms or " ".join(self.inputs), self.tops, self.settings)
        return net(self.shapes(self.sizes[0]), self.before, last, shapes=self.shapes(sizes), dialect=self.dialect)

    def values(self, sizes):
        """Inputs named `label` hold small whole numbers, and those named `flag` zeros and ones."""
        rng, limits = np.random.default_rng(0), {"label": 3, "flag": 2}
        return {
            name: np.float32(rng.integers(0, limits[name], shape) if name in limits else rng.normal(size=shape))
            for name, shape in self.shapes(sizes).items()
        }


def pooling(settings, **options):
    return Case("Pooling", f"pooling_param {{ {settings} }}", **options)


def convolution(settings, type="Convolution", **options):
    return Case(type, f"convolution_param {{ {settings} }}", **options)


def detections(settings, locations=8, priors="min_size: 3 aspect_ratio: 2 flip: false variance: [0.1, 0.1, 0.2, 0.2]"):
    """A whole SSD head, with two priors to a cell and three classes."""
    head = layer("PriorBox", "x x", "priors", f"prior_box_param {{ {priors} }}")
    for name, channels in (("loc", locations), ("conf", 6)):
        head += layer("Convolution", "x", name, f"convolution_param {{ num_output: {channels} kernel_size: 1 }}")
        head += layer("Permute", name, f"{name}_last", "permute_param { order: [0, 2, 3, 1] }")
        head += layer("Flatten", f"{name}_last", f"{name}_flat")
    block = f"detection_output_param {{ num_classes: 3 {settings} }}"
    return Case("DetectionOutput", block, before=head, bottoms="loc_flat conf_flat priors", dialect="ssd")


HALVED = layer("Pooling", "x", "half mask", "pooling_param { kernel_size: 2 stride: 2 }")
LABELLED = {"x": IMAGE, "label": ("N", 1, "H", "W")}
ITEMS = {"x": ("N", 4), "label": ("N",)}
SEQUENCE = {"x": ("T", "N", 2, 3), "flag": ("T", "N")}
HEAD = {"x": (1, 16, "H", "W")}
YOLO = "num_classes: 3 num_box: 2 biases: [1, 2, 4, 3]"
STATE = (1, "N", 5)

CASES = {
    "max-rounds-up": pooling("kernel_size: 3 stride: 2"),
    "max-drops-a-window": pooling("kernel_size: 2 stride: 3 pad: 1", tops="y mask"),
    "max-empty-window": pooling("kernel_size: 1 stride: 3", tops="y mask"),
    "max-rounds-down": pooling("kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR"),
    "max-global": pooling("global_pooling: true", tops="y mask"),
    "mean-rounds-up": pooling("pool: AVE kernel_size: 3 stride: 2"),
    "mean-padded": pooling("pool: AVE kernel_h: 4 kernel_w: 2 stride: 3 pad_h: 1 pad_w: 0"),
    "mean-empty-window": pooling("pool: AVE kernel_size: 1 stride: 3"),
    "pyramid-max": Case("SPP", "spp_param { pyramid_height: 3 }"),
    "pyramid-mean": Case("SPP", "spp_param { pyramid_height: 3 pool: AVE }"),
    "convolution-two-batch-axes": convolution("num_output: 2 kernel_size: 3 axis: 2", inputs={"x": ("N", "H", 2, "W")}),
    "convolution-no-batch-axis": convolution("num_output: 2 kernel_size: 3 axis: 0", inputs={"x": (2, "H", "W")}),
    "convolution-no-spatial-axis": convolution("num_output: 2 kernel_size: 1", inputs={"x": ("N", 3)}),
    "convolution-tf-pad": convolution("num_output: 2 kernel_size: 3 stride: 2 tf_pad: SAME", dialect="ssd_relu6"),
    "mean-overhanging": pooling("pool: AVE kernel_size: 5 stride: 4", sizes=EVEN),
    "max-overhanging": pooling("kernel_size: 5 stride: 4", sizes=EVEN),
    "depthwise": convolution("num_output: 4 kernel_size: 3", "ConvolutionDepthwise"),
    "deconvolution": convolution("num_output: 2 kernel_size: 4 stride: 2 pad: 1 group: 2", "Deconvolution"),
    "im2col": convolution("kernel_size: [2, 3] stride: 2 pad: 1 dilation: [2, 1]", "Im2col"),
    "inner-product": Case("InnerProduct", "inner_product_param { num_output: 3 axis: 2 }", {"x": ("T", "N", 2, 3)}),
    "crop": Case("Crop", "crop_param { offset: [1, 2] }", before=HALVED, bottoms="x half"),
    "reshape": Case("Reshape", "reshape_param { shape { dim: [2, -1] } axis: 1 num_axes: 1 }"),
    "flatten": Case("Flatten", "flatten_param { axis: 0 end_axis: 2 }"),
    "slice-points": Case("Slice", "slice_param { axis: 2 slice_point: [2, 5] }", tops="a b c"),
    "slice-evenly": Case("Slice", "slice_param { axis: 3 }", tops="a b", sizes=EVEN),
    "shuffle": Case("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
    "filter": Case("Filter", inputs={"x": IMAGE, "flag": ("N", 1)}),
    "constant-power": Case("Power", "power_param { scale: 0 shift: 2 power: 3 }"),
    "scale-by-bottom": Case("Scale", "scale_param { axis: 0 }", {"x": IMAGE, "gate": ("N", 4)}),
    "axpy": Case("Axpy", inputs={"gate": ("N", 4), "x": IMAGE, "z": IMAGE}),
    "argmax-items": Case("ArgMax", "argmax_param { top_k: 3 out_max_val: true }", {"label": IMAGE}),
    "argmax-axis": Case("ArgMax", "argmax_param { axis: 2 }", {"label": IMAGE}),
    "softmax": Case("Softmax"),
    "mvn": Case("MVN", inputs={"x": ("N", 4, "W")}),
    "lrn-negative": Case("LRN", "lrn_param { local_size: 3 beta: -0.5 k: 2 }"),
    "batch-statistics": Case("BatchNorm", "batch_norm_param { use_global_stats: false }"),
    "normalize": Case("Normalize", "norm_param { channel_shared: false }"),
    "interp-zoom": Case("Interp", "interp_param { zoom_factor: 3 pad_beg: -1 pad_end: -2 }", dialect="deeplab"),
    "interp-shrink": Case("Interp", "interp_param { shrink_factor: 4 }", dialect="deeplab"),
    "interp-size": Case("Interp", "interp_param { height: 5 width: 1 }", dialect="deeplab"),
    "interp-like": Case(
        "Interp", "interp_param { align_corners: false }", before=HALVED, bottoms="half x", dialect="ppl"
    ),
    "nearest": Case("Upsample", "upsample_param { scale: 3 }", dialect="darknet2caffe"),
    "nearest-to-size": Case("Upsample", "upsample_param { upsample_h: 17 upsample_w: 5 }"),
    "bilinear": Case("Upsample", "upsample_param { height_scale: 2 width_scale: 3 }"),
    "nearest-like": Case("Upsample", "upsample_param { mode: NEAREST }", before=HALVED, bottoms="half x"),
    "interp-intel": Case("Interp", "interp_param { zoom_factor: 2 }", dialect="intel"),
    "pass-through": Case("PassThrough", "pass_through_param { block_height: 2 block_width: 2 }", sizes=EVEN),
    "pass-through-rows": Case("PassThrough", "pass_through_param { block_height: 2 block_width: 1 }", sizes=EVEN),
    "crop-center": Case("CropCenter", "crop_center_param { crop_size: [0, 0, 2, 1] }"),
    "reverse": Case("Reverse", "reverse_param { axis: 3 }"),
    "dense-block": Case("DenseBlock", "denseblock_param { numTransition: 3 growthRate: 2 }"),
    "dense-bottlenecks": Case("DenseBlock", "denseblock_param { numTransition: 2 growthRate: 2 use_BC: true }"),
    "text-lstm": Case("Lstm", "lstm_param { num_output: 5 }", {"x": ("T", "N", 3)}),
    "greedy-decoder": Case("CTCGreedyDecoder", "", {"x": ("T", "N", 3), "flag": ("T", "N")}, tops="y score"),
    "greedy-decoder-ocr": Case("CTCGreedyDecoder", "", {"x": ("T", "N", 3)}),
    "priors-offset": Case(
        "PriorBox", "prior_box_param { width: 2 height: 3 offset_h: [0, 1] offset_w: [1, 0.5] }", bottoms="x x"
    ),
    "detections-yolo": Case("YoloDetectionOutput", f"yolo_detection_output_param {{ {YOLO} }}", HEAD),
    "detections-yolo-none": Case(
        "YoloDetectionOutput", f"yolo_detection_output_param {{ {YOLO} confidence_threshold: 1 }}", HEAD
    ),
    "detections-yolo-3": Case(
        "Yolov3DetectionOutput",
        f"yolov3_detection_output_param {{ {YOLO} mask: [1, 0] anchors_scale: 1 mask_group_num: 1 }}",
        HEAD,
    ),
    "unpooling": Case("Upsample", "upsample_param { scale: 2 }", before=HALVED, bottoms="half mask", dialect="segnet"),
    "reorg": Case("Reorg", "reorg_param { stride: 2 }", sizes=EVEN),
    "subpixel-down": Case("SubpixelDown", "subpixel_down_param { downsample: 2 }", dialect="ppl", sizes=EVEN),
    "priors": Case(
        "PriorBox",
        "prior_box_param { min_size: [2, 3] max_size: [4, 6] aspect_ratio: 2 clip: true }",
        before=HALVED,
        bottoms="half x",
    ),
    "priors-stepped": Case(
        "PriorBox", "prior_box_param { min_size: 2 step_h: 2 step_w: 3 img_h: 20 img_w: 30 clip: false }", bottoms="x x"
    ),
    "detections": detections("code_type: CENTER_SIZE keep_top_k: 30 confidence_threshold: 0.5 nms_param { top_k: 50 }"),
    "detections-unlimited": detections("background_label_id: -1 variance_encoded_in_target: true"),
    "detections-limits-unreached": detections("code_type: CORNER_SIZE keep_top_k: 900 nms_param { top_k: 200 }"),
    "detections-own-boxes": detections("share_location: false background_label_id: 1 keep_top_k: 20", locations=24),
    "detections-adaptive": detections("code_type: CENTER_SIZE nms_param { nms_threshold: 0.7 eta: 0.9 top_k: 60 }"),
    "detections-rare": detections("confidence_threshold: 5.5"),
    "detections-none": detections("confidence_threshold: 100 keep_top_k: 5"),
    "lstm": Case("LSTM", "recurrent_param { num_output: 5 }", SEQUENCE),
    "lstm-static-exposed": Case(
        "LSTM",
        "recurrent_param { num_output: 5 expose_hidden: true }",
        SEQUENCE | {"static": ("N", 3), "h0": STATE, "c0": STATE},
        tops="y h c",
    ),
    "rnn": Case("RNN", "recurrent_param { num_output: 5 expose_hidden: true }", SEQUENCE | {"h0": STATE}, tops="y h"),
    "softmax-loss": Case("SoftmaxWithLoss", inputs=LABELLED, tops="y probabilities"),
    "softmax-loss-ignoring": Case("SoftmaxWithLoss", "loss_param { ignore_label: 1 }", LABELLED),
    "infogain-loss": Case("InfogainLoss", "loss_param { normalization: BATCH_SIZE }", ITEMS | {"gain": (4, 4)}),
    "sigmoid-loss": Case("SigmoidCrossEntropyLoss", "loss_param { ignore_label: 2 }", {"x": IMAGE, "label": IMAGE}),
    "euclidean-loss": Case("EuclideanLoss", inputs={"x": IMAGE, "z": IMAGE}),
    "hinge-loss": Case("HingeLoss", inputs=ITEMS),
    "contrastive-loss": Case("ContrastiveLoss", inputs={"x": ("N", 4), "z": ("N", 4), "flag": ("N",)}),
    "accuracy": Case("Accuracy", "accuracy_param { top_k: 2 ignore_label: 0 }", LABELLED, tops="y by_class"),
}
