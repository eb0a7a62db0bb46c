"""Table formats, whose metadata says which files and rows belong to a table.

The driver finds a table with `detection`, and `delta` or `iceberg` lists a `snapshot` of it. Workers need neither
library: each data file comes with what `projection` needs to read it as the table's.
"""
