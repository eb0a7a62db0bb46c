"""The losses: a module for each, the contract in `base.py`, and their names in `registry.py`."""
