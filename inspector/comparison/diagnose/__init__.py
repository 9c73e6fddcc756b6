"""Saying why a culprit is wrong."""
