"""Comparing models layer by layer, to name the op that went wrong and say why."""

from inspector.comparison.findings import Clue, Culprit, Layer, Metrics, Verdict
from inspector.comparison.report import Case, Report

__all__ = ["Case", "Clue", "Culprit", "Layer", "Metrics", "Report", "Verdict"]
