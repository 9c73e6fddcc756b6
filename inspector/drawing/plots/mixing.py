"""Accuracy against the share of a model that stays in low precision."""

import math
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from inspector.drawing.plots.figures import BLUE, GREY, drawn_on, figure_of

if TYPE_CHECKING:
    from inspector.comparison import Report

_SPAN = 40
"""In dB. The last layers add far more than that, and would flatten the rest."""


def heights(report: "Report") -> list[float]:
    """Where each point of the curve is drawn: one that is off the scale lies on its edge."""
    ratios = [point.snr_db for point in report.search.curve]
    finite = [ratio for ratio in ratios if math.isfinite(ratio)] or [0.0]
    top = min(max(finite) + 3, max(min(finite), 0) + _SPAN * (1 + (min(finite) <= 0)))
    return [min(ratio, top) for ratio in ratios]


def accuracy_by_share(report: "Report", *, ax: Axes | None = None) -> Figure:
    """The estimated signal-to-noise ratio as ever more layers go back to float32."""
    with drawn_on(ax, (5.6, 2.6)) as axes:
        axes.plot([point.share for point in report.search.curve], heights(report), "o-", color=BLUE, ms=4, lw=1.2)
        if report.precision and (least := report.precision.min_snr) is not None:
            axes.axhline(least, color=GREY, lw=0.9, ls="--", label=f"the least that passes, {least:g} dB")
            axes.legend(loc="upper left", borderaxespad=0.2)
        axes.set(xlabel="multiply-adds left in low precision", ylabel="estimated SNR, dB", xlim=(1.04, -0.04))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        return figure_of(axes)
