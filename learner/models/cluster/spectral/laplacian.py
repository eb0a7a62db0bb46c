"""The eigenvectors of the normalised Laplacian I - D^-½ W D^-½ that have the smallest eigenvalues.

Rank 0 runs ARPACK, and every rank multiplies by its own rows of the matrix.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.communicator import Communicator

_ESTIMATE_TOL, _FINAL_TOL = 1e-2, 1e-6
"""ARPACK's tolerances: for the estimate that only chooses the Chebyshev filter, and for the eigenvectors."""
_MAX_DEGREE = 64
"""A filter of higher degree saves steps of ARPACK, but takes more products in each."""


class Spectrum(NamedTuple):
    """The first k eigenvectors of a graph's Laplacian, shape (points, k), and their ascending eigenvalues."""

    vectors: Floats
    values: Floats
    components: Indices
    """Each point's connected component, counted from the heaviest. Beyond the first k, their vectors are 0."""


def laplacian_spectrum(
    communicator: Communicator, neighbours: Indices, linked: Mask | bool, weights: Floats, k: int, seed: int
) -> Spectrum:
    """A collective that returns the spectrum of the graph in which each row lists these neighbours.

    `linked` masks `neighbours`. An edge's weight is the product of its ends' weights, halved if only one end lists it.
    """
    count, per_row = neighbours.shape
    affinities = weights[:, None] / weights.max() * (weights[neighbours] / weights.max()) * linked
    dtype = np.int32 if 2 * neighbours.size < 2**31 else np.int64
    starts = np.arange(count + 1, dtype=dtype) * per_row
    directed = csr_array((affinities.ravel(), neighbours.ravel().astype(dtype), starts), (count, count))
    graph = directed + directed.T
    graph.eliminate_zeros()
    roots = np.sqrt(np.maximum(graph.sum(axis=1), 1e-300))
    graph.data /= roots[graph.indices] * np.repeat(roots, np.diff(graph.indptr))
    # Each component has the eigenvalue 0. Lanczos would miss its repeats, so those vectors are in closed form.
    components = connected_components(graph, directed=False)[1]
    components = np.argsort(np.argsort(-np.bincount(components, weights), kind="stable"))[components]
    null, kept = roots / np.sqrt(np.bincount(components, roots**2))[components], components < k
    vectors, values, known = np.zeros((count, k)), np.zeros(k), min(components.max() + 1, k)
    vectors[kept, components[kept]] = null[kept]
    if known < k:
        order = np.argsort(np.diff(graph.indptr), kind="stable")  # Equal lengths spare branch misses.
        product = _ChebyshevFilter(communicator, graph[order][:, order])
        if communicator.rank == 0:
            start = uniform_draws(np.arange(count), seed) - 0.5
            values[known:], vectors[order, known:] = _solve(product, vectors[order, :known], k - known, start)
            product.stop()
        else:
            product.serve()
    return Spectrum(communicator.broadcast(vectors), communicator.broadcast(values), components)


class _ChebyshevFilter:
    """Multiplies a vector by a Chebyshev polynomial of M = D^-½ W D^-½. Rank 0 calls it, and the others `serve`.

    The polynomial stays within ±1 for eigenvalues up to `cut`, and rises steeply above. That spreads the close
    eigenvalues of a large graph, so the eigensolver, which one rank runs alone, takes few steps.
    """

    def __init__(self, communicator: Communicator, matrix: Any) -> None:
        self._communicator, self.size = communicator, matrix.shape[0]
        first, last = (self.size * rank // communicator.size for rank in np.arange(2) + communicator.rank)
        self._rows = matrix[first:last]

    def __call__(self, vector: Floats, degree: int = 1, cut: float = 1.0) -> Floats:
        """Returns the filter's product with the vector. The defaults give the product with M itself."""
        return self._apply(self._communicator.broadcast(np.append(vector, [degree, cut])))

    def serve(self) -> None:
        """Takes part in each product that rank 0 asks for, until it calls `stop`."""
        while (request := self._communicator.broadcast(np.empty(self.size + 2)))[-2]:
            self._apply(request)

    def stop(self) -> None:
        self._communicator.broadcast(np.zeros(self.size + 2))

    def _apply(self, request: Floats) -> Floats:
        vector, (degree, cut), before = request[:-2], request[-2:], np.zeros(0)
        for step in range(int(degree)):
            after = np.concatenate(self._communicator.allgather(self._rows @ vector))
            after += (1 - cut) / 2 * vector
            after *= (4 if step else 2) / (1 + cut)
            if step:
                after -= before
            before, vector = vector, after
        return vector


def _solve(product: _ChebyshevFilter, known: Floats, count: int, start: Floats) -> tuple[Floats, Floats]:
    """Returns the Laplacian's next `count` eigenvalues and eigenvectors, orthogonal to the `known` ones."""

    def largest(apply: Callable[[Floats], Floats], tol: float) -> tuple[Floats, Floats]:
        def deflate(vector: Floats) -> Floats:
            result = apply(vector.reshape(-1))
            return result - known @ (result @ known)

        operator = LinearOperator((product.size,) * 2, deflate, dtype=np.float64)
        try:
            values, vectors = eigsh(operator, count, which="LA", v0=start, tol=tol)
        except ArpackError as error:
            raise DataError(
                f"the graph's eigenvectors were not found ({error}): raise --neighbours"
            ) from None
        return values[::-1], vectors[:, ::-1]

    def shifted(vector: Floats) -> Floats:
        return product(vector) + 2 * vector

    gap = 3 - largest(shifted, _ESTIMATE_TOL)[0][-1]  # Ritz values never exceed the true ones.
    degree = min(round(2 / math.sqrt(max(gap, 1e-12))), _MAX_DEGREE)
    filtered = partial(product, degree=degree, cut=1 - 1.1 * gap)
    vectors = largest(filtered if gap < 0.5 else shifted, _FINAL_TOL)[1]
    return np.array([1 - vector @ product(vector) for vector in vectors.T]).clip(0), vectors
