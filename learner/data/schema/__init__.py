"""A table's schema: the name, role and shape of each column, and the options that refer to columns."""
