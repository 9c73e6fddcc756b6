"""SSD's prior boxes, and the detections that are decoded against them."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from inspector.formats.caffe.layers.layer import Arrays, Layer, PartShapes, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import common, product, quotient, with_rank
from inspector.graph import Shape
from inspector.graph.sizes import differ

MAX_RATIOS = 256
"""The sizes and ratios of one PriorBox, whose boxes are their product. Real ones have under ten."""

FAR_CORNER = np.array([0, 0, 1, 1], np.float32)
"""What to add to a box that holds the pixels at both its corners, for its area to be right."""


@layer("PriorBox", block="prior_box_param", dialects="ssd mobilenet_yolo ssd_relu6 nvcaffe ncnn intel")
class PriorBox(Planar):
    """SSD's anchors for each cell of a feature map: (1, 2, 4 * boxes), corners and then variances.

    It reads only the shapes of its bottoms.
    """

    bottoms = ("features", "image")
    dispute = "the default `clip`"

    min_size: tuple[float, ...] = setting((), "The sides of the squares, in pixels. SSD drops their fractions.")
    max_size: tuple[float, ...] = setting((), "For each min_size, adds a square of side sqrt(min_size * max_size).")
    aspect_ratio: tuple[float, ...] = setting((), "For each min_size, adds a box of that area and this width / height.")
    flip: bool = setting(True, "Add the inverse of each aspect ratio too.")
    clip: bool = setting(False, "Keep the corners inside the image.")
    variance: tuple[float, ...] = setting((), "The scale of the offsets: one value or four; 0.1 if not given.")
    img_size: int | None = setting(None, "The image's side, in place of the second bottom's.")
    img_h: int | None = setting(None, "The image's height.")
    img_w: int | None = setting(None, "The image's width.")
    step: float | None = setting(None, "Pixels between cells; the image's size over the map's if not given.")
    step_h: float | None = setting(None, "Pixels between rows of cells.")
    step_w: float | None = setting(None, "Pixels between columns of cells.")
    offset: float = setting(0.5, "Where a box's centre is within its cell.")
    reduce_boxes: bool = setting(False, "ssd_relu6: halve the first square.")

    def meaning(self) -> object:
        return self.clip

    @property
    def caveat(self) -> str:
        cuts = any(math.isfinite(size) and self.whole(size) != size for size in (*self.min_size, *self.max_size))
        return "PriorBox drops the fractions of its sizes, as SSD does. The dialect opencv keeps them." * cuts

    def whole(self, size: float) -> float:
        """A min_size or max_size as it is used."""
        return float(int(size))

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width of the image, if the settings give them."""
        height, width = self.img_h or self.img_size, self.img_w or self.img_size
        return (height, width) if height and width else None

    @property
    def steps(self) -> tuple[float, float] | None:
        """The vertical and horizontal step, if the settings give them."""
        vertical, horizontal = self.step_h or self.step, self.step_w or self.step
        return (vertical, horizontal) if vertical and horizontal else None

    @property
    def variances(self) -> tuple[float, ...]:
        return self.variance if len(self.variance) == 4 else (self.variance or (0.1,)) * 4

    @property
    def box_sizes(self) -> list[tuple[float, float]]:
        """The width and height in pixels of each box of a cell, in order."""
        ratios = [1.0]
        for ratio in self.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio][: 1 + self.flip]
        sizes = []
        for index, side in enumerate(map(self.whole, self.min_size)):
            sizes.append((side / 2, side / 2) if self.reduce_boxes else (side, side))
            if self.max_size:
                larger = math.sqrt(side * self.whole(self.max_size[index]))
                sizes.append((larger, larger))
            sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes

    @property
    def box_offsets(self) -> list[tuple[float, float]]:
        """Where the centre of each box is within its cell, across and down."""
        return [(self.offset, self.offset)] * len(self.box_sizes)

    def check_sizes(self) -> None:
        require(self.min_size, "It needs a min_size.")
        require(
            len(self.min_size) + len(self.aspect_ratio) <= MAX_RATIOS, f"It has over {MAX_RATIOS} sizes and ratios."
        )
        require(len(self.max_size) in (0, len(self.min_size)), "It needs a max_size for each min_size, or none.")

    def check(self) -> None:
        self.check_sizes()
        require(len(self.variance) in (0, 1, 4), "It needs one variance or four.")
        numbers = (*self.min_size, *self.max_size, *self.aspect_ratio, *self.variance)
        require(all(0 < number < 1e30 for number in numbers), "Its sizes, ratios and variances must be positive.")
        for name, both, height, width in [
            ("img", self.img_size, self.img_h, self.img_w),
            ("step", self.step, self.step_h, self.step_w),
        ]:
            fits = height is width is None or (height and width and both is None)
            require(fits, f"{name}_h and {name}_w come together, in place of one value for both.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        with_rank(bottoms[1], 4)
        return [(1, 2, product([*with_rank(bottoms[0], 4)[2:], len(self.box_sizes), 4]))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        rows, columns = bottoms[0].shape[2:]
        height, width = self.image_size or bottoms[1].shape[2:]
        step_h, step_w = self.steps or (height / rows, width / columns)
        cells = np.indices((columns, rows)).T[:, :, None]
        centres, halves = (cells + np.array(self.box_offsets)) * [step_w, step_h], np.array(self.box_sizes) / 2
        corners = np.concatenate([centres - halves, centres + halves], -1) / [width, height, width, height]
        both = [corners.clip(0, 1) if self.clip else corners, np.broadcast_to(self.variances, corners.shape)]
        return [np.stack(both).astype(np.float32).reshape(1, 2, -1)]


@layer("PriorBox", block="prior_box_param", dialects="ppl")
class PPLPriorBox(PriorBox):
    """SSD's anchors as PPL has them: clipped unless the file says otherwise."""

    clip: bool = setting(True, "Keep the corners inside the image.")


@layer()
class ListedPriors(PriorBox):
    width: tuple[float, ...] = setting((), "The width of each box of a cell in pixels, in place of sizes and ratios.")
    height: tuple[float, ...] = setting((), "The height of each.")

    @property
    def box_sizes(self) -> list[tuple[float, float]]:
        return list(zip(self.width, self.height, strict=False)) or super().box_sizes

    def check_sizes(self) -> None:
        if not (self.width or self.height):
            super().check_sizes()
            return
        require(not (self.min_size or self.max_size or self.aspect_ratio), "It has sizes or ratios beside its widths.")
        require(
            len(self.width) == len(self.height) <= MAX_RATIOS, f"It needs a height for each width, up to {MAX_RATIOS}."
        )
        require(all(0 < side < 1e30 for side in self.width + self.height), "Its widths and heights must be positive.")


@layer("PriorBoxClustered", block="prior_box_param", dialects="intel")
class PriorBoxClustered(ListedPriors):
    """Intel's anchors, whose widths and heights are listed. The rest is as in PriorBox."""

    def check_sizes(self) -> None:
        require(self.width, "It needs a width.")
        super().check_sizes()


@layer("PriorBox", block="prior_box_param", dialects="opencv")
class OpenCVPriorBox(ListedPriors):
    """SSD's anchors as OpenCV has them: clipped by default, with fractional sizes kept and `img_*` ignored."""

    clip: bool = setting(True, "Keep the corners inside the image.")
    offset_h: tuple[float, ...] = setting((), "In place of offset: one or two places down a cell, each with every box.")
    offset_w: tuple[float, ...] = setting((), "The same places, across it.")

    @property
    def box_sizes(self) -> list[tuple[float, float]]:
        return [size for size in super().box_sizes for _ in self.offset_h or [self.offset]]

    @property
    def box_offsets(self) -> list[tuple[float, float]]:
        return list(zip(self.offset_w, self.offset_h, strict=True)) * len(super().box_sizes) or super().box_offsets

    def check(self) -> None:
        # With more, OpenCV counts boxes that it never writes.
        require(len(self.offset_h) == len(self.offset_w) <= 2, "It needs an offset_w for each offset_h, up to two.")
        require(not self.offset_h or self.offset == 0.5, "offset_h and offset_w come in place of offset.")
        super().check()

    @property
    def image_size(self) -> tuple[int, int] | None:
        return None

    def whole(self, size: float) -> float:
        return size


@dataclass(frozen=True)
class Suppression:
    """The settings of non-maximum suppression."""

    nms_threshold: float = 0.3
    top_k: int = -1
    eta: float = 1.0

    def survivors(self, boxes: np.ndarray, scores: np.ndarray, above: float, most: int = -1) -> np.ndarray:
        """The indices of the boxes that are kept, best first, and no more than `most` if that is positive."""
        order = np.flatnonzero(scores > above)
        order = order[np.argsort(-scores[order], kind="stable")][: self.top_k if self.top_k >= 0 else None]
        low, high = boxes[order, :2].T.copy(), boxes[order, 2:].T.copy()
        areas = np.maximum(high - low, 0).prod(0)
        worst = np.zeros(len(order), np.float32)  # Each box's largest overlap with one that is kept.
        kept, limit = [], np.float32(self.nms_threshold)
        for index in range(len(order)):
            if worst[index] <= limit:
                kept.append(index)
                if len(kept) == most:
                    break
                here, later = slice(index, index + 1), slice(index + 1, None)
                sides = np.minimum(high[:, here], high[:, later]) - np.maximum(low[:, here], low[:, later])
                shared = np.maximum(sides, 0).prod(0)
                np.fmax(worst[later], shared / (areas[index] + areas[later] - shared), out=worst[later])
                if self.eta < 1 and limit > 0.5:
                    limit *= np.float32(self.eta)
        return order[kept]


@layer(
    "DetectionOutput",
    block="detection_output_param",
    dialects="ssd ppl mobilenet_yolo ssd_relu6 nvcaffe opencv ncnn intel",
)
class DetectionOutput(Layer):
    """Decodes SSD's boxes and suppresses overlapping ones.

    The top is (1, 1, detections, 7): item, label, score, xmin, ymin, xmax, ymax. If there is no detection at all, each
    item has one row, of its index and six times -1. A fourth bottom only serves SSD to draw them.
    """

    bottoms = ("locations", "confidences", "priors", "image?")
    ignored = ("save_output_param", "visualize", "visualize_threshold", "save_file")
    neutral: ClassVar = {"clip": False}

    num_classes: int = setting(0, "The number of classes, with the background. Required.")
    share_location: bool = setting(True, "All classes share one box for each prior.")
    background_label_id: int = setting(0, "The class to leave out; -1 for none.")
    nms_param: Suppression = setting(
        Suppression(), "For each class: the largest overlap, how many boxes to consider, and the threshold's decay."
    )
    code_type: Literal["CORNER", "CENTER_SIZE", "CORNER_SIZE"] = setting("CORNER", "How the offsets move a prior.")
    keep_top_k: int = setting(-1, "How many detections to keep for each item; -1 for all.")
    variance_encoded_in_target: bool = setting(False, "The offsets are already scaled by the variances.")
    confidence_threshold: float | None = setting(None, "The score that a detection must exceed.")
    normalized_bbox: bool = setting(True, "OpenCV: when false, boxes are in pixels and hold those at both corners.")

    @property
    def location_classes(self) -> int:
        return 1 if self.share_location else self.num_classes

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int:
        return 3

    def check(self) -> None:
        require(self.num_classes > 0, "It needs num_classes.")
        require(self.nms_param.nms_threshold >= 0, "Its nms_threshold must not be negative.")
        require(0 < self.nms_param.eta <= 1, "Its eta must be above 0 and at most 1.")
        require(self.normalized_bbox or self.code_type == "CENTER_SIZE", "Boxes in pixels need CENTER_SIZE.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        locations, confidences, priors = bottoms[:3]
        # OpenCV wants no variances where they are not used, as when the priors are Faster R-CNN's proposals.
        is_bare = self.variance_encoded_in_target and priors[1:2] == (1,)
        require(len(priors) >= 3 and (is_bare or not differ(priors[1], 2)), "Its priors must be (1, 2, 4 * boxes).")
        common([(None,), locations[:1], confidences[:1]], "batches")
        boxes = quotient(priors[2:], [4], "Its priors must be (1, 2, 4 * boxes).")
        for name, shape, each in [
            ("locations", locations, 4 * self.location_classes),
            ("confidences", confidences, self.num_classes),
        ]:
            found = product(shape[1:])
            require(
                not differ(found, product([boxes, each])), f"It has {found} {name} for {boxes} priors, not {each} each."
            )
        return [(1, 1, None, 7)]

    def decode(self, offsets: np.ndarray, priors: np.ndarray, variances: np.ndarray) -> np.ndarray:
        if not self.variance_encoded_in_target:
            offsets = offsets * variances
        if self.code_type == "CORNER":
            return priors + offsets
        sizes = priors[..., 2:] - priors[..., :2]
        if self.code_type == "CORNER_SIZE":
            return priors + offsets * np.tile(sizes, 2)
        middles = (priors[..., :2] + priors[..., 2:]) / 2
        if not self.normalized_bbox:
            middles, sizes = middles + 0.5, sizes + 1
        centres = middles + offsets[..., :2] * sizes
        halves = np.exp(offsets[..., 2:]) * sizes / 2
        return np.concatenate([centres - halves, centres + halves], -1)

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        batch = len(bottoms[0])
        priors, variances = bottoms[2][0, [0, -1]].reshape(2, -1, 1, 4)
        boxes = self.decode(bottoms[0].reshape(batch, len(priors), self.location_classes, 4), priors, variances)
        scores = bottoms[1].reshape(batch, len(priors), self.num_classes)
        rows = np.concatenate([self._detect(item, boxes[item], scores[item]) for item in range(batch)])
        if not len(rows):
            rows = np.full((batch, 7), -1, np.float32)
            rows[:, 0] = range(batch)
        return [rows.reshape(1, 1, -1, 7)]

    def _detect(self, item: int, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        above = -np.inf if self.confidence_threshold is None else self.confidence_threshold
        found = [np.empty((0, 7), np.float32)]
        for label in range(self.num_classes if len(scores) else 0):
            if label != self.background_label_id:
                own = boxes[:, 0 if self.share_location else label]
                whole = own if self.normalized_bbox else own + FAR_CORNER
                kept = self.nms_param.survivors(whole, scores[:, label], above)
                names = np.full((len(kept), 2), (item, label), np.float32)
                found.append(np.column_stack([names, scores[kept, label], own[kept]]))
        rows = np.concatenate(found)
        if 0 <= self.keep_top_k < len(rows):
            rows = rows[np.sort(np.argsort(-rows[:, 2], kind="stable")[: self.keep_top_k])]
        return rows
