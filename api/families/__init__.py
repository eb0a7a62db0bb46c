"""What `inspect` and the report show of each model family."""
