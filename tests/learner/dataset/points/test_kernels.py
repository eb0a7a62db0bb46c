import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from terafit.learner.dataset.points.kernels import Expansion, Kernel, kernel_square
from terafit.learner.dataset.points.points import Dense, Sparse


def points_of(matrix, dense):
    norms, rows = np.square(matrix, dtype=float).sum(axis=1), sparse.csr_array(matrix)
    if dense:
        return Dense(matrix, norms)
    return Sparse(
        rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), rows.data, norms, matrix.shape[1]
    )


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("doubles", [True, False])
@pytest.mark.parametrize("kernel", [Kernel("rbf", 0.7), Kernel("poly", 0.1, 5, 1), Kernel("poly", 0.2, 2, 0)])
def test_values_and_sums_are_scikit_learns(kernel, doubles, dense):
    random = np.random.default_rng(0)
    matrix = (random.normal(size=(700, 40)) * (random.random((700, 40)) < 0.05)).astype(np.float32)
    exact, points, tolerance = matrix.astype(float), points_of(matrix, dense), 1e-12 if doubles else 1e-5
    if kernel.name == "rbf":
        expected = rbf_kernel(exact, gamma=kernel.gamma)
    else:
        expected = polynomial_kernel(exact, gamma=kernel.gamma, degree=kernel.degree, coef0=kernel.coef0)
    assert_allclose(kernel_square(kernel, points, 2, doubles=doubles), expected, tolerance, tolerance / 100)
    coefficients, rows = random.normal(size=(700, 3)), random.permutation(700)[:600]
    sums = Expansion(kernel, points, coefficients, doubles=doubles).at(points, 2, rows)
    assert_allclose(sums, expected[rows] @ coefficients, tolerance, 30 * tolerance)


def test_a_narrow_kernel_far_from_the_origin_keeps_its_digits():
    matrix = np.random.default_rng(0).uniform(0, 2000, (500, 1)).astype(np.float32)
    points = points_of(matrix, dense=True)
    sums = Expansion(Kernel("rbf", 1.0), points, np.ones(500)).at(points)
    assert_allclose(sums, np.exp(-np.square(matrix - matrix.T, dtype=float)).sum(axis=1), 1e-6)
