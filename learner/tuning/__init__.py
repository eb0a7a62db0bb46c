"""Hyperparameter search, in one job and on rows that are parsed once."""
