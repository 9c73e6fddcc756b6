"""The case that the form of an op opens on."""

from typing import Any

import numpy as np

from inspector.oplab.call import keywords_of
from inspector.oplab.case import Case
from inspector.oplab.catalog import entries_of
from inspector.oplab.operands import tensor
from inspector.schemas import Schema

_REGION = tensor([[0.0, 1.0, 1.0, 5.0, 4.0]], "float32")
_CLASSES = tensor((3,), "int64", range=(0, 4))
_POSITIONS = {"cos_cache": (1, 3, 2), "sin_cache": (1, 3, 2)}

_UNRULED: dict[str, dict[str, Any]] = {
    "AffineGrid": {"theta": (1, 2, 3), "size": [1, 2, 4, 5]},
    "BlackmanWindow": {"size": 8},
    "CausalConvWithState": {"input": (1, 2, 5), "weight": (2, 1, 3)},
    "Constant": {"value_floats": [1.0, 2.5]},
    "DeformConv": {"X": (1, 2, 4, 4), "W": (3, 2, 2, 2), "offset": (1, 8, 3, 3)},
    "EyeLike": {"input": (3, 4)},
    "GroupedMatMul": {"input": (3, 4), "weights": (2, 4, 5), "group_indices": [[0], [1], [0]]},
    "HammingWindow": {"size": 8},
    "HannWindow": {"size": 8},
    "LinearAttention": dict.fromkeys(("query", "key", "value"), (1, 3, 4))
    | {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"},
    "MaxRoiPool": {"X": (1, 2, 6, 6), "rois": _REGION, "pooled_shape": [2, 2]},
    "MelWeightMatrix": {
        "num_mel_bins": 4,
        "dft_length": 16,
        "sample_rate": 8000,
        "lower_edge_hertz": 0.0,
        "upper_edge_hertz": 4000.0,
    },
    "NegativeLogLikelihoodLoss": {"input": (3, 5), "target": _CLASSES},
    "Optional": {"input": (2, 3)},
    "Pack": {"X": tensor((2, 4), range=(0, 3)), "bits": 2},
    "RoiAlign": {
        "X": (1, 2, 6, 6),
        "rois": [[1.0, 1.0, 5.0, 4.0]],
        "batch_indices": [0],
        "output_height": 2,
        "output_width": 2,
    },
    "RotaryEmbedding": {"X": (1, 2, 3, 4), **_POSITIONS},
    "SoftmaxCrossEntropyLoss": {"scores": (3, 5), "labels": _CLASSES},
    "TfIdfVectorizer": {
        "X": np.array([1, 2, 1, 3], "int32"),
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 1,
        "max_skip_count": 0,
        "ngram_counts": [0],
        "ngram_indexes": [0, 1],
        "pool_int64s": [1, 3],
    },
    "Unpack": {"X": (2, 1), "count": 4, "bits": 2},
}
"""ONNX's ops that have no rule, and so no entry in the catalog, and that do not take just any shape."""


def takes_the_same(a: Schema, b: Schema) -> bool:
    """Whether two versions of an op have the same inputs and attributes."""
    return a.signature == b.signature and a.attributes.keys() == b.attributes.keys()


def first_case(schema: Schema) -> Case | None:
    """A typical case of the op in this version, if one is known."""
    for entry in entries_of(schema.op, schema.format, schema.domain):
        for case in entry.grid:
            if case.call and takes_the_same(case.call.schema, schema):
                return case
    if schema.namespace == "onnx" and schema.op in _UNRULED and _UNRULED[schema.op].keys() <= set(keywords_of(schema)):
        return Case.of(schema, _UNRULED[schema.op])
    return None


def unmade_operand(schema: Schema) -> str:
    """Why no case of the op can be built; empty when one can."""
    if schema.namespace == "onnx":
        for port in schema.inputs:
            if not port.optional and set(port.dtypes) <= {"object"}:
                kind = "text" if port.dtypes else "a sequence"
                return f"The input {port.name!r} of {schema.op} is {kind}, and the lab makes only tensors of numbers."
    return ""
