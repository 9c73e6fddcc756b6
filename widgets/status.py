"""The lines above the graph that say how a conversion went, as HTML."""

from collections import Counter
from typing import TYPE_CHECKING

from inspector.base.text import count, escape, for_notebook
from inspector.conversion import Conversion, Status, Step
from inspector.drawing.colouring import STATUS_MARKS, report_mark
from inspector.drawing.markup import badge, badge_button, link, muted, note

if TYPE_CHECKING:
    from inspector.comparison import Report


def status_html(conversion: Conversion | None, report: "Report | None") -> str:
    """How many ops have each status, what a comparison found, and every blocker with its reason and its way out."""
    if conversion is None:
        return f'<div class="gi-status">{_verdict(report)}</div>' if report else ""
    tally = Counter(conversion.status.values())
    headline = count(len(conversion.blockers), "blocker") if conversion.blockers else "No blockers"
    counts = "".join(
        badge_button(STATUS_MARKS[status], f"{tally[status]:,} {status}", "status", status.value, "Highlight these ops")
        for status in Status
        if tally[status]
    )
    verdict = _verdict(report) if report else link("Not compared yet", "compare") * conversion.ok
    problems = "".join(note(for_notebook(str(problem)), is_error=True) for problem in conversion.source.blocking)
    blockers = "".join(map(_blocker, conversion.blockers)) + (muted(conversion.cut) if conversion.cut else "")
    return (
        f'<div class="gi-status"><div class="gi-tally"><b>{headline} for {escape(conversion.target.name)}</b>'
        f"{counts}{verdict}{muted(for_notebook(' '.join(conversion.notes)))}</div>{problems}"
        + (blockers and f'<div class="gi-scroll">{blockers}</div>')
        + "</div>"
    )


def _verdict(report: "Report") -> str:
    return badge_button(report_mark(report), report.verdict, "compare", "", "See the findings")


def _blocker(step: Step) -> str:
    way_out = step.way_out and f" {muted(for_notebook(step.way_out))}"
    return (
        f'<div class="gi-blocker">{badge(STATUS_MARKS[step.status])}'
        f"<div><b>{link(step.title, 'select', step.origins[0])}</b> {escape(step.reason)}{way_out}</div>"
        f"{link('Write a rule', 'rule', step.index)}</div>"
    )
