"""Collectives over a tree of TCP links."""
