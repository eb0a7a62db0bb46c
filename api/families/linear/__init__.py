"""What `inspect` and the report show of a linear model."""
