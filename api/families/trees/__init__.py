"""What `inspect` and the report show of trees, forests and boosters."""
