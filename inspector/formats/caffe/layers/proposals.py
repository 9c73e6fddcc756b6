"""Faster R-CNN's region proposals: anchors at each cell of a map, moved by the net's offsets, and the best kept."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from inspector.formats.caffe.layers.detection import FAR_CORNER, MAX_RATIOS, Suppression
from inspector.formats.caffe.layers.layer import Arrays, LayerError, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import common, product, with_rank
from inspector.graph import Dim, Shape
from inspector.graph.sizes import differ


class BoxLimits(NamedTuple):
    """How many boxes go into the suppression and come out of it, and what drops one."""

    before: int = 6000
    after: int = 300
    overlap: float = 0.7
    min_size: int = 16


class Anchored(Planar):
    """Takes one image's scores, first the background's for every anchor and then the objects', and its offsets."""

    bottoms = ("scores", "deltas", "im_info")

    offsets: ClassVar[int] = 4
    """For each anchor."""

    @property
    def stride(self) -> int:
        """Pixels between cells."""
        raise NotImplementedError

    @property
    def anchors(self) -> np.ndarray:
        """Those of the first cell, as rows of centre x, centre y, width and height in pixels."""
        raise NotImplementedError

    def box_count(self, bottoms: Shapes, info: int) -> Dim:
        """How many anchors the map has, if the bottoms fit. `info` is how many numbers of im_info are read."""
        scores, deltas = with_rank(bottoms[0], 4), with_rank(bottoms[1], 4)
        require(not differ(scores[0], 1) and not differ(deltas[0], 1), "It takes a batch of one image.")
        count = len(self.anchors)
        for name, found, each in (("scores", scores[1], 2), ("offsets", deltas[1], self.offsets)):
            require(not differ(found, each * count), f"It has {found} {name} for {count} anchors, not {each} each.")
        numbers = product(bottoms[2])
        if isinstance(numbers, int) and numbers < info:
            way_out = f"If the net is for another fork, choose its dialect: {self.rival}." * bool(self.rival)
            raise LayerError(f"It reads {info} numbers of im_info, not {numbers}.", way_out)
        return product([*common([scores[2:], deltas[2:]], "maps"), count])

    def rows(self, bottoms: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The score, offsets and anchor of every box, by row, column and anchor."""
        anchors = self.anchors
        scores, deltas = (x[0].transpose(1, 2, 0) for x in bottoms[:2])
        y, x = np.indices(scores.shape[:2], np.float32) * self.stride
        shifts = np.stack([x, y, 0 * x, 0 * y], -1)[:, :, None]
        return scores[..., len(anchors) :].ravel(), deltas.reshape(-1, self.offsets), (shifts + anchors).reshape(-1, 4)


def clipped(boxes: np.ndarray, info: np.ndarray) -> np.ndarray:
    """Corners within an image, whose height and width come first in `info`."""
    return np.maximum(np.minimum(boxes, info.flat[[1, 0, 1, 0]] - 1), 0)


class Proposing(Anchored):
    tops = ("rois", "roi_scores?")

    size_scales: ClassVar[tuple[int, ...]] = (2, 2)
    """Where im_info holds what scales min_size for widths, and for heights. Empty if min_size is ignored."""
    keeps_small: ClassVar[bool] = False
    """Whether a small box is given a score of 0, and not dropped."""
    is_padded: ClassVar[bool] = False
    """Whether rows of zeros bring the tops to a fixed size."""
    score_axes: ClassVar[tuple[int, ...]] = (1,)
    """Those of the second top, after the first."""

    @property
    def selection(self) -> BoxLimits:
        raise NotImplementedError

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> Sequence[Shape]:
        self.box_count(bottoms, max(self.size_scales, default=1) + 1)
        rows = self.selection.after if self.is_padded else None
        return [(rows, 5), (rows, *self.score_axes)][: self.top_count]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        (scores, deltas, anchors), selection = self.rows(bottoms), self.selection
        centres = deltas[:, :2] * anchors[:, 2:] + anchors[:, :2]
        halves = np.exp(deltas[:, 2:]) * anchors[:, 2:] / 2
        boxes = clipped(np.hstack([centres - halves, centres + halves]), bottoms[2])
        if self.size_scales:
            least = selection.min_size * bottoms[2].flat[list(self.size_scales)]
            is_large = (boxes[:, 2:] - boxes[:, :2] + 1 >= least).all(1)
            scores = np.where(is_large, scores, np.float32(0 if self.keeps_small else -np.inf))
        whole = boxes + FAR_CORNER
        kept = Suppression(selection.overlap, selection.before).survivors(whole, scores, -np.inf, selection.after)
        rows = np.zeros((selection.after if self.is_padded else len(kept), 6), np.float32)
        rows[: len(kept), 1:5], rows[: len(kept), 5] = boxes[kept], scores[kept]
        return [rows[:, :5], rows[:, 5].reshape(len(rows), *self.score_axes)][: self.top_count]


def check_anchors(ratios: tuple[float, ...], scales: tuple[float, ...]) -> None:
    require(0 < len(ratios) * len(scales) <= MAX_RATIOS, f"It needs ratios and scales for 1 to {MAX_RATIOS} anchors.")
    require(all(1e-9 < number < 1e9 for number in ratios + scales), "Its ratios and scales must be positive.")


def anchors_of(base: int, ratios: tuple[float, ...], scales: tuple[float, ...], *, to_even: bool) -> np.ndarray:
    """For each ratio of height to width, and then each scale. Sides are rounded before they are scaled."""
    rows = []
    for ratio in ratios:
        side = base / math.sqrt(ratio)
        width = round(side) if to_even else math.floor(side + 0.5)
        height = round(width * ratio) if to_even else math.floor(np.float32(width) * np.float32(ratio) + 0.5)
        rows += [(base / 2, base / 2, width * scale, height * scale) for scale in scales]
    return np.array(rows, np.float32)


@layer("Proposal", block="proposal_param", dialects="intel")
class Proposal(Proposing):
    """Faster R-CNN's best boxes, as rows of (0, x1, y1, x2, y2), as PVANet and Intel's fork have them.

    `im_info` holds the image's height and width, and the factors by which each was scaled.
    """

    size_scales: ClassVar[tuple[int, ...]] = (3, 2)
    score_axes: ClassVar[tuple[int, ...]] = ()
    keeps_small = True

    feat_stride: int = setting(16, "Pixels between cells.")
    base_size: int = setting(16, "The side of the square from which the anchors are made.")
    min_size: int = setting(16, "The least width and height of a box, in the image before it was scaled.")
    ratio: tuple[float, ...] = setting((), "The anchors' heights over their widths.")
    scale: tuple[float, ...] = setting((), "For each ratio, the anchors' sizes over base_size.")
    pre_nms_topn: int = setting(6000, "How many of the best boxes go into the suppression.")
    post_nms_topn: int = setting(300, "How many are kept at most.")
    nms_thresh: float = setting(0.7, "The largest overlap with a better box.")

    @property
    def rival(self) -> str:
        return "opencv"

    @property
    def stride(self) -> int:
        return self.feat_stride

    @property
    def anchors(self) -> np.ndarray:
        return anchors_of(self.base_size, self.ratio, self.scale, to_even=False)

    @property
    def selection(self) -> BoxLimits:
        return BoxLimits(self.pre_nms_topn, self.post_nms_topn, self.nms_thresh, self.min_size)

    def check(self) -> None:
        check_anchors(self.ratio, self.scale)
        sizes = (self.feat_stride, self.base_size, self.pre_nms_topn, self.post_nms_topn)
        require(min(sizes) > 0, "Its feat_stride, base_size, pre_nms_topn and post_nms_topn must be positive.")
        require(0 <= self.nms_thresh <= 1, "Its nms_thresh must be from 0 to 1.")


@layer("Proposal", block="proposal_param", dialects="opencv")
class OpenCVProposal(Proposal):
    """The same as OpenCV has it: `min_size` is ignored, and rows of zeros fill the tops up to `post_nms_topn`."""

    is_rare = True
    size_scales, is_padded, score_axes = (), True, (1,)

    @property
    def caveat(self) -> str:
        return "Proposal is OpenCV's, which ignores min_size and fills its result up to post_nms_topn with zeros."
