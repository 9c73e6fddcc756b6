"""Non-maximum suppression, for the rules of every detector."""

from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import counting, scalar
from inspector.conversion.to_onnx.sizes import Extent, Size
from inspector.graph import Tensor


def at_most(b: OnnxBuilder, size: Extent, limit: int) -> Extent:
    """The smaller of the two; a negative limit is none."""
    if limit < 0:
        return size
    if not isinstance(size, Size):
        return min(size, limit)
    free = size
    return Size(b, lambda: b.op("Where", [b.op("Less", [free.tensor, [limit]]), free.tensor, [limit]]))


def halves(b: OnnxBuilder, boxes: Tensor) -> list[Tensor]:
    return b.op("Split", [boxes], axis=b.rank(boxes) - 1, split=[2, 2], outputs=2)


def survivors(b: OnnxBuilder, boxes: Tensor, is_contested: Tensor, overlap: float, most: int = -1) -> Tensor:
    """NonMaxSuppression's result for rows of boxes that are sorted, best first.

    Ranks stand for the scores: they have no ties, and OpenCV takes no score below 0.
    """
    each = b.dims(is_contested)[1]
    ranks = b.op("Where", [is_contested, b.op("Sub", [scalar(b, each), counting(b, each)]), 0.0])
    return b.op(
        "NonMaxSuppression",
        [boxes, b.op("Unsqueeze", [ranks], axes=[1])],
        max_output_boxes_per_class=[at_most(b, each, most)],
        iou_threshold=[min(overlap, 1.0)],
        score_threshold=[0.5],
        main=True,
    )


def best_apart(
    b: OnnxBuilder, boxes: Tensor, scores: Tensor, floor: float, overlap: float, before: int = -1, after: int = -1
) -> Tensor:
    """Of one list of boxes, the indices of those that score above `floor` and survive, best first.

    `before` limits how many go into the suppression, and `after` how many come out.
    """
    ranked, order = b.op("TopK", [scores, [at_most(b, b.dims(scores)[0], before)]], axis=0, outputs=2)
    is_contested = b.op("Greater", [b.reshape(ranked, [1, -1]), floor])
    selected = survivors(b, b.reshape(b.op("Gather", [boxes, order]), [1, -1, 4]), is_contested, overlap, after)
    return b.op("Gather", [order, b.op("Gather", [selected, 2], axis=1)])
