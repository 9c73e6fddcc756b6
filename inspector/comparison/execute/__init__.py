"""Running a side of a comparison: on which inputs, a few ops at a time, and as a whole."""
