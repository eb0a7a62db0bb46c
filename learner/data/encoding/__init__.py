"""Feature encoding: from a table's parsed columns to hashed sparse rows. Each column is a namespace."""
