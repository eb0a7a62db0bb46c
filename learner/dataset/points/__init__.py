"""Rows as points in space, for the families that work with distances and inner products."""
