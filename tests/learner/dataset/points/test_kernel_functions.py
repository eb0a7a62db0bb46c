"""Kernel matrices and expansions against scikit-learn's kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from terafit.learner.dataset.points.kernel_functions import Kernel, KernelExpansion, kernel_matrix
from terafit.learner.dataset.points.matrix import Dense, Sparse
from terafit.learner.dataset.sparse import Csr


def points_of(matrix, dense):
    norms, rows = np.square(matrix, dtype=float).sum(axis=1), sparse.csr_array(matrix)
    if dense:
        return Dense(matrix, norms)
    csr = Csr(rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), rows.data)
    return Sparse(csr, norms, matrix.shape[1])


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("float64", [True, False])
@pytest.mark.parametrize("kernel", [Kernel("rbf", 0.7), Kernel("poly", 0.1, 5, 1), Kernel("poly", 0.2, 2, 0)])
def test_values_and_sums_are_scikit_learns(kernel, float64, dense):
    random = np.random.default_rng(0)
    matrix = (random.normal(size=(700, 40)) * (random.random((700, 40)) < 0.05)).astype(np.float32)
    exact, points, tolerance = matrix.astype(float), points_of(matrix, dense), 1e-12 if float64 else 1e-5
    if kernel.name == "rbf":
        expected = rbf_kernel(exact, gamma=kernel.gamma)
    else:
        expected = polynomial_kernel(exact, gamma=kernel.gamma, degree=kernel.degree, coef0=kernel.coef0)
    assert_allclose(kernel_matrix(kernel, points, 2, float64=float64), expected, tolerance, tolerance / 100)
    coefficients, rows = random.normal(size=(700, 3)), random.permutation(700)[:600]
    sums = KernelExpansion(kernel, points, coefficients, float64=float64).at(points, 2, rows)
    assert_allclose(sums, expected[rows] @ coefficients, tolerance, 30 * tolerance)


def test_a_narrow_kernel_far_from_the_origin_keeps_its_digits():
    matrix = np.random.default_rng(0).uniform(0, 2000, (500, 1)).astype(np.float32)
    points = points_of(matrix, dense=True)
    sums = KernelExpansion(Kernel("rbf", 1.0), points, np.ones(500)).at(points)
    assert_allclose(sums, np.exp(-np.square(matrix - matrix.T, dtype=float)).sum(axis=1), 1e-6)
