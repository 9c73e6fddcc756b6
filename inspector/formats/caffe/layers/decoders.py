"""From a text net's scores at each step to its text."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from inspector.formats.caffe.layers.layer import Arrays, Layer, Names, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import as_4d, common
from inspector.graph import Shape
from inspector.graph.sizes import differ


@layer("CTCGreedyDecoder", block="ctc_decoder_param", dialects="intel")
class CTCGreedyDecoder(Layer):
    """The best class at each step of (steps, batch, classes), less blanks and repeats: (batch, steps, 1, 1).

    The places that are left over hold -1. A sequence ends before the first later step at which `cont` is 0. A second
    top holds minus the sum of the best scores.
    """

    bottoms: ClassVar[Names] = ("x", "cont")
    tops: ClassVar[Names] = ("y", "score?")

    blank_index: int = setting(-1, "The class that stands for no character; the last one if negative.")
    ctc_merge_repeated: bool = setting(True, "Count a class once for each run of steps.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> Sequence[Shape]:
        shape = as_4d(bottoms[0])
        require(len(bottoms[0]) > 2 and not differ(shape[3], 1), "Its first bottom must be (steps, batch, classes).")
        steps, batch, *_ = common([(*shape[:2], 1, 1), *map(as_4d, bottoms[1:])], "steps and batch")
        return [(batch, steps, 1, 1), (batch, 1, 1, 1)][: self.top_count]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        steps, batch, classes = bottoms[0].shape[:3]
        x = bottoms[0].reshape(steps, batch, classes)
        cont = bottoms[1].reshape(steps, batch) if len(bottoms) > 1 else np.ones((steps, batch))
        text, score = np.full((batch, steps), -1, np.float32), np.zeros(batch, np.float32)
        for item in range(batch):
            own = x[: next((step for step in range(1, steps) if not cont[step, item]), steps), item]
            best = own.argmax(1)
            counts = best != (classes - 1 if self.blank_index < 0 else self.blank_index)
            if self.ctc_merge_repeated:
                counts[1:] &= best[1:] != best[:-1]
            text[item, : counts.sum()], score[item] = best[counts], -own.max(1).sum()
        return [text.reshape(batch, steps, 1, 1), score.reshape(batch, 1, 1, 1)][: self.top_count]


@layer("CTCGreedyDecoder", block="ctc_decoder_param", dialects="caffe_ocr")
class OCRGreedyDecoder(CTCGreedyDecoder):
    """caffe_ocr's: every sequence takes all the steps, and the blank is class 0."""

    bottoms = ("x",)
    tops = ("y",)

    blank_index: int = setting(0, "The class that stands for no character; the last one if negative.")
