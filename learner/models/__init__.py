"""The model families, each in a folder, and the base classes and file format that they share."""
