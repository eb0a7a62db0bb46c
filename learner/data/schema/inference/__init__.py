"""Schema inference: deciding each column's role from the user's options and a sample of the first rows."""
