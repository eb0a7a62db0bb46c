"""Evaluation during and after a linear fit: early stopping, the constant baseline and the report's curves."""
