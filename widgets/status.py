"""The lines above the graph that say how a conversion went, as HTML."""

from collections import Counter
from typing import TYPE_CHECKING

from inspector.base.text import count, escape
from inspector.conversion import Conversion, Status, Step
from inspector.drawing.colouring import CULPRIT, STATUS_MARKS
from inspector.drawing.markup import action, badge, link, muted, note

if TYPE_CHECKING:
    from inspector.comparison import Report


def status_html(conversion: Conversion | None, report: "Report | None") -> str:
    """How many ops have each status, what a comparison found, and every blocker with its reason and its way out."""
    if conversion is None:
        return f'<div class="gi-status">{_verdict(report)}</div>' if report else ""
    tally = Counter(conversion.status.values())
    headline = count(len(conversion.blockers), "blocker") if conversion.blockers else "No blockers"
    counts = "".join(
        f'<button class="gi-link" title="Highlight these ops" {action("status", status.value)}>'
        f"{badge(STATUS_MARKS[status], f'{tally[status]:,} {status}')}</button>"
        for status in Status
        if tally[status]
    )
    verdict = _verdict(report) if report else link("Not compared yet", "compare") * conversion.ok
    problems = "".join(note(problem, is_error=True) for problem in conversion.source.problems if problem.blocks)
    blockers = "".join(map(_blocker, conversion.blockers))
    return (
        f'<div class="gi-status"><div class="gi-tally"><b>{headline} for {escape(conversion.target.name)}</b>'
        f"{counts}{verdict}{muted(' '.join(conversion.notes))}</div>{problems}"
        + (blockers and f'<div class="gi-scroll">{blockers}</div>')
        + "</div>"
    )


def _verdict(report: "Report") -> str:
    mark = STATUS_MARKS[Status.DIRECT] if report.ok else CULPRIT
    return (
        f'<button class="gi-link" title="See the findings" {action("compare")}>{badge(mark, report.verdict)}</button>'
    )


def _blocker(step: Step) -> str:
    way_out = step.way_out and f" {muted(step.way_out)}"
    return (
        f'<div class="gi-blocker">{badge(STATUS_MARKS[step.status])}'
        f"<div><b>{link(step.title, 'select', step.origins[0])}</b> {escape(step.reason)}{way_out}</div>"
        f"{link('Write a rule', 'rule', step.index)}</div>"
    )
