"""Metrics of a model's quality, kept as sums that threads and workers can merge."""
