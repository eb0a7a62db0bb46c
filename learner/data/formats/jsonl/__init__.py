"""JSON Lines, which is rewritten to hold only strings and then parsed by Arrow."""
