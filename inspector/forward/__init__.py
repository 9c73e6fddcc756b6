"""One model on one input: every activation, its statistics, and where NaN begins."""
