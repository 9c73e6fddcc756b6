"""Pooling over regions of interest, for the two-stage detectors that came after Fast R-CNN."""

import math
from typing import ClassVar

import numpy as np

from inspector.formats.caffe.layers.layer import Arrays, Shapes, layer, require, setting
from inspector.formats.caffe.layers.pooling import Regional, ROIPooling, half_away
from inspector.formats.caffe.layers.sizes import with_rank
from inspector.graph import Shape
from inspector.graph.sizes import differ

MAX_SAMPLES = 1 << 16
"""Of ROIAlign along one side of a region. Real ones take a few hundred at most."""


@layer("PSROIPooling", block="psroi_pooling_param", dialects="intel ppl opencv ncnn nnie")
class PSROIPooling(Regional):
    """R-FCN's pooling: the mean of each bin of each region, in channels of that bin's own.

    A region is (item, x1, y1, x2, y2). An empty bin gives 0.
    """

    neutral: ClassVar = {"roi_scale": 1}

    spatial_scale: float = setting(0.0, "What turns the regions' coordinates into the feature map's. Required.")
    output_dim: int = setting(0, "The top's channels. Required.")
    group_size: int = setting(0, "The rows of bins, and the columns. Required.")

    def check(self) -> None:
        positive = self.spatial_scale > 0 and self.output_dim > 0 and self.group_size > 0
        require(positive, "It needs a positive spatial_scale, output_dim and group_size.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        channels, needed = with_rank(bottoms[0], 4)[1], self.output_dim * self.group_size**2
        require(not differ(channels, needed), f"It needs {needed} channels, output_dim for each bin, not {channels}.")
        return [(self.region_count(bottoms), self.output_dim, self.group_size, self.group_size)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        items, corners = self.regions(bottoms)
        batch, _, height, width = bottoms[0].shape
        maps = bottoms[0].reshape(batch, self.output_dim, self.group_size, self.group_size, height, width)
        edges = (half_away(corners) + np.array([0, 0, 1, 1])).astype(np.float32) * np.float32(self.spatial_scale)
        y = np.zeros(self.top_dims(bottoms)[0], np.float32)
        for bins, item, (x1, y1, x2, y2) in zip(y, items, edges, strict=True):
            columns = self._bins(x1, x2, width)
            for i, rows in self._bins(y1, y2, height):
                for j, span in columns:
                    bins[:, i, j] = maps[item, :, i, j, rows, span].mean((1, 2))
        return [y]

    def _bins(self, first: np.float32, last: np.float32, size: int) -> list[tuple[int, slice]]:
        """The bins that are not empty. Their edges are computed in float32, as in Caffe, where the rounding shows."""
        step = max(last - first, np.float32(0.1)) / np.float32(self.group_size)
        edges = np.arange(self.group_size + 1, dtype=np.float32) * step + first
        starts, ends = (e.clip(0, size).astype(int) for e in (np.floor(edges[:-1]), np.ceil(edges[1:])))
        return [(index, slice(starts[index], ends[index])) for index in np.flatnonzero(starts < ends).tolist()]


@layer("ROIAlign", block="roi_align_param", dialects="ascend")
class ROIAlign(ROIPooling):
    """Mask R-CNN's pooling, as Detectron has it: the mean of bilinear samples in each bin, with no corner rounded."""

    neutral: ClassVar = {"roi_end_mode": 0}

    sampling_ratio: int | None = setting(None, "Samples along each side of a bin; one for each pixel if not positive.")

    @property
    def doubt(self) -> str:
        reason = "ROIAlign is read as Detectron's mean of bilinear samples, but many forks take their maximum."
        return reason * (self.sampling_ratio is None)

    @property
    def samples(self) -> int:
        """Along each side of a bin, or 0 for as many as it has pixels."""
        return max(self.sampling_ratio or 0, 0)

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, (items, corners) = bottoms[0], self.regions(bottoms)
        y = np.empty(self.top_dims(bottoms)[0], np.float32)
        for bins, item, (x1, y1, x2, y2) in zip(y, items, corners * self.spatial_scale, strict=True):
            rows = self._sampled(x[item].swapaxes(1, 2), y1, y2, self.pooled_h)
            bins[...] = self._sampled(rows.swapaxes(1, 2), x1, x2, self.pooled_w)
        return [y]

    def _sampled(self, x: np.ndarray, first: np.float32, last: np.float32, bins: int) -> np.ndarray:
        """Each bin's mean along the last axis. A sample more than a pixel outside counts as 0."""
        size, step = x.shape[-1], max(last - first, np.float32(1)) / np.float32(bins)
        require((self.samples or step) * bins <= MAX_SAMPLES, f"It takes over {MAX_SAMPLES:,} samples across a region.")
        each = self.samples or math.ceil(step)
        starts = first + np.arange(bins, dtype=np.float32)[:, None] * step
        places = starts + (np.arange(each, dtype=np.float32) + 0.5) * step / each
        inside = places.clip(0, size - 1)
        low = inside.astype(np.intp)
        share = (inside - low).astype(np.float32)
        values = x[..., low] * (1 - share) + x[..., np.minimum(low + 1, size - 1)] * share
        return np.where((places >= -1) & (places <= size), values, 0).mean(-1)
