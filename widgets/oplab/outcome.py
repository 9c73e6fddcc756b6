"""One check in full: the layers that the op became, and both outputs."""

from collections.abc import Mapping

import numpy as np

from inspector.base.text import count, escape, shape_text
from inspector.conversion import Conversion
from inspector.drawing.colouring import STATUS_MARKS
from inspector.drawing.markup import badge, badge_button, button, code, muted, note, section
from inspector.formats import node_text
from inspector.oplab import CaseCheck, CaseVerdict, Route
from widgets.oplab.matrix import MARKS

_ROWS, _COLUMNS = 5, 5
_MOST_LAYERS = 40


def outcome_html(check: CaseCheck, row: Mapping[Route, CaseCheck], *, is_stepping: bool, is_shrunk: bool) -> str:
    """`row` holds the same case's checks on the other routes, each of which a click chooses."""
    if check.verdict is CaseVerdict.INVALID:
        return note(f"These choices do not make a valid op. {check.reason}", is_error=True)
    conversion = check.conversion
    buttons = button("Open in the stepper", "step") * (conversion is not None and not is_stepping)
    can_shrink = check.verdict in (CaseVerdict.FAIL, CaseVerdict.KNOWN) and check.case.call and not is_shrunk
    buttons += button("Shrink to the smallest failing case", "shrink") if can_shrink else ""
    error = f"relative error {check.error:.2g}" if check.error is not None else ""
    heading = f"{badge(MARKS[check.verdict])}<b>{escape(check.route)}</b>{muted(error)}{buttons}"
    parts = [
        f'<div class="gi-lab-verdict">{heading}</div>',
        note(check.reason, is_error=check.verdict.is_fault) if check.reason else "",
        section("Becomes", _layers(conversion), is_open=not is_stepping) if conversion and conversion.ok else "",
        section("Values", _values(check)),
        section("Every runtime", _others(row, check)),
        section("In Python", code(check.case.code), is_open=is_shrunk) if check.case.call else "",
    ]
    return "".join(parts)


def _others(row: Mapping[Route, CaseCheck], chosen: CaseCheck) -> str:
    others = "".join(
        badge_button(MARKS[check.verdict], f"{route}: {check.verdict}", "route", index, is_pressed=check is chosen)
        for index, (route, check) in enumerate(row.items())
    )
    return f'<div class="gi-tally gi-lab-tally">{others}</div>' if len(row) > 1 else ""


def _layers(conversion: Conversion) -> str:
    result = conversion.result
    steps = [step for step in conversion.steps if step.why]
    worst = max(conversion.steps, key=lambda step: step.status.severity)
    ops = " + ".join(node.op for node in result.nodes[:8]) + " + …" * (len(result.nodes) > 8)
    line = f"{badge(STATUS_MARKS[worst.status])} <b>{escape(ops)}</b> {muted(count(len(result.nodes), 'layer'))}"
    why = " ".join(dict.fromkeys(step.why for step in steps[:4]))
    texts = [node_text(result, node).rstrip() for node in result.nodes[:_MOST_LAYERS]]
    texts += [f"# and {len(result.nodes) - _MOST_LAYERS:,} more"] * (len(result.nodes) > _MOST_LAYERS)
    text = code("\n".join(texts)) if texts else ""
    return f'<div class="gi-lab-layers"><div>{line}</div><div>{muted(why)}</div>{text}</div>'


def _values(check: CaseCheck) -> str:
    """For each output, a window of both sides, around the first wrong element if there is one."""
    blocks = []
    for name, want in check.expected.items():
        got, wrong = check.outputs.get(name), check.wrong.get(name)
        if not isinstance(want, np.ndarray) or want.dtype.kind in "OSUc":
            continue
        place = tuple(map(int, np.argwhere(wrong)[0])) if wrong is not None and wrong.any() else None
        alike = [(key, x) for key, x in check.case.inputs.items() if np.shape(x) == want.shape]
        windows = [_window(f"Input {key}", values, place) for key, values in alike[:2]]
        windows.append(_window(f"Expected {name}", want, place))
        if got is not None and check.verdict is not CaseVerdict.BASELINE:
            windows.append(_window(f"Got {name}", got, place if got.shape == want.shape else None, wrong))
        blocks.append(f'<div class="gi-lab-values">{"".join(windows)}</div>')
    return "".join(blocks)


def _number(x: np.generic, digits: int) -> str:
    """The whole part is written out in full, up to a billion."""
    if x.dtype.kind in "iub":
        return str(int(x.item()))
    value = float(x.astype(np.float64))
    return f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _window(title: str, values: np.ndarray, place: tuple[int, ...] | None, wrong: np.ndarray | None = None) -> str:
    """The numbers on the last two axes, near `place`."""
    index: list[int | slice] = []
    for axis, (size, at) in enumerate(zip(values.shape, place or (0,) * values.ndim, strict=True), -values.ndim):
        span = {-1: _COLUMNS, -2: _ROWS}.get(axis, 0)
        start = max(min(at - span // 2, size - span), 0)
        index.append(slice(start, min(start + span, size)) if span or not size else at)
    numbers = np.atleast_2d(values[tuple(index)]) if values.size else np.empty((0, 0))
    marks = np.zeros(numbers.shape, bool) if wrong is None else np.atleast_2d(wrong[tuple(index)])
    digits = 7 if place is not None else 4  # A wrong value may differ only in its later digits.
    rows = (
        "".join(
            f"<td{' class=gi-lab-wrong' * bool(bad)}>{_number(x, digits)}</td>" for x, bad in zip(*pair, strict=True)
        )
        for pair in zip(numbers, marks, strict=True)
    )
    part = ", ".join(f"{i.start}:{i.stop}" if isinstance(i, slice) else str(i) for i in index)
    about = shape_text(values.shape) + f", at [{part}]" * (numbers.size < values.size)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<figure><figcaption><b>{escape(title)}</b> {muted(about)}</figcaption><table>{body}</table></figure>"
