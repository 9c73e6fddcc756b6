"""Ops coloured by what they gave in a forward pass."""

from collections.abc import Callable, Iterator

from inspector.drawing.colouring import AMBER, GREEN, RED, UNMARKED, Colouring, Mark, by_mapping, with_legend
from inspector.forward.forward_pass import ForwardPass, TensorSummary

_FINITE = Mark(GREEN, "finite", "✓")
_INFINITE = Mark(AMBER, "holds infinity", "∞", 1)
_NAN = Mark("#ec8f3c", "holds NaN", "!", 2)
_ORIGIN = Mark(RED, "where it begins", "✕", 3, is_alarm=True)
_NOT_RUN = Mark(UNMARKED.colour, "could not run", "?", 2.5, is_alarm=True)

_DEAD = (
    (0.0, Mark(GREEN, "none dead", "✓", 0)),
    (0.1, Mark("#f3d062", "up to 10% dead", "", 1)),
    (0.5, Mark("#ec8f3c", "up to 50% dead", "", 2)),
    (0.999999, Mark(RED, "over 50% dead", "!", 3)),
    (1.0, Mark("#6b1d1d", "all dead", "✕", 4, is_alarm=True)),
)


def _results(run: ForwardPass) -> Iterator[tuple[str, list[TensorSummary]]]:
    for node in run.ops:
        if summaries := [run.summaries[name] for name in node.writes if name in run.summaries]:
            yield node.name, summaries


def by_range(run: ForwardPass) -> Colouring:
    """By the greatest magnitude of each op's results."""

    def peak(summary: TensorSummary) -> float:
        figures = summary.statistics
        return float("inf") if not figures.is_finite else figures.magnitude if figures.size else 0

    return by_mapping({op: max(map(peak, summaries)) for op, summaries in _results(run)}, "Greatest magnitude")


def by_dead_channels(run: ForwardPass) -> Colouring:
    marks = {}
    for op, summaries in _results(run):
        if shares := [len(summary.dead) / summary.channels for summary in summaries if summary.channels]:
            marks[op] = next(mark for bound, mark in _DEAD if max(shares) <= bound)
    return with_legend("Dead channels", marks)


def by_nan(run: ForwardPass) -> Colouring:
    marks = dict.fromkeys(run.failures, _NOT_RUN)
    for op, summaries in _results(run):
        figures = [summary.statistics for summary in summaries]
        marks[op] = (
            _NAN if any(f.nans for f in figures) else _FINITE if all(f.is_finite for f in figures) else _INFINITE
        )
    return with_legend("NaN and infinity", marks | ({run.first_nan.op: _ORIGIN} if run.first_nan else {}))


COLOURINGS: dict[str, Callable[[ForwardPass], Colouring]] = {
    "range": by_range,
    "dead channels": by_dead_channels,
    "NaN": by_nan,
}
