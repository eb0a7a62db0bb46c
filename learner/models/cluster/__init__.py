"""Clustering: k-means, and spectral clustering, which ends in it."""
