"""Results as a table with a row for each case and a column for each route."""

import html
from collections import Counter
from collections.abc import Mapping
from itertools import groupby

from inspector.base.text import count, escape
from inspector.drawing.colouring import AMBER, BLUE, GREEN, MAGENTA, RED, SLATE, Mark
from inspector.drawing.markup import action, badge_button, link, muted, states
from inspector.oplab import Case, CaseCheck, CaseVerdict, Results, Route

PAGE = 200

MARKS = {
    verdict: Mark(colour, verdict.value, glyph)
    for verdict, colour, glyph in (
        (CaseVerdict.PASS, GREEN, "✓"),
        (CaseVerdict.FAIL, RED, "✕"),
        (CaseVerdict.REFUSE, AMBER, "⊘"),
        (CaseVerdict.SKIP, SLATE, "–"),
        (CaseVerdict.INVALID, SLATE, "∅"),
        (CaseVerdict.KNOWN, "#8a4a9e", "✕?"),
        (CaseVerdict.FIXED, MAGENTA, "✓!"),
        (CaseVerdict.BASELINE, BLUE, "="),
    )
}


def matrix_html(results: Results, shown: CaseVerdict | None, limit: int, chosen: CaseCheck | None) -> str:
    """`shown` keeps the cases that have that verdict. A cell's action is `check`, with its index in the results."""
    places = {check: index for index, check in enumerate(results.checks)}
    rows = {check.case: results.by_case[check.case] for check in (results.having(shown) if shown else results)}
    cases = list(results.by_case)
    columns = {name: max(len(name), *(len(_labels(case).get(name, "")) for case in cases)) for name in _varying(cases)}
    body = "".join(_row(case, rows[case], columns, results.routes, places, chosen) for case in list(rows)[:limit])
    table = f'<table class="gi-table gi-lab-matrix">{_heading(columns, results.routes)}<tbody>{body}</tbody></table>'
    more = link(f"Show more of the {count(len(rows), 'case')}", "more") if len(rows) > limit else ""
    subject = html.escape(f"{results.title} {len(cases)} {shown}")
    return f'{_tally(results, shown)}<div class="gi-scroll gi-lab-frame" data-scrolled="{subject}">{table}{more}</div>'


def _tally(results: Results, shown: CaseVerdict | None) -> str:
    """The legend, which also counts and filters the cases."""
    cases = Counter(verdict for _, verdict in {(check.case, check.verdict) for check in results})
    tip = "Show only the cases that have this verdict"
    buttons = "".join(
        badge_button(mark, f"{cases[verdict]:,} {verdict}", "filter", verdict, tip, verdict is shown)
        for verdict, mark in MARKS.items()
        if cases[verdict]
    )
    title = f"<b>{escape(results.title)}</b>{muted(count(len(results.by_case), 'case'))}"
    return f'<div class="gi-tally gi-lab-tally">{title}{buttons}{muted("Click a cell to open its case.")}</div>'


def _varying(cases: list[Case]) -> list[str]:
    """The choices in which the cases differ, or all of them where there is only one case."""
    names = dict.fromkeys(name for case in cases for name in case.labels)
    varying = [name for name in names if len({case.labels.get(name) for case in cases}) > 1] or list(names)
    return ["op"] * (len({case.op for case in cases}) > 1 or not varying) + varying


def _labels(case: Case) -> dict[str, str]:
    return {"op": case.op, **case.labels}


def _side(columns: Mapping[str, int], texts: Mapping[str, str]) -> str:
    """A row's labels, as the one cell that stays in place when the table scrolls. `columns` has their widths."""
    cells = (
        f'<span style="width:{0.7 * min(size, 40):.1f}em">{escape(texts[name]) if name in texts else muted("·")}</span>'
        for name, size in columns.items()
    )
    return f"<div>{''.join(cells)}</div>"


def _heading(columns: Mapping[str, int], routes: tuple[Route, ...]) -> str:
    choices = f'<th class="gi-lab-side" rowspan="2">{_side(columns, {name: name for name in columns})}</th>'
    groups = [(title, list(members)) for title, members in groupby(routes, lambda route: route.group)]
    titles = "".join(f'<th class="gi-lab-route" colspan="{len(each)}">{escape(title)}</th>' for title, each in groups)
    runtimes = "".join(f'<th class="gi-lab-runtime">{escape(route.runtime)}</th>' for route in routes)
    return f"<thead><tr>{choices}{titles}</tr><tr>{runtimes}</tr></thead>"


def _row(
    case: Case,
    checks: Mapping[Route, CaseCheck],
    columns: Mapping[str, int],
    routes: tuple[Route, ...],
    places: Mapping[CaseCheck, int],
    chosen: CaseCheck | None,
) -> str:
    cells = [f'<td class="gi-lab-side">{_side(columns, _labels(case))}</td>']
    if all(check.verdict is CaseVerdict.INVALID for check in checks.values()):
        reason = muted(f"∅ {next(iter(checks.values())).reason}")
        cells.append(f'<td class="gi-lab-invalid" colspan="{len(routes)}">{reason}</td>')
    else:
        cells += [_cell(checks[r], places[checks[r]], chosen) if r in checks else "<td></td>" for r in routes]
    return f"<tr{' class=gi-chosen' * bool(chosen and chosen.case is case)}>{''.join(cells)}</tr>"


def _cell(check: CaseCheck, index: int, chosen: CaseCheck | None) -> str:
    mark = MARKS[check.verdict]
    tip = f"{check.route}: {check.verdict}. {check.reason}".strip()
    looks = f'data-verdict="{check.verdict}" style="--mark:{mark.colour};--ink:{mark.ink}"'
    button = f'<button {action("check", index)} {looks} aria-label="{html.escape(tip)}"{states(tip, check is chosen)}>'
    return f'<td class="gi-lab-cell">{button}{mark.glyph}</button></td>'
