"""Layers that have no bottom."""

from collections.abc import Mapping

import numpy as np

from inspector.formats.caffe.layers.layer import ZEROS, Arrays, Filler, Layer, Shapes, layer, require, setting
from inspector.graph import Shape


class BlobSource(Layer):
    bottoms = ()
    blobs = ("value",)

    def fillers(self) -> Mapping[str, Filler] | None:
        return {"value": ZEROS}

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [blobs[0]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return blobs


@layer("Parameter", block="parameter_param")
class Parameter(BlobSource):
    """A learned constant."""

    shape: tuple[int, ...] = setting((), "Its shape.")

    def check(self) -> None:
        require(min(self.shape, default=0) >= 0, "Its shape has a negative size.")

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        return [self.shape]


@layer("Parameter", block="parameter_param", dialects="ppl")
class PPLParameter(BlobSource):
    """PPL's constant. The stored blob's shape counts; the settings only stand in for it when there are no weights."""

    batch: int = setting(1, "The size of the first axis.")
    m: int = setting(-1, "The rows of a batch of matrices.")
    n: int = setting(-1, "Their columns.")
    channel: int = setting(-1, "The channels of a batch of images.")
    height: int = setting(-1, "Their height.")
    width: int = setting(-1, "Their width.")

    def fillers(self) -> Mapping[str, Filler] | None:
        return None if self.stored_count == 1 else super().fillers()

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        sizes = (self.m, self.n) if self.m > 0 else (self.channel, self.height, self.width)
        return [tuple(size if size > 0 else None for size in (self.batch, *sizes))]


@layer("DummyData", block="dummy_data_param")
class DummyData(Layer):
    """Blobs filled with one value each."""

    bottoms = ()
    tops = ("y*",)

    data_filler: tuple[Filler, ...] = setting((), "One filler for all tops, or one for each; zeros if not given.")
    shape: tuple[tuple[int, ...], ...] = setting((), "One shape for all tops, or one for each.")
    num: tuple[int, ...] = setting((), "The old way to give a shape, with channels, height and width.")
    channels: tuple[int, ...] = setting((), "See num.")
    height: tuple[int, ...] = setting((), "See num.")
    width: tuple[int, ...] = setting((), "See num.")

    def _each(self, values: tuple, name: str) -> tuple:
        require(len(values) in (1, self.top_count), f"It needs one {name}, or one for each top.")
        return values if len(values) == self.top_count else values * self.top_count

    @property
    def top_fillers(self) -> tuple[Filler, ...]:
        return self._each(self.data_filler or (ZEROS,), "data_filler")

    @property
    def values(self) -> list[float]:
        """What fills each top."""
        return [filler.value for filler in self.top_fillers]

    def check(self) -> None:
        require(all(filler.type == "constant" for filler in self.top_fillers), "It fills a top with random values.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        if self.shape:
            require(all(size >= 0 for shape in self.shape for size in shape), "Its shape has a negative size.")
            return list(self._each(self.shape, "shape"))
        axes = (self.num, self.channels, self.height, self.width)
        return list(zip(*(self._each(sizes, "shape") for sizes in axes), strict=True))

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        tops = zip(self.top_dims(bottoms), self.values, strict=True)
        return [np.full(shape, value, np.float32) for shape, value in tops]
