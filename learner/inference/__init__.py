"""Applying a saved model to new rows: the `predict` and `evaluate` tasks."""
