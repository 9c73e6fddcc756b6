"""What to draw for a tensor. The panel and the figures both paint these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inspector.base.errors import InputError
from inspector.forward.forward_pass import ForwardPass
from inspector.forward.kinds import TensorKind, box_form, is_channels_last

RAMP = ("#9fdcff", "#2a6fb0", "#101318", "#d9622b", "#ffe9a8")
"""From the most negative value through zero to the most positive. It reads alike in both themes."""

NAN, INFINITY = "#ff2bd6", "#2bff88"
BOX_COLOURS = ("#ffd23f", "#3fe0ff", "#ff7ab8", "#8cff66", "#ff9b3f", "#c9a6ff")

MOST_BARS = MOST_BOXES = 10

_STOPS = np.array([list(bytes.fromhex(colour[1:])) for colour in RAMP])
_LEVELS = np.linspace(0, len(RAMP) - 1, 253)
_PALETTE = np.vstack(
    [
        np.stack([np.interp(_LEVELS, range(len(RAMP)), stops) for stops in _STOPS.T], axis=-1),
        [list(bytes.fromhex(colour[1:])) for colour in (NAN, INFINITY)],
    ]
).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Planes:
    """Channels, heads or matrices of one size."""

    values: np.ndarray
    noun: str
    axes: tuple[str, str]
    """What the rows and the columns are."""
    is_spatial: bool
    """Whether it must keep its proportions."""

    def plane(self, index: int) -> np.ndarray:
        if not 0 <= index < len(self.values):
            raise InputError(f"There is no {self.noun} {index}: they run from 0 to {len(self.values) - 1}.")
        return self.values[index]


@dataclass(frozen=True, eq=False)
class Bars:
    """The greatest values of a vector, in order, after any NaN."""

    rows: list[tuple[str, float]]
    total: int


@dataclass(frozen=True, eq=False)
class Detections:
    """The best boxes, each as a label and its corners in fractions of the picture."""

    boxes: list[tuple[str, str, tuple[float, ...]]]
    """Each box's label, colour and corners."""
    total: int
    backdrop: np.ndarray
    strong: int
    """How many of the boxes score at least half of the best. The others are drawn faintly, with no label."""


def items_of(run: ForwardPass, name: str, values: np.ndarray) -> int:
    """The size of the tensor's batch."""
    summary = run.tensor_summary(name)
    if summary.kind is TensorKind.DETECTIONS:
        return 1 if (found := _picture_input(run)) is None or found.ndim < 4 else len(found)
    if summary.kind is TensorKind.SCORES:
        return len(values) if values.size > len(values) else 1
    return len(values) if values.ndim > 3 and summary.kind is not TensorKind.VALUES else 1


def picture_of(run: ForwardPass, name: str, values: np.ndarray, item: int = 0) -> Planes | Bars | Detections | None:
    """None for a tensor that is best shown as numbers."""
    summary, items = run.tensor_summary(name), items_of(run, name, values)
    if not 0 <= item < items:
        raise InputError(f"There is no item {item} in the batch of {name!r}: they run from 0 to {items - 1}.")
    kind = summary.kind
    if kind is TensorKind.VALUES:
        return None
    if kind is TensorKind.DETECTIONS:
        return _detections(run, values, box_form(run.graph, name, values), item)
    own = values[item] if items > 1 else values
    if kind is TensorKind.SCORES:
        return _bars(own.reshape(-1).astype(np.float64), run.labels)
    if kind is TensorKind.MAPS:
        if summary.channel_axis == values.ndim - 1:
            own = np.moveaxis(own, -1, 0)
        # A volume's slices stand one below another.
        planes = own.reshape(summary.channels, -1, own.shape[-1])
        return Planes(planes, "channel", ("rows", "columns"), is_spatial=_is_compact(planes))
    if own.squeeze().ndim > 1 and not (kind is TensorKind.ATTENTION and own.shape[-2] == 1):
        own = own.squeeze()
    planes = own.reshape(-1, *own.shape[-2:])
    if kind is TensorKind.ATTENTION:
        return Planes(planes, "head", ("queries", "keys"), is_spatial=_is_compact(planes))
    axes = ("channels", "positions") if (summary.channel_axis, values.ndim) == (1, 3) else ("rows", "columns")
    return Planes(planes, "matrix", axes, is_spatial=False)


def _is_compact(planes: np.ndarray) -> bool:
    return max(planes.shape[1:]) <= 4 * min(planes.shape[1:])


def _bars(scores: np.ndarray, labels: Sequence[str]) -> Bars:
    best = np.argsort(np.where(np.isnan(scores), -np.inf, -scores), kind="stable")[:MOST_BARS]
    is_named = len(labels) == len(scores)
    return Bars([(labels[i] if is_named else str(i), float(scores[i])) for i in best], len(scores))


def _detections(run: ForwardPass, values: np.ndarray, form: str, item: int) -> Detections:
    shown = input_picture(run, item)
    backdrop = np.full((300, 300, 3), 60, np.uint8) if shown is None else shown
    rows = values.reshape(-1, values.shape[-1]).astype(np.float64)
    rows = rows[(rows[:, 0] == item) & np.isfinite(rows).all(axis=1)]
    if form != "regions":
        rows = rows[(rows[:, 1] >= 0) & rows[:, 1:].any(axis=1)]  # Rows of -1 or of 0 stand for no detection.
        rows = rows[np.argsort(-rows[:, 2], kind="stable")]
    corners = rows[:, -4:]
    if form == "centres":
        corners = np.hstack([corners[:, :2] - corners[:, 2:] / 2, corners[:, :2] + corners[:, 2:] / 2])
    if form in ("regions", "pixels"):
        corners = corners / np.tile(backdrop.shape[1::-1], 2)
    boxes = []
    for index, (row, box) in enumerate(zip(rows[:MOST_BOXES], corners.tolist(), strict=False)):
        label = index if form == "regions" else int(row[1])
        named = run.labels[label] if label < len(run.labels) else f"class {label}"
        text = f"region {index}" if form == "regions" else f"{named}: {row[2]:.2f}"
        boxes.append((text, BOX_COLOURS[label % len(BOX_COLOURS)], tuple(box)))
    scores = rows[: len(boxes), 2]
    is_scored = form != "regions" and bool(boxes) and scores[0] > 0
    return Detections(boxes, len(rows), backdrop, int((scores >= scores[0] / 2).sum()) if is_scored else len(boxes))


def is_picture(shape: Sequence[object] | None) -> bool:
    """Whether an input of this shape can hold a grey or a colour picture."""
    if shape is None or len(shape) not in (3, 4):
        return False
    return any((shape[axis] in (1, 3, 4) and len(shape) == 4) or shape[axis] == 3 for axis in (-3, -1))


def _picture_input(run: ForwardPass) -> np.ndarray | None:
    return next((x for name, x in run.inputs.items() if name in run.summaries and is_picture(x.shape) and x.size), None)


def input_picture(run: ForwardPass, item: int = 0) -> np.ndarray | None:
    """The model's input as red, green and blue, with the mean and the scale undone where they are known."""
    if (values := _picture_input(run)) is None:
        return None
    pixels = np.nan_to_num((values[item] if values.ndim == 4 else values).astype(np.float32), posinf=0, neginf=0)
    is_last = pixels.shape[0] not in (1, 3, 4) or (is_channels_last(pixels.shape) and pixels.shape[-1] in (1, 3))
    pixels = pixels if is_last else pixels.transpose(1, 2, 0)
    if run.images and np.all(run.images.scale):
        pixels = pixels / np.asarray(run.images.scale) + np.asarray(run.images.mean)
    else:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1) * 255
    order = [0, 0, 0] if pixels.shape[-1] == 1 else [2, 1, 0] if run.images and run.images.order == "bgr" else [0, 1, 2]
    return pixels[..., order].clip(0, 255).round().astype(np.uint8)


def magnitude(values: np.ndarray) -> float:
    wide = values.astype(np.float64)
    return float(np.abs(wide[np.isfinite(wide)]).max(initial=0))


def painted(plane: np.ndarray, limit: float, most_pixels: int) -> np.ndarray:
    """Red, green and blue, with `limit` at the ramp's ends. Where it must shrink, NaN and peaks are what remains."""
    wide = plane.astype(np.float64)
    for axis, size in enumerate(wide.shape):
        if size > most_pixels:
            starts = np.arange(0, size, math.ceil(size / most_pixels))
            high, low = np.maximum.reduceat(wide, starts, axis), np.minimum.reduceat(wide, starts, axis)
            wide = np.where(high >= -low, high, low)
    levels = np.nan_to_num(wide / (limit or 1), posinf=0, neginf=0).clip(-1, 1) * 126 + 126.5
    return _PALETTE[np.select([np.isnan(wide), np.isinf(wide)], [253, 254], levels.astype(np.intp))]
