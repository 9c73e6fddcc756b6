"""The lines above the graph that say how a conversion went, as HTML."""

from collections import Counter
from typing import TYPE_CHECKING

from inspector.base.text import count, escape, for_notebook
from inspector.conversion import Conversion, Status, Step
from inspector.drawing.colouring import STATUS_MARKS, report_mark
from inspector.drawing.labels import clipped
from inspector.drawing.markup import badge, badge_button, button, link, muted, note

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
    if conversion.repairs:
        verdict += link(f"{count(len(conversion.repairs), 'step')} repaired", "step", conversion.repairs[0].index)
    if report and report.culprits and conversion.ok and conversion.target.runtime:
        verdict += button("Repair", "repair", tip="Try other forms for the ops that the target's runtime gets wrong")
    problems = "".join(note(problem, is_error=True) for problem in conversion.source.blocking)
    blockers = "".join(map(_blocker, conversion.blockers))
    return (
        f'<div class="gi-status"><div class="gi-tally"><b>{headline} for {escape(conversion.target.name)}</b>'
        f"{counts}{verdict}{muted(for_notebook(' '.join(conversion.notes)))}</div>{problems}"
        + (blockers and f'<div class="gi-scroll">{blockers}</div>')
        + _cut(conversion)
        + "</div>"
    )


def _verdict(report: "Report") -> str:
    return badge_button(report_mark(report), report.verdict, "compare", "", "See the findings")


def _cut(conversion: Conversion) -> str:
    if (cut := conversion.cut) is None:
        return ""
    sides = (("from", cut.inputs), ("up to", cut.outputs))
    where = " ".join(f"{word} {clipped(', '.join(map(repr, names)), 160)}" for word, names in sides if names)
    text = muted(f"The part {where} has {count(cut.kept, 'op')}, and leaves the blockers outside.")
    return (
        f'<div class="gi-buttons">{text}{button("Keep that part", "cut", tip="An edit, which Undo takes back")}</div>'
    )


def _blocker(step: Step) -> str:
    way_out = step.way_out and f" {muted(for_notebook(step.way_out))}"
    return (
        f'<div class="gi-blocker">{badge(STATUS_MARKS[step.status])}'
        f"<div><b>{link(step.title, 'select', step.origins[0])}</b> {escape(for_notebook(step.reason))}{way_out}</div>"
        f"{link('Write a rule', 'rule', step.index)}</div>"
    )
