"""Comparing models layer by layer, to name the op that went wrong and say why."""

from inspector.comparison.conversions import compare_conversion
from inspector.comparison.dumps import compare_dump
from inspector.comparison.execute.dump_files import write_dump
from inspector.comparison.findings import Clue, Culprit, Layer, Metrics, Verdict
from inspector.comparison.graph_diff import Change, Diff, diff
from inspector.comparison.graphs import compare_graphs
from inspector.comparison.numerics.metrics import Check, check, measure, tolerance_of
from inspector.comparison.report import Report

__all__ = [
    "Change",
    "Check",
    "Clue",
    "Culprit",
    "Diff",
    "Layer",
    "Metrics",
    "Report",
    "Verdict",
    "check",
    "compare_conversion",
    "compare_dump",
    "compare_graphs",
    "diff",
    "measure",
    "tolerance_of",
    "write_dump",
]
