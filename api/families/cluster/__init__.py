"""What `inspect` and the report show of a clustering."""
