"""What commands write to files and to the terminal, and the checks that protect existing files."""
