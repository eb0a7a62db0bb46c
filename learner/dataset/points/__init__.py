"""Rows as float32 points in a feature space, for the families that work with distances and inner products."""
