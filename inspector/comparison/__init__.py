"""Comparing models layer by layer, to name the op that went wrong and say why."""

from inspector.comparison.conversions import compare_conversion
from inspector.comparison.findings import Clue, Culprit, Layer, Metrics, Verdict
from inspector.comparison.metrics import Check, check, measure, tolerance_of
from inspector.comparison.report import Case, Report

__all__ = [
    "Case",
    "Check",
    "Clue",
    "Culprit",
    "Layer",
    "Metrics",
    "Report",
    "Verdict",
    "check",
    "compare_conversion",
    "measure",
    "tolerance_of",
]
