"""Small pieces of wording and markup, shared by messages, reprs and views."""

import difflib
import html
import re
from collections.abc import Iterable, Sequence

_LONGEST_COMPARED = 200
"""The time to compare two names grows with the square of their length."""

_KEYWORDS = {
    **{name: f"{name}=" for name in ("weights", "dialect", "phase", "level", "inputs")},
    **{name: f"{name}s=" for name in ("shape", "stage", "pair")},
    "random-weights": "random_weights=SEED",
    "no-weights": "weights=False",
    "no-verify": "verify=False",
    "force": "force=True",
    "min-snr": "min_snr=",
}
_OPTION = re.compile(rf"(?<![\w-])--({'|'.join(_KEYWORDS)})(?![\w-])")
_PYTHON_ASIDE = re.compile(r" \(\w+=[^()]*\)|, or with \w+= in Python")
_SHAPE = r"--shape '?([^=\n]+)=([\w,]*\w)'?"


def count(number: int, noun: str, plural: str = "") -> str:
    """`count(2, "op")` is "2 ops"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    """`1×3×H×?`; "scalar" for no axes, and "?" when even their number is unknown."""
    if shape is None:
        return "?"
    return "×".join("?" if size is None else str(size) for size in shape) or "scalar"


def bytes_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} TB"


def first_paragraph(doc: str) -> str:
    return " ".join(doc.strip().split("\n\n")[0].split())


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known names; empty when none is near."""
    if not isinstance(name, str) or len(name) > _LONGEST_COMPARED:
        return ""
    near = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def printable(text: str) -> str:
    """Text from a model with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def for_notebook(message: str) -> str:
    """A message that names the command's options, with Python's in their place.

    >>> for_notebook("Give it with --shape (shapes= in Python).")
    'Give it with shapes=.'
    >>> for_notebook("As in --shape a=1,3 --shape 'b c=2', or with shapes= in Python.")
    'As in shapes={"a": "1,3", "b c": "2"}.'
    >>> for_notebook("For a report, --export-culprit FOLDER writes it. In Python: report.export_culprit(folder).")
    'For a report, report.export_culprit(folder) writes it.'
    """
    message = _PYTHON_ASIDE.sub("", message) if _OPTION.search(message) else message
    message = re.sub(rf"{_SHAPE}( {_SHAPE})*", _shapes_argument, message)
    message = re.sub(r"`--to (\S+)`", r'to="\1"', message)
    message = re.sub(r"--export-culprit FOLDER (.*?)\. In Python: (\S+)\.", r"\2 \1.", message)
    return _OPTION.sub(lambda found: _KEYWORDS[found[1]], message)


def _shapes_argument(flags: re.Match[str]) -> str:
    return "shapes={" + ", ".join(f'"{name}": "{sizes}"' for name, sizes in re.findall(_SHAPE, flags[0])) + "}"


def escape(value: object) -> str:
    """A value as HTML text. Dollars and backslashes get elements of their own, which keeps MathJax off them."""
    return html.escape(str(value)).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def html_summary(title: str, rows: Iterable[tuple[str, object]]) -> str:
    """A titled table of labelled values: the HTML repr of most results."""
    cell = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
    body = "".join(f"<tr><th {cell}>{escape(label)}</th><td {cell}>{escape(value)}</td></tr>" for label, value in rows)
    return f'<div><b>{escape(title)}</b><table style="margin-left:0">{body}</table></div>'
