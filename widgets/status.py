"""The lines above the graph that say how a conversion went, as HTML."""

from collections import Counter

from inspector.base.text import count, escape
from inspector.conversion import Conversion, Status, Step
from inspector.drawing.colouring import STATUS_MARKS
from inspector.drawing.markup import action, badge, link, muted


def status_html(conversion: Conversion) -> str:
    """How many ops have each status, and every blocker with its reason and its way out."""
    tally = Counter(conversion.status.values())
    verdict = count(len(conversion.blockers), "blocker") if conversion.blockers else "No blockers"
    counts = "".join(
        f'<button class="gi-link" title="Highlight these ops" {action("status", status.value)}>'
        f"{badge(STATUS_MARKS[status], f'{tally[status]:,} {status}')}</button>"
        for status in Status
        if tally[status]
    )
    notes = " ".join(note for note in conversion.notes)
    blockers = "".join(map(_blocker, conversion.blockers))
    return (
        f'<div class="gi-status"><div class="gi-tally"><b>{verdict} for {escape(conversion.target.name)}</b>'
        f"{counts}{muted(notes)}</div>" + (blockers and f'<div class="gi-scroll">{blockers}</div>') + "</div>"
    )


def _blocker(step: Step) -> str:
    way_out = step.way_out and f" {muted(step.way_out)}"
    return (
        f'<div class="gi-blocker">{badge(STATUS_MARKS[step.status])}'
        f"<div><b>{link(step.title, 'select', step.origins[0])}</b> {escape(step.reason)}{way_out}</div>"
        f"{link('Write a rule', 'rule', step.index)}</div>"
    )
