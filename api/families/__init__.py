"""What `inspect` and the report show of each model family: a folder for each, and the parts that they share."""
