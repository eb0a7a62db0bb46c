"""The solvers of a two-class kernel SVM: exact decomposition, incomplete Cholesky, and packed SGD."""
