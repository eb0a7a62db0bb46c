"""The eigenvectors of the normalised Laplacian I - D^-½ W D^-½ that have the least eigenvalues.

Rank 0 runs ARPACK, and every rank multiplies by its own rows of the matrix.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.communicator import Communicator

_ROUGH, _FINE = 1e-2, 1e-6
_HIGHEST_DEGREE = 64


class Spectrum(NamedTuple):
    vectors: Floats
    """Shape (points, k)."""
    values: Floats
    """Of the Laplacian, ascending."""
    parts: Indices
    """Each point's connected part, numbered from the heaviest. Beyond the first k, their vectors are 0."""


def spectrum(
    communicator: Communicator,
    neighbours: Indices,
    linked: Mask | bool,
    weights: Floats,
    k: int,
    seed: int,
) -> Spectrum:
    """An edge weighs ½ for each end that lists the other, times the weights of both. `linked` says which count."""
    count, each = neighbours.shape
    strengths = (weights[:, None] / weights.max() * (weights[neighbours] / weights.max()) * linked).reshape(
        -1
    )
    index = np.int32 if 2 * neighbours.size < 2**31 else np.int64
    listed = csr_array(
        (strengths, neighbours.reshape(-1).astype(index), np.arange(count + 1, dtype=index) * each),
        (count, count),
    )
    graph = listed + listed.T
    graph.eliminate_zeros()
    roots = np.sqrt(np.maximum(graph.sum(axis=1), 1e-300))
    graph.data /= roots[graph.indices] * np.repeat(roots, np.diff(graph.indptr))
    # Each part has the eigenvalue 0. Lanczos would miss its repeats, so those vectors are written down instead.
    parts = connected_components(graph, directed=False)[1]
    parts = np.argsort(np.argsort(-np.bincount(parts, weights), kind="stable"))[parts]
    known = roots / np.sqrt(np.bincount(parts, roots**2))[parts]
    vectors, values, found = np.zeros((count, k)), np.zeros(k), min(parts.max() + 1, k)
    vectors[parts < k, parts[parts < k]] = known[parts < k]
    if found < k:
        order = np.argsort(
            np.diff(graph.indptr), kind="stable"
        )  # Rows of one length spare mispredicted branches.
        product = _Product(communicator, graph[order][:, order])
        if communicator.rank == 0:
            start = uniform_draws(np.arange(count), seed) - 0.5
            values[found:], vectors[order, found:] = _solve(product, vectors[order, :found], k - found, start)
            product.dismiss()
        else:
            product.serve()
    return Spectrum(communicator.broadcast(vectors), communicator.broadcast(values), parts)


class _Product:
    """Chebyshev's polynomial of M = D^-½ W D^-½, times a vector that rank 0 names.

    It stays within ±1 for eigenvalues up to `cut`, and rises steeply above. That spreads the close eigenvalues
    of a large graph, so the eigensolver, which one rank runs alone, takes few steps.
    """

    def __init__(self, communicator: Communicator, matrix: Any) -> None:
        self._communicator, self.size = communicator, matrix.shape[0]
        first, last = (self.size * rank // communicator.size for rank in np.arange(2) + communicator.rank)
        self._rows = matrix[first:last]

    def __call__(self, vector: Floats, degree: int = 1, cut: float = 1.0) -> Floats:
        return self._polynomial(self._communicator.broadcast(np.append(vector, [degree, cut])))

    def serve(self) -> None:
        while (request := self._communicator.broadcast(np.empty(self.size + 2)))[-2]:
            self._polynomial(request)

    def dismiss(self) -> None:
        self._communicator.broadcast(np.zeros(self.size + 2))

    def _polynomial(self, request: Floats) -> Floats:
        vector, (degree, cut) = request[:-2], request[-2:]
        before = np.zeros(0)
        for step in range(int(degree)):
            after = np.concatenate(self._communicator.allgather(self._rows @ vector))
            after += (1 - cut) / 2 * vector
            after *= (4 if step else 2) / (1 + cut)
            if step:
                after -= before
            before, vector = vector, after
        return vector


def _solve(product: _Product, known: Floats, count: int, start: Floats) -> tuple[Floats, Floats]:
    def leading(apply: Callable[[Floats], Floats], tol: float, start: Floats) -> tuple[Floats, Floats]:
        def beside_known(vector: Floats) -> Floats:
            result = apply(vector.reshape(-1))
            return result - known @ (result @ known)

        operator = LinearOperator((product.size,) * 2, beside_known, dtype=np.float64)
        try:
            values, vectors = eigsh(operator, count, which="LA", v0=start, tol=tol)
        except ArpackError as error:
            raise DataError(
                f"the graph's eigenvectors were not found ({error}): raise --neighbours"
            ) from None
        return values[::-1], vectors[:, ::-1]

    def shifted(vector: Floats) -> Floats:
        return product(vector) + 2 * vector

    gap = 3 - leading(shifted, _ROUGH, start)[0][-1]  # Ritz values never exceed the true ones.
    cut = 1 - 1.1 * gap
    degree = min(round(2 / math.sqrt(max(gap, 1e-12))), _HIGHEST_DEGREE)
    vectors = leading((lambda vector: product(vector, degree, cut)) if gap < 0.5 else shifted, _FINE, start)[
        1
    ]
    return np.array([1 - vector @ product(vector) for vector in vectors.T]).clip(0), vectors
