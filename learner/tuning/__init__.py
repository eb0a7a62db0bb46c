"""Searching for a family's best settings, in one job and on rows that are parsed once."""
