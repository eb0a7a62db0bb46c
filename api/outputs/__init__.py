"""The files and streams that commands write, and the checks that protect existing files."""
