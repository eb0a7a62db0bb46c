"""The options that commands share, and the machinery that groups them in the help and reads `--config`."""
