"""Plots of a comparison. Each returns a matplotlib Figure, and draws on your own axes if you give it `ax`.

`error_by_depth` takes a report. The others take a layer's two arrays, as `report.tensors(layer)` gives them.
"""

from inspector.drawing.plots.depth import error_by_depth
from inspector.drawing.plots.layer import error_by_channel, feature_maps, histograms, scatter

__all__ = ["error_by_channel", "error_by_depth", "feature_maps", "histograms", "scatter"]
