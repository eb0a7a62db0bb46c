"""Spectral clustering, by a graph of nearest neighbours or by Nyström's approximation."""
