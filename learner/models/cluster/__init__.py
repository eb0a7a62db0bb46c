"""Clustering: k-means, and spectral clustering, which runs k-means on an embedding."""
