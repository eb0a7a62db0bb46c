"""Spectral embedding by Nyström's approximation (Fowlkes, Belongie, Chung and Malik 2004).

With C the kernel between the rows and some landmarks, and A that among the landmarks, the similarities are taken
to be W = C A⁻¹ Cᵀ. The eigenvectors of D^-½ W D^-½ then follow from those of a matrix as small as A. The rows
are only ever streamed.
"""

from collections.abc import Callable, Generator

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from terafit.learner.dataset.points.cloud import Patch
from terafit.learner.dataset.points.kernels import Kernel, KernelAnchors
from terafit.learner.dataset.points.points import Points
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.models.cluster.embedding import TILE, Embedding, similarities
from terafit.learner.models.cluster.field import Field
from terafit.learner.models.cluster.settings import SpectralSettings
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.task import Round, State

LANDMARKS = 1000
_RIDGE = 1e-2
"""Added to A's diagonal, since A⁻¹ would magnify the rounding of float32."""
_DAMPING = 1e-3
"""Of a typical degree. Added to each, it keeps an outlier from having an eigenvector of its own."""
_SPACING, _NARROWNESS = 7, 1.5
"""From 0.5 to 2, rings and moons come apart and blobs stay whole; images do better at the narrow end."""


def nystrom_state(field: Field, settings: SpectralSettings) -> Generator[Round, None, State]:
    """The embedding's arrays, and the eigenvalues."""
    communicator, k = field.communicator, settings.clusters
    landmarks = field.sample(settings.landmarks or max(LANDMARKS, 4 * k)).points
    anchors, count = Anchors(landmarks), len(landmarks)
    apart = anchors.distances(landmarks, field.cloud.threads)
    gamma = settings.gamma or float(communicator.broadcast(np.array([_gamma(apart)]))[0])
    # In float64 and from the points themselves, so that rounding leaves the matrix positive definite.
    among = KernelAnchors(Kernel("rbf", gamma), landmarks, doubles=True).values(landmarks) + _RIDGE * np.eye(
        count
    )

    def summed(shape: tuple[int, ...], term: Callable[[Float32s, Floats], Floats]) -> Floats:
        sums, step = np.zeros((field.cloud.threads, *shape)), max(TILE // count, 512)

        def add(patch: Patch, points: Points, weights: Floats, lane: int) -> None:
            for rows in (slice(first, first + step) for first in range(0, patch.rows, step)):
                sums[lane] += term(similarities(anchors.distances(points[rows]), gamma), weights[rows])

        field.map(add)
        return communicator.allreduce(np.asarray(sums.sum(axis=0)))

    totals = summed((count + 1,), lambda kernel, weights: np.append(weights @ kernel, weights.sum()))
    totals, weight = totals[:-1] / totals[-1], totals[-1]
    yield Round({"stage": "degrees", "landmarks": count, "gamma": gamma}, {})
    to_degree = cho_solve(cho_factor(among), totals).astype(np.float32)
    damping = _DAMPING * np.median(totals)

    def square(kernel: Float32s, weights: Floats) -> Floats:
        degrees = np.maximum(kernel @ to_degree, 0) + damping
        kernel *= np.sqrt(weights / weight / degrees).astype(np.float32)[:, None]
        return kernel.T @ kernel  # type: ignore[return-value]

    moments = summed((count, count), square)
    values, vectors = np.zeros(k), np.zeros((count, k), np.float32)
    if communicator.rank == 0:
        found, directions = eigh(moments, among, subset_by_index=(count - k, count - 1))
        values[:], vectors[:] = 1 - found[::-1], (directions / np.sqrt(found.clip(1e-12)))[:, ::-1]
    embedding = Embedding(landmarks, communicator.broadcast(vectors), field.cloud.space.unit, gamma=gamma)
    return embedding.arrays() | {"eigenvalues": communicator.broadcast(values.clip(0))}


def _gamma(apart: Float32s) -> float:
    """The kernel falls off within the distance from a typical landmark to the few that are nearest to it."""
    spacing = np.sort(apart, axis=1)[:, min(_SPACING, len(apart) - 1)]
    typical = np.median(spacing) or apart.mean() or 1
    return float(np.clip(_NARROWNESS / np.float64(typical), 1e-37, 1e37))
