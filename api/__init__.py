"""Fit classical models to data too big for one machine."""

__version__ = "0.1.0"
