"""Raw and text files of numbers. They hold no shape and no type, so the model's tensor says what to expect."""

import re
import warnings
from pathlib import Path

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import decoded, reading
from inspector.graph import Tensor

RAW_SUFFIXES = frozenset({".raw", ".bin", ".dat"})
TEXT_SUFFIXES = frozenset({".txt", ".tensor", ".csv", ".tsv", ".float"})
FLAT_SUFFIXES = RAW_SUFFIXES | TEXT_SUFFIXES

_SIGNS = str.maketrans("[]{}();\"'", " " * 9)
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan)", re.IGNORECASE | re.ASCII)
_SEPARATING_COMMA = re.compile(r"\.|,[^\s,]*,|,(?!\d)|(?<!\d),")
_THOUSANDS = re.compile(r"(?<![^\s;\"])-?\d{1,3}((,\d{3})+\.\d+|(\.\d{3})+,\d+)(?![^\s;\"])")


def read_raw(path: Path, tensor: Tensor) -> np.ndarray:
    """Little-endian values of the tensor's own type, or else of the type that the file's size implies."""
    with reading(path):
        data = path.read_bytes()
    own = np.dtype(tensor.dtype or np.float32)
    others = "i4 i8 f4" if own.kind in "iub" else "f4 f2 f8 i1"
    kinds = [own, *map(np.dtype, others.split())]
    dtype = next((kind for kind in kinds if tensor.is_fixed and kind.itemsize * tensor.size == len(data)), own)
    if (own.itemsize, dtype.itemsize) == (4, 8):  # It may as well hold two samples.
        words = np.frombuffer(data, own).reshape(-1, 2)
        is_wide = np.isin(words[:, 1], (0, -1)).all() if own.kind in "iu" else is_garbled(words[:, 0])
        dtype = dtype if is_wide or not words[:, 0].any() else own
    elif not tensor.is_fixed:
        dtype = _evident_type(data, own)
    values = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    if dtype.itemsize == 4 and values.any():
        # Small integers, taken for floats, are all subnormal or NaN. Ordinary floats, taken for integers, are huge.
        whole = values.view(np.int32)
        is_small = (whole > -(2**22)) & (whole < 2**23)
        if dtype.kind == "f" and is_small.all() and np.ptp(whole):
            return whole
        if own.kind == "i" and own.itemsize == 8 and not is_small[whole != 0].any():
            floats = values.view(np.float32)
            return floats if np.all((floats == np.rint(floats)) & (np.abs(floats) < 2**24)) else values
    return values


def _evident_type(data: bytes, own: np.dtype) -> np.dtype:
    """Where the size cannot tell: int32 in place of int64, or another float for float32, if the values show it."""
    words = np.frombuffer(data, np.int32, len(data) // 4)
    low, high = words[::2], words[1::2]
    if own == np.int64 and (len(words) % 2 or not np.isin(high, (0, -1)).all()):
        return np.dtype(np.int32) if np.all((words > -(2**22)) & (words < 2**23)) else own
    if own == np.float32 and _is_float16(data):
        return np.dtype(np.float16)
    if own == np.float32 and len(words) % 2 == 0 and low.any():
        # A float32 that is widened fills only the top three bits of the low word, which is then 2, 1e-19 or 4e19.
        is_widened = not np.any(low & 0x1FFFFFFF) and np.any(low & 0x20000000)
        return np.dtype(np.float64) if is_widened else own
    return own


def _is_float16(data: bytes) -> bool:
    """Whether both halves of each word have like exponents. In a float32, the low half is zero or random bits."""
    halves = np.frombuffer(data, np.uint16, len(data) // 4 * 2).reshape(-1, 2)
    low, high = ((half[half != 0] >> 10) & 31 for half in halves.T)
    if min(low.size, high.size) < 32:
        return False
    return bool(0.5 < high.std() < 4 and 0.5 < low.std() < 4 and abs(low.mean() - high.mean()) < 1)


def is_garbled(values: np.ndarray) -> bool:
    """Whether these floats are of wildly different magnitudes, as other data is when it is read as floats."""
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values[values != 0].astype(np.float64))
    return bool(np.any(magnitudes < 1e-15) and not np.all(magnitudes < 1e15))


def read_text(path: Path, tensor: Tensor) -> np.ndarray:
    """Numbers between white space, commas, semicolons, quotes or brackets, with decimal points or decimal commas."""
    original = decoded(path)
    if "#" in original or "(" in original:  # How Windows prints these.
        original = re.sub(r"1[.,]#(QNAN|SNAN|IND)\d*|nan\(\w+\)", "nan", re.sub(r"1[.,]#INF\d*", "inf", original))
        original = re.sub(r"#[^\r\n]*", "", original)
    text = original.translate(_SIGNS)
    if "," not in text:
        return _numbers(path, text)
    size = tensor.size if tensor.is_fixed else None
    listed = _numbers(path, text.replace(",", " "))
    if listed.size == size:
        return listed
    if found := _THOUSANDS.search(original):
        raise InputError(f"{path}: {found[0]!r} seems to have a thousands separator. Save the numbers without one.")
    if '"' in original:  # Between quoted cells, a comma only separates.
        text = re.sub(r'(?<="),|,(?=")', " ", original).translate(_SIGNS)
    if _SEPARATING_COMMA.search(text) or (tensor.dtype is not None and tensor.dtype.kind in "biu"):
        return listed
    decimal = _numbers(path, text.replace(",", "."))
    if size is None and decimal.size != listed.size and not re.search(r'[;"]|,0\d', original):
        raise InputError(
            f"{path}: its commas may be decimal commas or may separate numbers, and the size of the tensor does not "
            "tell. Save it with decimal points."
        )
    return decimal


def _numbers(path: Path, text: str) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="error"):  # Older NumPy only warns when it stops at a word.
            values = np.fromstring(text, np.float64, sep=" ") if text.strip() else np.zeros(0)
    except (ValueError, DeprecationWarning) as error:
        words = ((number, word) for number, line in enumerate(text.splitlines(), 1) for word in line.split())
        line, word = next(((n, word) for n, word in words if not _NUMBER.fullmatch(word)), (1, text))
        cause = " NumPy leaves values out when it prints a large array: use savetxt." if word == "..." else ""
        raise InputError(f"{path}: holds something other than numbers: {word[:40]!r} in line {line}.{cause}") from error
    is_long = 2**53 <= np.abs(values).max(initial=0) < 2**63 and not re.search(r"[.eE]", text)
    return np.array(text.split(), np.int64) if is_long else values  # A float64 would lose the last digits.
