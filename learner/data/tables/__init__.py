"""CSV, TSV, JSON Lines, Parquet and Arrow tables. A column is a namespace, and has one role."""
