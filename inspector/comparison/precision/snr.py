"""The signal-to-noise ratio of a model's outputs."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from inspector.base.errors import InputError
from inspector.comparison.execute.runner import Value
from inspector.comparison.numerics.detections import are_rows, measure_rows
from inspector.comparison.numerics.metrics import STAND_IN, tolerance_of
from inspector.graph import Graph

DEFAULTS = {"float16": 40.0, "bfloat16": 25.0, "quantized": 10.0}
"""In dB, what the outputs must reach unless the user says otherwise."""

_SAME_BOX = 0.05
_KEPT_ERRORS = 1 << 15


def check_min_snr(min_snr: float | None) -> None:
    if min_snr is not None and not (isinstance(min_snr, int | float | np.number) and math.isfinite(min_snr)):
        raise InputError(f"The least signal-to-noise ratio is a number of decibels, such as 30; not {min_snr!r}.")


def decibels(noise: float) -> float:
    """From the power of the noise over that of the signal."""
    return -10 * math.log10(noise) if noise > 0 else math.inf


def snr_text(snr_db: float) -> str:
    return f"{snr_db:z.1f} dB" if math.isfinite(snr_db) else "no error" if snr_db > 0 else "NaN, infinity or no signal"


class OutputNoise:
    """Adds up over samples. For labels and detections, the fraction that change counts as the relative error."""

    def __init__(self, graph: Graph, *, keeps_errors: bool = False) -> None:
        self._errors: list[np.ndarray] | None = [] if keeps_errors else None
        self._detects = any(node.traits.detecting for node in graph.nodes)
        self._signal, self._noise = Counter[str](), Counter[str]()

    def add(self, want: Mapping[str, Value], got: Mapping[str, Value]) -> "OutputNoise":
        for name, values in want.items():
            signal, noise = self._powers(_flat(values), _flat(got[name]))
            self._signal[name] += signal  # type: ignore[assignment]
            self._noise[name] += noise  # type: ignore[assignment]
        return self

    def _powers(self, want: np.ndarray, got: np.ndarray) -> tuple[float, float]:
        is_float = bool(tolerance_of(want.dtype))
        if self._detects and are_rows(want, got):
            rows = max(want.size // want.shape[-1], 1)
            return rows, measure_rows(want, got, _SAME_BOX * is_float).unmatched ** 2 / rows
        if want.shape != got.shape:
            size = max(want.size, 1)
            return size, (want.size - got.size) ** 2 / size if self._detects else math.inf
        if not is_float:
            return want.size, np.count_nonzero(want != got) ** 2 / max(want.size, 1)
        x, y = (
            values.astype(np.complex128 if want.dtype.kind == "c" else np.float64).ravel() for values in (want, got)
        )
        with np.errstate(all="ignore"):
            if not (is_usual := np.abs(x) < STAND_IN).all():
                is_same = np.where(np.isnan(x), np.isnan(y), np.sign(x) * y >= 5e3)
                if not is_same[~is_usual].all():
                    return 1.0, math.inf
                x, y = x[is_usual], y[is_usual]
            noise = float(np.vdot(y - x, y - x).real)
            if self._errors is not None:
                self._errors.append(
                    ((y - x).real[:: x.size // _KEPT_ERRORS + 1] / np.linalg.norm(x)).astype(np.float32)
                )
        return float(np.vdot(x, x).real), noise if math.isfinite(noise) else math.inf

    @property
    def worst(self) -> tuple[float, str]:
        """The largest ratio of noise to signal, and the output that has it."""
        ratios = (
            (n / s if (s := self._signal[name]) else math.inf if n else 0.0, name) for name, n in self._noise.items()
        )
        return max(ratios, default=(0.0, ""))

    @property
    def direction(self) -> np.ndarray:
        """A sample of the errors, of length 1; or zeros if they are not finite."""
        errors = np.concatenate(self._errors or [np.zeros(1)])
        return errors / length if 0 < (length := np.linalg.norm(errors)) < math.inf else np.zeros(errors.size)

    @property
    def snr_db(self) -> float:
        return decibels(self.worst[0])


def _flat(value: object) -> np.ndarray:
    if isinstance(value, list) and value and all(isinstance(item, np.ndarray | dict) for item in value):
        return np.concatenate([np.ravel([*item.values()] if isinstance(item, dict) else item) for item in value])
    return value if isinstance(value, np.ndarray) else np.array(repr(value), object)
