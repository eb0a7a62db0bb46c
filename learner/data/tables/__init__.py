"""Tables in memory, and the parsing of their cells as numbers, dates, categories and words."""
