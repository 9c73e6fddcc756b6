"""The well-known Python layers. Each is recognised by its names and its `param_str`, and is never imported."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from inspector.formats.caffe.layers.layer import BUILTIN, Arrays, Layer, LayerError, Names, Shapes, require, setting
from inspector.formats.caffe.layers.layer import layer as register
from inspector.formats.caffe.layers.proposals import Anchored, BoxLimits, Proposing, anchors_of, check_anchors, clipped
from inspector.graph import Shape

MAX_PARAM_STR = 400
"""Characters. YAML nests by recursion, and these layers take a few numbers."""

_OTHERWISE = "If yours differs, say what it does with declare_layer."


@register()
class Scripted(Layer):
    source: ClassVar[tuple[str, str]]
    """The last part of its module's name, and the name of its class."""
    keys: ClassVar[Names]
    """What its `param_str` may set."""
    ignored = ("share_in_parallel",)

    module: str = setting("", "The Python module, which is never imported.")
    layer: str = setting("", "The class in it.")
    param_str: str = setting("", "Its settings, in YAML.")

    @cached_property
    def given(self) -> Mapping[str, Any]:
        """Its `param_str`. This loader builds only strings, lists and dicts, whatever tags the text has."""
        import yaml

        require(len(self.param_str) <= MAX_PARAM_STR, f"Its param_str has over {MAX_PARAM_STR} characters.")
        try:
            given = yaml.load(self.param_str, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise LayerError("Its param_str is not valid YAML.") from error
        require(isinstance(given, dict), "Its param_str must hold names and their values.")
        if unknown := [key for key in given if key not in self.keys]:
            raise LayerError(f"Its param_str sets {unknown[0]!r}, which the stock {self.layer} lacks.", _OTHERWISE)
        return given

    def numbers(self, key: str, default: tuple[float, ...] = ()) -> tuple[float, ...]:
        values = self.given.get(key, default)
        try:
            return tuple(map(float, [values] if isinstance(values, str) else values))
        except (TypeError, ValueError) as error:
            raise LayerError(f"The {key} of its param_str must be a number, or a list of them.") from error


def recognised(fields: Mapping[str, Any]) -> list[type[Layer]]:
    """The class for a `python_param`, if there is one."""
    source = str(fields.get("module")).rpartition(".")[2], fields.get("layer")
    return [cls for cls in BUILTIN["Python"] if issubclass(cls, Scripted) and cls.source == source]


class ScriptedAnchors(Scripted, Anchored):
    acts_as = "Proposal"

    @property
    def stride(self) -> int:
        values = self.numbers("feat_stride")
        fits = len(values) == 1 and 0 < values[0] < 2**31 and values[0].is_integer()
        require(fits, "Its param_str needs a whole, positive feat_stride.")
        return int(values[0])

    def check(self) -> None:
        _ = self.stride, self.anchors


@register("Python", block="python_param", dialects="frcnn")
class ProposalLayer(ScriptedAnchors, Proposing):
    """py-faster-rcnn's rpn.proposal_layer.ProposalLayer: the best boxes, as rows of (0, x1, y1, x2, y2).

    `im_info` holds the image's height and width, and the factor by which it was scaled.
    """

    source = ("proposal_layer", "ProposalLayer")
    keys = ("feat_stride", "scales", "ratios")

    @property
    def caveat(self) -> str:
        before, after, overlap, least = self.selection
        return (
            "The code of the Python layer ProposalLayer is not in the model. py-faster-rcnn's stock algorithm and test "
            f"settings are assumed: the best {before:,} boxes of at least {least} pixels, an overlap of {overlap}, and "
            f"{after} kept. {_OTHERWISE}"
        )

    @property
    def anchors(self) -> np.ndarray:
        ratios, scales = self.numbers("ratios", (0.5, 1, 2)), self.numbers("scales", (8, 16, 32))
        check_anchors(ratios, scales)
        return anchors_of(16, ratios, scales, to_even=True)

    @property
    def selection(self) -> BoxLimits:
        return BoxLimits()


@register("Python", block="python_param", dialects="frcnn")
class TextProposalLayer(ScriptedAnchors):
    """CTPN's text_proposal_layer.ProposalLayer: every anchor, moved and stretched vertically, as (x1, y1, x2, y2)."""

    source = ("text_proposal_layer", "ProposalLayer")
    keys = ("feat_stride",)
    tops = ("rois", "roi_scores")
    offsets = 2

    @property
    def caveat(self) -> str:
        return f"The code of the Python layer ProposalLayer is not in the model. CTPN's is assumed. {_OTHERWISE}"

    @property
    def anchors(self) -> np.ndarray:
        # CTPN halves the sides as integers, and truncates the corners around the centre of a 16-pixel cell.
        halves = np.array([11, 16, 23, 33, 48, 68, 97, 139, 198, 283]) // 2
        top, bottom = np.trunc(7.5 - halves), np.trunc(7.5 + halves)
        columns = np.broadcast_arrays(7.5, (top + bottom) / 2, 15, bottom - top + 1)
        return np.stack(columns, 1).astype(np.float32)

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        count = self.box_count(bottoms, 2)
        return [(count, 4), (count, 1)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        scores, deltas, anchors = self.rows(bottoms)
        x, y, width, height = anchors.T
        stretched = np.exp(deltas[:, 1]) * height
        top = deltas[:, 0] * height + y - stretched / 2
        return [clipped(np.stack([x - width / 2, top, x + width / 2, top + stretched], 1), bottoms[2]), scores[:, None]]


@register("Python", block="python_param", dialects="frcnn")
class SpatialDropoutLayer(Scripted):
    """ENet's spatial_dropout.SpatialDropoutLayer. Outside training it is not a copy, but x / (1 - p)."""

    source = ("spatial_dropout", "SpatialDropoutLayer")
    keys = ("phase", "p")
    acts_as = "Scale"

    @property
    def caveat(self) -> str:
        return f"The code of the Python layer SpatialDropoutLayer is not in the model. ENet's is assumed. {_OTHERWISE}"

    @property
    def works_in_place(self) -> bool:
        return True

    @property
    def factor(self) -> float:
        return 1 / (1 - self.numbers("p")[0])

    def check(self) -> None:
        require(self.given.get("phase") == "TEST", "Outside the phase TEST, it drops channels at random.")
        require(len(shares := self.numbers("p")) == 1 and 0 < shares[0] < 1, "Its param_str needs a p between 0 and 1.")

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [bottoms[0] * self.factor]
