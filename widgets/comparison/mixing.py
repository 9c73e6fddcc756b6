"""The part of the Compare tab for a model in low precision: the damage, advice, and a mix to choose and save."""

import html
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from inspector.base.errors import InputError
from inspector.base.files import file_name, numbered
from inspector.base.text import escape
from inspector.comparison import Report
from inspector.comparison.precision.findings import Mix
from inspector.comparison.report import some
from inspector.drawing import markup
from inspector.drawing.precision_markup import MixChart, advice_list, damage_table
from inspector.graph import FORMATS
from widgets.activity import Activity
from widgets.markup import Markup


class MixingView(Markup):
    def __init__(self, activity: Activity, choose_layer: Callable[[str], None]) -> None:
        actions = {"curve": self._draw, "point": self._choose, "aim": self._reach, "save": self._save}
        super().__init__(activity=activity, actions={"layer": choose_layer, **actions})
        self._activity = activity
        self.show(None)

    def show(self, report: Report | None) -> None:
        self._report = report if report and report.precision and report.precision.search else None
        self._chart: MixChart | None = None
        self._point: int | None = None
        self.mix: Mix | None = None
        """The model that Save writes."""
        self._aim = self._saved = ""
        if self._report and self._report.precision and self._report.precision.damage:
            self._draw()
        self._update()

    def close(self) -> None:
        self._report = self.mix = None
        super().close()

    def _draw(self, _value: str = "") -> None:
        assert self._report is not None
        with self._activity.running("Measuring each rounding"):
            self._chart = MixChart(self._report, lambda index: markup.action("point", index))
        self._update()

    def _choose(self, index: str) -> None:
        assert self._report is not None
        with self._activity.running("Running the mixed model"):
            self._take(replace(self._report.search.at(int(index)), sources=self._report.files), int(index), "")

    def _reach(self, text: str) -> None:
        assert self._report is not None
        with self._activity.running("Searching for a mix"):
            try:
                aim = float(text)
            except ValueError:
                raise InputError(f"Give a number of decibels, such as 30, not {text!r}.") from None
            self._take(self._report.mix(aim), None, text)

    def _take(self, mix: Mix, point: int | None, aim: str) -> None:
        self.mix, self._point, self._aim, self._saved = mix, point, aim, ""
        self._update()

    def _save(self, _value: str) -> None:
        """In the kernel's folder, and never over another file."""
        assert self._report is not None and self._report.b is not None and self.mix is not None
        model = Path(self._report.b.title)
        suffix = FORMATS[self._report.b.format].suffixes[0]
        names = numbered(Path(f"{file_name(model.stem, plain=True)}-mixed{suffix}"))
        with self._activity.running("Saving"):
            self.mix.save(path := next(path for path in names if not path.exists()))
            self._saved = f"Saved as {path.absolute()}"
        self._update()

    def _update(self) -> None:
        report = self._report
        if report is None:
            self.html = ""
        elif self._chart is None:
            offer = markup.muted("Some layers can go back to float32, for more accuracy.")
            self.html = f'<div class="gi-bar">{offer}{markup.button("Measure what each gains", "curve")}</div>'
        else:
            facts = damage_table(report, lambda layer: markup.action("layer", layer.index)) + advice_list(report)
            parts = f"<div>{self._chart.html(self._point)}</div><div>{facts}</div>"
            self.html = f'<div class="gi-mixing">{parts}</div>{self._choice()}'

    def _choice(self) -> str:
        value = f'value="{html.escape(self._aim)}" {markup.action("aim")}'
        field = f'<input type="text" size="4" aria-label="Ratio to reach" {value}>'
        ask = f"<label>{markup.muted('Click a point, or search for')} {field} {markup.muted('dB')}</label>"
        # Points that cost almost nothing lie on top of each other.
        at, last = -1 if self._point is None else self._point, len(self._report.search.curve) - 1 if self._report else 0
        back = markup.button("‹", "point", max(at - 1, 0), "The point with fewer layers in float32")
        on = markup.button("›", "point", min(at + 1, last), "The point with more layers in float32")
        ask = f'<span class="gi-keys">{back}{on}</span>{ask}'
        if self.mix is None:
            return f'<div class="gi-bar gi-mix">{ask}</div>'
        names = markup.muted(some(self.mix.float_ops)) if self.mix.float_ops else ""
        found = f"<b>{escape(self.mix.headline)}</b> {names}"
        save = markup.button("Save this model", "save")
        saved = markup.note(self._saved) if self._saved else ""
        return f'<div class="gi-bar gi-mix">{ask}<span class="gi-grow">{found}</span>{save}</div>{saved}'
