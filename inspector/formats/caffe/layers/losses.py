"""The losses and Accuracy, with which a training net ends."""

import math
from typing import ClassVar, Literal

import numpy as np

from inspector.base.text import shape_text
from inspector.formats.caffe.layers.arithmetic import indices
from inspector.formats.caffe.layers.layer import (
    Arrays,
    Layer,
    LayerError,
    Names,
    PartShapes,
    Shapes,
    layer,
    require,
    setting,
)
from inspector.formats.caffe.layers.normalization import softmax
from inspector.formats.caffe.layers.sizes import as_4d, axis_of, common, product
from inspector.graph import Shape
from inspector.graph.sizes import differ

SMALLEST = float(np.finfo(np.float32).tiny)
LOG_THRESHOLD = 1e-20
"""Caffe keeps probabilities above one of these before it takes their logarithm."""

Normalization = Literal["FULL", "VALID", "BATCH_SIZE", "NONE"]


class Loss(Layer):
    bottoms: ClassVar[Names] = ("scores", "labels")
    tops: ClassVar[Names] = ("loss",)

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        return 2

    def labels_for(self, scores: Shape) -> Shape:
        """Axes whose product is the size that the second bottom must have."""
        return scores

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        scores, labels = bottoms[:2]
        if not scores or differ(product(self.labels_for(scores)), product(labels)):
            raise LayerError(f"Its second bottom, {shape_text(labels)}, does not fit its first, {shape_text(scores)}.")
        return [()]


@layer()
class Classifying(Loss):
    """A loss over scores for each class along one axis, with a label for each position along the others."""

    ignore_label: int | None = setting(None, "A label whose positions do not count.")
    axis: int = setting(1, "The axis of the classes.")

    def labels_for(self, scores: Shape) -> Shape:
        axis = axis_of(self.axis, scores)
        return scores[:axis] + scores[axis + 1 :]

    def counted(self, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row of scores and a label for each position that counts."""
        rows = np.moveaxis(scores, self.axis, -1).reshape(-1, scores.shape[self.axis])
        counts = np.trunc(labels.reshape(-1)) != (np.nan if self.ignore_label is None else self.ignore_label)
        return rows[counts], indices(labels.reshape(-1)[counts], rows.shape[1])


def _of_label(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return rows[np.arange(len(rows)), labels]


@layer("Accuracy", block="accuracy_param")
class Accuracy(Classifying):
    """The share of positions whose label is among the best scores; in a second top, that share for each class."""

    tops = ("accuracy", "by_class?")

    top_k: int = setting(1, "How many of the best scores count as a hit. Of equal scores, the last class wins.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        super().shapes(bottoms, blobs)
        classes = bottoms[0][self.axis]
        require(not isinstance(classes, int) or self.top_k <= classes, f"Its top_k is above the {classes} classes.")
        return [(), (classes,)][: self.top_count]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        rows, labels = self.counted(*bottoms)
        own, classes = _of_label(rows, labels)[:, None], rows.shape[1]
        ahead = (rows > own) | ((rows == own) & (np.arange(classes) > labels[:, None]))
        hits = ahead.sum(1) < self.top_k
        by_class = np.bincount(labels, hits, classes) / np.maximum(np.bincount(labels, minlength=classes), 1)
        return [np.asarray(hits.sum() / np.float32(len(hits))), by_class][: self.top_count]


@layer()
class Normalized(Loss):
    normalization: Normalization | None = setting(
        None, "What the sum is divided by: all positions, those that count, the batch size, or nothing."
    )
    normalize: bool | None = setting(None, "The old way to choose VALID (true) or BATCH_SIZE (false).")

    @property
    def mode(self) -> Normalization:
        """The normalization, with its old spelling and its default resolved."""
        return self.normalization or ("BATCH_SIZE" if self.normalize is False else "VALID")

    def average(self, losses: np.ndarray, positions: int, batch: int) -> np.ndarray:
        divisor = {"FULL": positions, "VALID": losses.size, "BATCH_SIZE": batch, "NONE": 1}[self.mode]
        return np.asarray(losses.sum() / max(divisor, 1))


@layer("SoftmaxWithLoss", block="loss_param softmax_param")
class SoftmaxWithLoss(Classifying, Normalized):
    """The mean of -log(softmax(scores)[label]). A second top holds the softmax."""

    tops = ("loss", "probabilities?")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [*super().shapes(bottoms, blobs), bottoms[0]][: self.top_count]

    def losses(self, rows: np.ndarray, labels: np.ndarray, bottoms: Arrays) -> np.ndarray:
        return -np.log(np.maximum(_of_label(rows, labels), SMALLEST))

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        probabilities = softmax(bottoms[0], self.axis)
        losses = self.losses(*self.counted(probabilities, bottoms[1]), bottoms)
        batch = math.prod(probabilities.shape[: self.axis])
        return [self.average(losses, bottoms[1].size, batch), probabilities][: self.top_count]


@layer("InfogainLoss", block="loss_param infogain_loss_param")
class InfogainLoss(SoftmaxWithLoss):
    """The mean of -sum(gain[label] * log(softmax(scores))), with the matrix of gains as a third bottom."""

    bottoms = ("scores", "labels", "gain?")
    ignored = ("source",)

    def check(self) -> None:
        require(self.normalize is None, "It takes normalization, and not the older normalize.")
        if self.bottom_count == 2:
            raise LayerError("Its matrix of gains is in a file of its own.", "Give the matrix as a third bottom.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        tops, classes = super().shapes(bottoms, blobs), bottoms[0][self.axis]
        require(not differ(product(bottoms[2]), product([classes] * 2)), "It needs a gain for each pair of classes.")
        return tops

    def losses(self, rows: np.ndarray, labels: np.ndarray, bottoms: Arrays) -> np.ndarray:
        gains = bottoms[2].reshape(-1, rows.shape[1])[labels]
        return -(gains * np.log(np.maximum(rows, LOG_THRESHOLD))).sum(1)


@layer("SigmoidCrossEntropyLoss", block="loss_param")
class SigmoidCrossEntropyLoss(Normalized):
    """The cross entropy of sigmoid(scores) against targets from 0 to 1, by default over the batch size."""

    bottoms = ("scores", "targets")

    ignore_label: int | None = setting(None, "A target whose positions do not count.")

    @property
    def mode(self) -> Normalization:
        return self.normalization or ("VALID" if self.normalize else "BATCH_SIZE")

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, targets = (values.reshape(-1) for values in bottoms)
        counts = np.trunc(targets) != (np.nan if self.ignore_label is None else self.ignore_label)
        return [self.average((np.logaddexp(x, 0) - x * targets)[counts], x.size, len(bottoms[0]))]


@layer("EuclideanLoss")
class EuclideanLoss(Loss):
    """The sum of squared differences, over twice the batch size."""

    bottoms = ("a", "b")

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        a, b = bottoms
        return [np.square(a - b.reshape(a.shape)).sum() / (2 * len(a))]


class PerItem(Loss):
    """A loss with one label for each item, whose other axes together are the classes."""

    def labels_for(self, scores: Shape) -> Shape:
        return scores[:1]

    def rows(self, bottoms: Arrays) -> tuple[np.ndarray, np.ndarray]:
        rows = bottoms[0].reshape(len(bottoms[0]), -1)
        return rows, indices(bottoms[1].reshape(-1), rows.shape[1])


@layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(PerItem):
    """The mean of -log(probabilities[label])."""

    bottoms = ("probabilities", "labels")

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [-np.log(np.maximum(_of_label(*self.rows(bottoms)), LOG_THRESHOLD)).mean()]


@layer("HingeLoss", block="hinge_loss_param")
class HingeLoss(PerItem):
    """The one-against-all hinge loss, summed over the classes and averaged over the batch."""

    norm: Literal["L1", "L2"] = setting("L1", "L2 squares each margin.")

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        rows, labels = self.rows(bottoms)
        margins = np.maximum(1 + np.where(np.arange(rows.shape[1]) == labels[:, None], -rows, rows), 0)
        return [(np.square(margins) if self.norm == "L2" else margins).sum() / len(rows)]


@layer("ContrastiveLoss", block="contrastive_loss_param")
class ContrastiveLoss(Loss):
    """Half the mean of d^2 for similar pairs and of max(margin - d, 0)^2 for the others, d being their distance."""

    bottoms = ("a", "b", "similar")

    margin: float = setting(1.0, "The distance beyond which a dissimilar pair costs nothing.")
    legacy_version: bool = setting(False, "Use max(margin - d^2, 0) for dissimilar pairs.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch = common([as_4d(bottoms[0]), as_4d(bottoms[1]), (None, None, 1, 1)])[0]
        common([as_4d(bottoms[2]), (batch, 1, 1, 1)], "labels and batch")
        return [()]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        a, b, similar = (x.reshape(len(x), -1) for x in bottoms)
        squares = np.square(a - b).sum(1)
        if self.legacy_version:
            apart = np.maximum(self.margin - squares, 0)
        else:
            apart = np.square(np.maximum(self.margin - np.sqrt(squares), 0))
        return [np.where(np.trunc(similar[:, 0]) != 0, squares, apart).mean() / 2]
