"""The `--where` filter: partition pruning, predicate pushdown to Parquet's row groups, and a filter on rows."""
