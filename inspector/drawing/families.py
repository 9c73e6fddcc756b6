"""The categories of ops, which give boxes their colours."""

from functools import cache

from inspector.graph import Node

FAMILY_COLOURS = {
    "convolution": "#3465a8",
    "matrix": "#5a55b0",
    "recurrent": "#8a4a9e",
    "activation": "#b0503c",
    "normalisation": "#2f7d62",
    "pooling": "#25788c",
    "arithmetic": "#96691c",
    "logic": "#687529",
    "arrangement": "#6d6a78",
    "quantisation": "#a8457a",
    "detection": "#9c3f55",
    "control": "#7a5138",
    "constant": "#7b828a",
    "other": "#4a525c",
    "block": "#3d4b63",
}

_WORDS = {
    "conv": "convolution",
    "pool": "pooling",
    "reduce": "pooling",
    "norm": "normalisation",
    "quantize": "quantisation",
    "attention": "matrix",
    "matmul": "matrix",
    "gelu": "activation",
    "loss": "detection",
    "detection": "detection",
}
"""Parts of a name that tell the category, so that forks' layers and other domains' ops get one too."""


def category_of(node: Node) -> str:
    return node.traits.category or _by_name(node.op)


@cache
def _by_name(op: str) -> str:
    return next((category for word, category in _WORDS.items() if word in op.lower()), "other")
