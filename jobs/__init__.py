"""Distributed execution of one task: the driver with its scheduler, the workers, and the runners that start them."""
