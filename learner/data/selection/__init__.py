"""`--where`: which files, row groups and rows of the input a run reads."""
