"""The layers that turn YOLO's maps into detections."""

from typing import ClassVar

import numpy as np

from inspector.formats.caffe.layers.activations import sigmoid
from inspector.formats.caffe.layers.detection import Suppression
from inspector.formats.caffe.layers.layer import Arrays, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.normalization import softmax
from inspector.formats.caffe.layers.sizes import with_rank
from inspector.graph import Shape
from inspector.graph.sizes import differ


def _below(number: float) -> float:
    return float(np.nextafter(np.float32(number), np.float32(-np.inf)))


@layer()
class YoloHead(Planar):
    """Each bottom has, for each anchor, channels for x, y, width, height, objectness and the classes.

    Boxes suppress each other whatever their classes, so each counts with its best class only.
    """

    has_softmax: ClassVar[bool] = True
    """Whether the classes exclude each other. If not, each has a sigmoid."""
    is_ranked: ClassVar[bool] = True
    """Whether the best box is visited first. The first fork keeps the map's order, and has rows of another form."""

    num_classes: int = setting(20, "The number of classes, with no background.")
    num_box: int = setting(5, "The anchors of each cell.")
    confidence_threshold: float = setting(0.01, "The score that a detection needs.")
    nms_threshold: float = setting(0.45, "The overlap at which a box is suppressed.")
    biases: tuple[float, ...] = setting((), "The width and height of each anchor.")

    @property
    def floor(self) -> float:
        """The score that a detection must exceed."""
        return _below(self.confidence_threshold)

    @property
    def overlap(self) -> float:
        """The largest overlap that does not suppress a box."""
        return _below(self.nms_threshold)

    def anchors(self, bottom: int) -> np.ndarray:
        """For one bottom, each anchor's width and height in cells."""
        return np.array(self.biases[: 2 * self.num_box], np.float32).reshape(-1, 2)

    def check(self) -> None:
        require(self.num_classes > 0 and self.num_box > 0, "It needs num_classes and num_box.")
        require(0 < self.nms_threshold < 1, "Its nms_threshold must be between 0 and 1.")
        self.check_anchors()

    def check_anchors(self) -> None:
        require(len(self.biases) >= 2 * self.num_box, f"It needs two biases for each of {self.num_box} anchors.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        needed = self.num_box * (5 + self.num_classes)
        for shape in bottoms:
            require(0 not in shape, "One of its bottoms is empty.")
            batch, channels = with_rank(shape, 4)[:2]
            require(not differ(batch, 1), "It takes a batch of one image, as it would mix the boxes of several.")
            require(not differ(channels, needed), f"It needs {needed} channels for its anchors, not {channels}.")
        return [(1, 1, None, 7)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        parts = zip(*(self._decoded(x[0], self.anchors(index)) for index, x in enumerate(bottoms)), strict=True)
        centres, sizes, chances, logits = map(np.concatenate, parts)
        # Where chances round to one value, Caffe's sort leaves the class open. The logits settle it.
        labels, scores = logits.argmax(1).astype(np.float32), chances.max(1)
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        suppression = Suppression(self.overlap)
        if self.is_ranked:
            kept = suppression.survivors(corners, scores, self.floor)
            rows = np.column_stack([np.zeros_like(scores), labels + 1, scores, corners])
        else:
            kept = suppression.survivors(corners.clip(0, 1), (scores > self.floor).astype(np.float32), 0)
            rows = np.column_stack([np.zeros_like(scores), labels, scores, centres, sizes])
        return [(rows[kept] if len(kept) else np.array([0, *[-1] * 6], np.float32)).reshape(1, 1, -1, 7)]

    def _decoded(self, x: np.ndarray, anchors: np.ndarray) -> list[np.ndarray]:
        """Every box's centre and size, as fractions of the image, and its score and logit for each class."""
        _, rows, columns = x.shape
        cells = x.transpose(1, 2, 0).reshape(rows, columns, self.num_box, -1)
        places = np.indices((columns, rows), np.float32).T[:, :, None]
        extent = np.array([columns, rows], np.float32)
        chances = softmax(cells[..., 5:], -1) if self.has_softmax else sigmoid(cells[..., 5:])
        centres, sizes = (places + sigmoid(cells[..., :2])) / extent, np.exp(cells[..., 2:4]) * anchors / extent
        parts = (centres, sizes, chances * sigmoid(cells[..., 4:5]), cells[..., 5:])
        return [part.reshape(-1, part.shape[-1]) for part in parts]


@layer("YoloDetectionOutput", block="yolo_detection_output_param", dialects="mobilenet_yolo")
class YoloDetectionOutput(YoloHead):
    """YOLOv2's detections, best first, in SSD's rows: (1, 1, detections, 7), with classes counted from 1.

    The biases are in cells, and both bottoms use the same ones. With no detection there is one row, of 0 and six -1.
    """

    bottoms = ("x", "finer?")
    ignored = ("side", "label_map_file")
    neutral: ClassVar = {"coords": 4}


@layer("Yolov3DetectionOutput", block="yolov3_detection_output_param", dialects="mobilenet_yolo")
class Yolov3DetectionOutput(YoloHead):
    """YOLOv3's detections, best first, in SSD's rows: (1, 1, detections, 7), with classes counted from 1.

    The biases are in pixels. With no detection there is one row, of 0 and six -1.
    """

    bottoms = ("x*",)
    neutral: ClassVar = {"gaussian_box": False}
    has_softmax = False

    num_box: int = setting(3, "The anchors of each cell.")
    anchors_scale: tuple[int, ...] = setting((), "For each bottom, the pixels between its cells.")
    mask_group_num: int = setting(2, "The number of bottoms.")
    mask: tuple[int, ...] = setting((), "For each bottom in turn, which anchors it has.")

    @property
    def floor(self) -> float:
        return self.confidence_threshold

    def anchors(self, bottom: int) -> np.ndarray:
        first = len(self.mask) // self.mask_group_num * bottom
        sizes = [self.biases[2 * index : 2 * index + 2] for index in self.mask[first : first + self.num_box]]
        return np.array(sizes, np.float32) / self.anchors_scale[bottom]

    def check_anchors(self) -> None:
        count = self.bottom_count
        require(self.mask_group_num == count, f"Its mask_group_num must be the number of its bottoms, {count}.")
        scales = self.anchors_scale[:count]
        require(len(scales) == count and min(scales) > 0, "It needs a positive anchors_scale for each bottom.")
        require(len(self.mask) >= count * self.num_box, f"It needs {self.num_box} masks for each bottom.")
        require(2 * max(self.mask) + 2 <= len(self.biases), "It needs two biases for each anchor that a mask names.")


@layer("DetectionOutput", block="detection_output_param", dialects="yolov2")
class YoloV2Output(YoloHead):
    """caffe-yolov2's detections: rows of 0, class, score, centre x, centre y, width and height.

    They are in the map's order, and an earlier box suppresses a later one even if that is better.
    """

    ignored = ("label_map_file",)
    neutral: ClassVar = {"coords": 4}
    is_ranked = False

    side: int = setting(13, "The rows of the map, and its columns.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        fits = not any(differ(size, self.side) for size in bottoms[0][2:])
        require(fits, f"Its side is {self.side}, and its bottom has another.")
        return super().shapes(bottoms, blobs)
