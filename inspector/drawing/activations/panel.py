"""A tensor of a forward pass in the side panel, as HTML."""

import math
from dataclasses import dataclass

import numpy as np

from inspector.base.errors import RunError
from inspector.base.text import count, escape, shape_text
from inspector.drawing import markup
from inspector.drawing.activations import pictures
from inspector.drawing.activations.pictures import Bars, Detections, Planes
from inspector.drawing.weights import image_html, statistics_html, values_html
from inspector.forward.forward_pass import ForwardPass, TensorSummary
from inspector.forward.statistics import is_numeric

PAGE = 24

_MOST_ITEMS = 256


@dataclass(frozen=True)
class Focus:
    """Which part of a tensor is shown. The panel's controls send each field as the action `values_<field>`."""

    item: int = 0
    page: int = 0
    plane: int = -1
    """The channel or head that is shown alone, if any."""
    shared: int = 0
    """Whether all planes have one scale."""


def activation_html(run: ForwardPass, name: str, focus: Focus) -> str:
    try:
        values = run.tensor(name)
    except RunError as error:
        culprit = markup.link(error.node, "select", error.node) if error.node else "an op"
        return f'<div class="gi-error">There are no values, as {culprit} could not run. {escape(error)}</div>'
    if not is_numeric(values):
        return markup.code(repr(values)[:2000])
    summary, items = run.tensor_summary(name), pictures.items_of(run, name, values)
    item = min(focus.item, items - 1)
    picture = pictures.picture_of(run, name, values, item)
    batch = {index: f"{index} of {items}" for index in range(min(items, _MOST_ITEMS))}
    menu = markup.menu("Item", "values_item", batch, item) if items > 1 else ""
    about = markup.muted(f"{values.dtype} {shape_text(values.shape)}")
    parts = [f'<div class="gi-values-bar">{about}{menu}</div>']
    if name in run.inputs and pictures.is_picture(values.shape):
        shown = pictures.input_picture(run, item)
        parts.append("" if shown is None else f'<div class="gi-scene">{image_html(_reduced(shown), "The input")}</div>')
    if isinstance(picture, Planes):
        parts.append(_planes(picture, summary, focus))
    elif isinstance(picture, Bars):
        parts.append(_bars(picture))
    elif isinstance(picture, Detections):
        parts.append(_detections(picture))
    dead = [("Dead", f"{len(summary.dead):,} of {summary.channels:,} channels")] * bool(summary.channels)
    if values.size > 1:
        parts.append(statistics_html(summary.statistics, dead))
    return f'<div class="gi-activation" data-kind="{summary.kind}">{"".join(parts)}{values_html(values)}</div>'


def _planes(picture: Planes, summary: TensorSummary, focus: Focus) -> str:
    total, whole = len(picture.values), summary.statistics.magnitude
    whole = whole if math.isfinite(whole) else 0
    shape = "" if picture.is_spatial else " gi-stretched"
    if total == 1 or 0 <= focus.plane < total:
        index = 0 if total == 1 else focus.plane
        plane = picture.plane(index)
        limit = whole if focus.shared else pictures.magnitude(plane)
        title = f"{picture.noun.capitalize()} {index}"
        moves = _moves("values_plane", index, total)
        bar = f'<div class="gi-values-bar">{markup.link("‹ All", "values_plane", -1)}<b>{title}</b>{moves}</div>'
        image = image_html(pictures.painted(plane, limit, 400), title)
        axes = markup.muted(
            "{:,} {} down, {:,} {} across".format(*sum(zip(plane.shape, picture.axes, strict=True), ()))
        )
        return f'{bar * (total > 1)}<div class="gi-plane{shape}">{image}</div>{_legend(summary, limit)}{axes}'
    pages = math.ceil(total / PAGE)
    page = min(focus.page, pages - 1)
    shown = range(page * PAGE, min(total, (page + 1) * PAGE))
    tiles = "".join(_tile(picture, index, whole if focus.shared else None) for index in shown)
    plural = "matrices" if picture.noun == "matrix" else f"{picture.noun}s"
    which = f"{plural.capitalize()} {shown[0]}–{shown[-1]} of {total:,}" if pages > 1 else f"{total} {plural}"
    scale = markup.button("One scale", "values_shared", 1 - focus.shared, "One scale for all", bool(focus.shared))
    bar = f'<div class="gi-values-bar"><b>{which}</b>{scale}{_moves("values_page", page, pages)}</div>'
    columns = min(total, 3 if total <= 9 else 4 if total <= 16 else 6)
    grid = f'<div class="gi-tiles{shape}" style="--columns:{columns}">{tiles}</div>'
    return bar + grid + _legend(summary, whole if focus.shared else None)


def _tile(picture: Planes, index: int, limit: float | None) -> str:
    plane = picture.values[index]
    own = pictures.magnitude(plane)
    title = f"{picture.noun.capitalize()} {index}"
    image = image_html(pictures.painted(plane, own if limit is None else limit, 112), title)
    is_dead = not (plane != 0).any()
    tip = markup.states(f"{title}: {'all zero' if is_dead else f'reaches {own:.3g}'}")
    return f"<button {markup.action('values_plane', index)}{tip}>{image}<i>{index}{' dead' * is_dead}</i></button>"


def _moves(action: str, at: int, total: int) -> str:
    back = markup.button("‹", action, (at - 1) % total, "Previous")
    return f'<span class="gi-keys">{back}{markup.button("›", action, (at + 1) % total, "Next")}</span>' * (total > 1)


def _legend(summary: TensorSummary, limit: float | None) -> str:
    """With no limit, each plane has its own."""
    figures = summary.statistics
    is_signed = figures.least < 0
    high = "peak of each" if limit is None else f"{limit:.3g}"
    low = "0" if not is_signed else "negative" if limit is None else f"{-limit:.3g}"
    ramp = ", ".join(pictures.RAMP if is_signed else pictures.RAMP[2:])
    others = [("NaN", pictures.NAN, figures.nans), ("infinite", pictures.INFINITY, figures.infinities)]
    marks = "".join(f'<b style="background:{colour}"></b>{text}' for text, colour, number in others if number)
    return f'<div class="gi-ramp">{low}<i style="background:linear-gradient(90deg, {ramp})"></i>{high}{marks}</div>'


def _bars(picture: Bars) -> str:
    longest = max((abs(value) for _, value in picture.rows if math.isfinite(value)), default=0) or 1
    rows = "".join(
        f'<tr><th>{escape(label)}</th><td><i class="{"gi-negative" * (not value >= 0)}" '
        f'style="width:{100 * abs(value) / longest if math.isfinite(value) else 100:.1f}%"></i></td>'
        f'<td class="gi-number">{value:.4g}</td></tr>'
        for label, value in picture.rows
    )
    title = f"The greatest {len(picture.rows)} of {picture.total:,}" if picture.total > len(picture.rows) else ""
    return f'<b>{title or "Greatest first"}</b><table class="gi-bars">{rows}</table>'


def _detections(picture: Detections) -> str:
    boxes = []
    for index, (label, colour, corners) in reversed(list(enumerate(picture.boxes))):  # The best lies on top.
        left, top, right, bottom = np.clip(corners, 0, 1) * 100
        place = f"left:{left:.2f}%;top:{top:.2f}%;width:{right - left:.2f}%;height:{bottom - top:.2f}%"
        classes = "gi-box" + " gi-weak" * (index >= picture.strong)
        boxes.append(f'<span class="{classes}" style="{place};--mark:{colour}"><i>{escape(label)}</i></span>')
    title = count(picture.total, "detection")
    title = f"The best {len(boxes)} of {title}" if picture.total > len(boxes) else title
    scene = f'<div class="gi-scene">{image_html(_reduced(picture.backdrop), title)}{"".join(boxes)}</div>'
    hint = markup.muted("Dashed boxes score under half of the best. Point at one for its label.")
    return f"<b>{title}</b>{scene}{hint * (picture.strong < len(boxes))}"


def _reduced(pixels: np.ndarray) -> np.ndarray:
    step = math.ceil(max(pixels.shape) / 512)
    return pixels[::step, ::step]
