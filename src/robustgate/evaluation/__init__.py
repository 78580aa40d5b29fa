"""Measuring models: from cells, each a photo under a condition, to rows of predictions."""
