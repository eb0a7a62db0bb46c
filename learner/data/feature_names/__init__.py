"""Recovers the names behind hashed features by reading the data again, as VW's `--invert_hash` does."""
