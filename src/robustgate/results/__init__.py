"""The table of predictions, where it came from, and the metrics computed from it."""
