"""Benchmarks. Run one from the top of the repository: `python -m benchmarks.compare`."""
