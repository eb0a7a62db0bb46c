"""The model families, their base classes, their registry and the model file."""
