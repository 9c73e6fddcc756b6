"""How large a net may grow. A small file of large shapes must not turn into gigabytes."""

from inspector.base.text import bytes_text
from inspector.conversion.registry import Refusal

_MAX_WEIGHT_BYTES = 2**31 - 2**24
"""Protobuf counts a file's bytes in a signed 32-bit integer, and the names need room too."""

_LINKS_PER_OP = 64
"""The bottoms and tops that any op's layers may have."""

_SPARE_LINKS = 500_000
"""The further ones that the ops of a model share. That is about 200,000 layers."""


class Budget:
    """Counts the net's weights, and its layers by their bottoms and tops, since one Slice can have millions."""

    def __init__(self) -> None:
        self._weight_bytes = 0
        self._spare_links = _SPARE_LINKS
        self._own_links = _LINKS_PER_OP

    def next_op(self) -> None:
        self._own_links = _LINKS_PER_OP

    def check_links(self, links: int) -> None:
        if links > self._own_links + self._spare_links:
            raise Refusal(
                f"Its layers bring the net past the limit of {_SPARE_LINKS:,} added bottoms and tops.",
                "Use a smaller input or a target that has the op, or cut the model in parts.",
            )

    def spend_links(self, links: int) -> None:
        """A form that is turned down gets none back, so this bounds the time that converting takes, too."""
        self.check_links(links)
        own = min(links, self._own_links)
        self._own_links -= own
        self._spare_links -= links - own

    def spend_bytes(self, size: int) -> None:
        total = self._weight_bytes + size
        if total > _MAX_WEIGHT_BYTES:
            raise Refusal(
                f"With its weights the .caffemodel would take {bytes_text(total)}, and Caffe reads at most 2 GiB.",
                "Cut the model in parts.",
            )
        self._weight_bytes = total
