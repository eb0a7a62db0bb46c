"""Data in, model out. Knows nothing of Hadoop or sockets."""
