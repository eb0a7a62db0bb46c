"""Fit classical models to data too big for one machine."""
