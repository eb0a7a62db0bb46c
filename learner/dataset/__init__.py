"""A worker's parsed rows: how they are stored, held out, and moved between ranks."""
