"""The readers of files. Each turns a split of one format into blocks of hashed rows."""
