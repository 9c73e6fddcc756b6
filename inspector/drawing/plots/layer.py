"""One layer's values on both sides. `a` is the reference; `axis` is that of the channels, by default 1."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.text import count, shape_text
from inspector.drawing.pair import Index, Pair, ordinary
from inspector.drawing.plots.figures import BLUE, GREY, ORANGE, RED, drawn_on, figure_of, say

MAX_POINTS = 20_000
"""A scatter plot of more elements takes this many: the worst few, and the rest by a seeded draw."""

WORST_POINTS = 50

MAX_PIXELS = 160
"""Along an axis of the difference. A larger one is shown in blocks, each by its worst element."""

SMALL = (2.9, 2.2)
NOT_A_NUMBER = "#ff00ff"


def feature_maps(
    a: ArrayLike,
    b: ArrayLike,
    *,
    channel: int | None = None,
    axis: int | None = None,
    ax: Sequence[Axes] | None = None,
) -> Figure:
    """One channel of both sides, on one colour scale, and their difference, on three axes. By default, the worst.

    The channel's worst element is ringed, and NaN and infinity are magenta. A tensor with no maps is shown whole.
    """
    return draw_maps(Pair(a, b, axis), channel, ax)


def histograms(
    a: ArrayLike, b: ArrayLike, *, bins: int | None = None, ax: Axes | None = None, limits: Sequence[float] = ()
) -> Figure:
    """How the values of each side are spread. `limits` are marked: the ends of a quantization range, say."""
    return draw_histograms(Pair(a, b), bins, ax, limits)


def scatter(a: ArrayLike, b: ArrayLike, *, ax: Axes | None = None) -> Figure:
    """Each element of `b` against the same one of `a`. A wrong factor or offset shows as another straight line."""
    return draw_scatter(Pair(a, b), ax)


def error_by_channel(a: ArrayLike, b: ArrayLike, *, axis: int | None = None, ax: Axes | None = None) -> Figure:
    """The largest and the mean absolute error of each channel."""
    return draw_channels(Pair(a, b, axis), ax)


def draw_maps(pair: Pair, channel: int | None = None, ax: Sequence[Axes] | None = None) -> Figure:
    if channel is not None and not 0 <= channel < pair.channels:
        raise InputError(f"There is no channel {channel}: the tensor has {count(pair.channels, 'channel')}.")
    with drawn_on(ax, (8.7, 2.5), columns=3) as axes:
        worst = pair.worst(channel if pair.has_maps else None)
        where = f", channel {worst[pair.axis]}" if pair.has_maps else ""
        sides = [pair.picture(values, worst) if values.size else None for values in (pair.a, pair.b)]
        limits = _limits([side[0] for side in sides if side])
        for panel, side, name, colour in zip(axes, sides, "AB", (BLUE, ORANGE), strict=False):
            panel.set_title(name + where)
            if side:
                _picture(panel, side[0], limits, "viridis", colour)
            else:
                say(panel, "It has no elements.")
        axes[2].set_title("B − A")
        if _can_compare(pair, axes[2]):
            difference, place = pair.picture(pair.difference, worst)
            # The scale is the whole tensor's, so that a channel with only rounding in it looks clean.
            reach = float(pair.error.max(initial=0, where=np.isfinite(pair.error))) or 1.0
            _picture(axes[2], difference, (-reach, reach), "RdBu_r", RED)
            if difference.ndim == 2 and max(difference.shape) > MAX_PIXELS:
                axes[2].images[-1].set_data(_shrunk(difference))
            if pair.error[worst]:
                _ring(axes[2], difference, place)
        return figure_of(axes[0])


def _shrunk(difference: np.ndarray) -> np.ndarray:
    """Plain resampling skips rows, and a fault is often just one: the border."""
    high = low = difference
    for axis, size in enumerate(difference.shape):
        starts = np.linspace(0, size, min(size, MAX_PIXELS), endpoint=False).astype(int)
        high, low = np.maximum.reduceat(high, starts, axis), np.minimum.reduceat(low, starts, axis)
    return np.where(high >= -low, high, low)


def _limits(arrays: Sequence[np.ndarray]) -> tuple[float, float]:
    finite = [values for values in map(_finite, arrays) if values.size]
    low = min((float(values.min()) for values in finite), default=0.0)
    high = max((float(values.max()) for values in finite), default=0.0)
    margin = max(abs(low) / 100, 0.5) if high - low <= abs(high) * 1e-9 else 0
    return low - margin, high + margin


def _finite(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(ordinary(values))]


def _picture(ax: Axes, values: np.ndarray, limits: tuple[float, float], colours: str, colour: str) -> None:
    values = ordinary(values)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    if values.ndim == 1:
        ax.plot(values, color=colour, lw=1, marker="o" * (values.size <= 64), ms=3)
        margin = (limits[1] - limits[0]) / 12
        ax.set_ylim(limits[0] - margin, limits[1] + margin)
        lost = np.flatnonzero(np.isnan(values))[:MAX_POINTS]
        ax.plot(lost, np.full(lost.size, limits[1]), "x", color=NOT_A_NUMBER, rasterized=lost.size > 200)
        return
    shades = matplotlib.colormaps[colours].with_extremes(bad=NOT_A_NUMBER)
    aspect = "equal" if max(values.shape) <= 3 * min(values.shape) else "auto"
    image = ax.imshow(values, shades, vmin=limits[0], vmax=limits[1], aspect=aspect, interpolation="nearest")  # type: ignore[arg-type]
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.045, 1))).outline.set_visible(False)  # type: ignore[operator]


def _ring(ax: Axes, values: np.ndarray, place: Index) -> None:
    x, y = place[::-1] if values.ndim == 2 else (place[0], np.nan_to_num(values[place], nan=0))
    for colour, width in (("white", 3), ("black", 1.2)):
        ax.plot(x, y, "o", ms=13, mfc="none", mec=colour, mew=width, scalex=False, scaley=False, clip_on=False)


def _can_compare(pair: Pair, ax: Axes) -> bool:
    if pair.a.shape != pair.b.shape:
        say(ax, f"The shapes differ:\n{shape_text(pair.a.shape)} in A\n{shape_text(pair.b.shape)} in B")
    elif not pair.a.size:
        say(ax, "It has no elements.")
    return pair.is_comparable


def draw_histograms(
    pair: Pair, bins: int | None = None, ax: Axes | None = None, limits: Sequence[float] = ()
) -> Figure:
    with drawn_on(ax, SMALL) as axes:
        bins = bins or int(np.clip(2 * np.sqrt(pair.a.size), 8, 48))
        edges = np.linspace(*_limits([pair.a, pair.b]), bins + 1)
        in_a, in_b = (np.histogram(_finite(values), edges)[0] for values in (pair.a, pair.b))
        axes.stairs(in_a, edges, fill=True, color=BLUE, alpha=0.55, label="A")
        axes.stairs(in_b, edges, color=ORANGE, lw=1.4, label="B")
        # After a ReLU the zeros would flatten all the rest.
        if in_a.any() and in_a.max() > 10 * np.median(in_a[in_a > 0]):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:,.0f}")
            axes.minorticks_off()
        for limit in limits:  # One that is far from every value would squeeze them into a line.
            if abs(limit) <= 8 * np.abs(edges).max():
                axes.axvline(limit, ymax=0.85, color=RED, lw=1, ls="--")
        span = f"; B's range is {limits[0]:.3g} to {limits[-1]:.3g}" if limits else ""
        axes.set(title="Histograms", xlabel=f"value{span}", ylabel="elements")
        axes.margins(y=0.2)
        axes.legend(loc="upper right", ncols=2, borderaxespad=0, columnspacing=1, handlelength=1)
        return figure_of(axes)


def draw_scatter(pair: Pair, ax: Axes | None = None) -> Figure:
    with drawn_on(ax, SMALL) as axes:
        axes.set_title("B against A")
        if _can_compare(pair, axes):
            chosen = _sample(pair.error.ravel())
            a, b = (ordinary(values.ravel()[chosen]) for values in (pair.a, pair.b))
            ends = _limits([a, b])
            axes.plot(ends, ends, color=GREY, lw=0.8, ls="--")
            is_many = chosen.size > 200
            axes.plot(a, b, "o", ms=2 if is_many else 4, mew=0, color=BLUE, alpha=0.6, rasterized=is_many)
            part = f" ({chosen.size:,} of {pair.a.size:,})" * (chosen.size < pair.a.size)
            axes.set(xlabel=f"A{part}", ylabel="B")
        return figure_of(axes)


def _sample(errors: np.ndarray) -> np.ndarray:
    if errors.size <= MAX_POINTS:
        return np.arange(errors.size)
    worst = np.argpartition(errors, -WORST_POINTS)[-WORST_POINTS:]
    return np.union1d(worst, np.random.default_rng(0).choice(errors.size, MAX_POINTS - worst.size, replace=False))


def draw_channels(pair: Pair, ax: Axes | None = None) -> Figure:
    with drawn_on(ax, SMALL) as axes:
        axes.set_title("Error by channel")
        if _can_compare(pair, axes):
            errors = np.moveaxis(pair.error, pair.axis, 0).reshape(pair.channels, -1)
            lost = np.isinf(errors)
            errors = np.where(lost, 0, errors)
            edges = np.arange(pair.channels + 1) - 0.5
            is_many = pair.channels > 2000
            for heights, name, colour in ((errors.max(1), "largest", RED), (errors.mean(1), "mean", BLUE)):
                # The outline keeps a channel visible that is narrower than a pixel.
                axes.stairs(heights, edges, fill=True, fc=colour, ec=colour, lw=0.6, label=name, rasterized=is_many)
            top = float(errors.max()) or 1.0
            if (spoilt := np.flatnonzero(lost.any(1))).size:
                axes.plot(spoilt, np.full(spoilt.size, top), "x", color=NOT_A_NUMBER, label="NaN", rasterized=is_many)
            axes.set(xlabel="channel", ylabel="absolute error", ylim=(0, top * 1.3))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.legend(loc="upper right", ncols=3, borderaxespad=0, columnspacing=1, handlelength=1)
        return figure_of(axes)
