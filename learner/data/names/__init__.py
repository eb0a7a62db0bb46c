"""From slots back to the names that hash to them. Hashing forgets names, so they are found in the data."""
