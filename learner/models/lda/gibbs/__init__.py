"""Collapsed Gibbs sampling: the Markov chain, its tables, and a dense and a sparse sampler."""
