"""Finished trees: their arrays, as the model file holds them, and prediction."""
