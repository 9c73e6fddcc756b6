"""Score the command line by what real runtimes do with the files that it writes: `python -m benchmarks.score -h`."""
