"""The byte-level routines that the parsers of all text formats share."""
