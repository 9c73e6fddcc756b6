"""Plots of a comparison. Each returns a matplotlib Figure, and draws on your own axes if you give it `ax`.

`error_by_depth` and `accuracy_by_share` take a report. The others take a layer's two arrays, from `report.tensors`.
"""

from inspector.drawing.plots.depth import error_by_depth
from inspector.drawing.plots.layer import error_by_channel, feature_maps, histograms, scatter
from inspector.drawing.plots.mixing import accuracy_by_share

__all__ = ["accuracy_by_share", "error_by_channel", "error_by_depth", "feature_maps", "histograms", "scatter"]
