"""What the plots share: their figure, their colours, and the SVG that a page shows."""

import html
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# These stay apart for colour-blind readers, on white and on black.
BLUE, ORANGE, RED, GREY = "#2b8cce", "#e69f00", "#e0442a", "#8a8f98"

INK = "#24292e"
"""Text and axes. In a page it gives way to the colour of the text around the plot, so that it follows the theme."""

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.facecolor": "none",
    "axes.formatter.limits": (-3, 4),
    "figure.facecolor": "white",
    "legend.frameon": False,
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
}


class Plot(Figure):
    """A figure that pyplot does not hold on to, and that shows as a cell's result."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=192)
        return stream.getvalue(), {"width": round(self.get_figwidth() * 96)}


@contextmanager
def drawn_on(ax: Any, size: tuple[float, float], columns: int = 1) -> Iterator[Any]:
    """Yield the caller's axes, in the caller's style, or else new ones in ours."""
    if ax is not None:
        yield ax
        return
    with matplotlib.rc_context(_STYLE):
        yield Plot(size, layout="constrained").subplots(1, columns)


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure


def say(ax: Axes, text: str) -> None:
    """Words in place of a plot that cannot be drawn."""
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()


def inline_svg(figure: Figure, description: str) -> str:
    """The figure as an element of a page: sharp at any size, and readable in a dark theme."""
    stream = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(stream, format="svg", transparent=True, dpi=144)
    svg = stream.getvalue()
    svg = svg[svg.index("<svg") :]
    # Its style sheet would apply to the whole page.
    svg = re.sub(r"<(metadata|style)\b.*?</\1>", "", svg, flags=re.DOTALL)
    svg = svg.replace(f"fill: {INK}", "fill: currentColor")
    return svg.replace("<svg", f'<svg class="gi-plot" role="img" aria-label="{html.escape(description)}"', 1)
