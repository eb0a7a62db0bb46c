"""What `inspect` and the report show of this family."""
