"""Spectral embedding by a graph of nearest neighbours (Chen, Song, Bai, Lin and Chang 2011).

Every rank holds all rows, as the model will, and computes its share of the distances between them.
"""

from collections.abc import Callable

import numpy as np

from terafit.learner.dataset.points.matrix import Points
from terafit.learner.errors import DataError
from terafit.learner.models.cluster.dataset import GatheredRows, WeightedPoints
from terafit.learner.models.cluster.settings import NEIGHBOURS, SpectralSettings
from terafit.learner.models.cluster.spectral.embedding import Embedding, normalise
from terafit.learner.models.cluster.spectral.laplacian import Spectrum, laplacian_spectrum
from terafit.learner.models.cluster.spectral.neighbours import Keys, NeighbourIndex, distances_of, indices_of
from terafit.learner.runtime.arrays import Mask
from terafit.learner.task import Rounds, State

_FEW_ROWS_PER_CLUSTER = 50
"""With no more rows than this on average, a cluster may well have fewer rows than a row has neighbours."""
_MAX_EDGE = 3.0
"""Among few rows, the longest edge that is kept, in units of the spacing at its ends."""


def fit_graph(
    data: WeightedPoints,
    rows: GatheredRows,
    settings: SpectralSettings,
    state: State,
    note: Callable[[str], None],
) -> Rounds[State]:
    """A collective that returns the rows' normalised eigenvectors, and the eigenvalues."""
    communicator, unit_norm, k = data.communicator, data.space.unit_norm, settings.clusters
    if len(rows.points) < 2:
        raise DataError("a graph needs 2 rows or more, and there is 1 sample")
    index = NeighbourIndex(rows.points, unit_norm=unit_norm)
    count = neighbour_count(settings, len(rows.points))
    keys = yield from index.neighbour_graph(communicator, count - 1, data.threads, state)
    del index  # The eigensolver can use its memory.
    linked = _is_short(keys) if _has_few_rows(settings, len(keys)) else True
    spectrum = laplacian_spectrum(communicator, indices_of(keys), linked, rows.weights, k, settings.seed)
    if (components := int(spectrum.components.max()) + 1) > k:
        note(
            f"the graph falls into {components:,} parts, so the smaller ones join the nearest of the {k:,} "
            "largest; more --neighbours would connect them"
        )
        _attach_small_components(spectrum, rows.points, unit_norm)
    vectors = communicator.broadcast(normalise(spectrum.vectors))
    return {"anchor_vectors": vectors, "eigenvalues": spectrum.values}


def graph_embedding(points: Points, unit_norm: bool, settings: SpectralSettings, state: State) -> Embedding:
    """Returns the `Embedding` that places new points by their neighbours among these training points.

    With few training rows it uses only the nearest, since more neighbours would outvote a small cluster.
    """
    neighbours = 1 if _has_few_rows(settings, len(points)) else neighbour_count(settings, len(points))
    return Embedding(points, state["anchor_vectors"], unit_norm, neighbours)


def neighbour_count(settings: SpectralSettings, rows: int) -> int:
    """Returns `--neighbours`. Its default is at most a cluster's mean size, since a full graph says nothing."""
    return min(settings.neighbours or min(NEIGHBOURS, max(rows // settings.clusters, 2)), rows)


def _has_few_rows(settings: SpectralSettings, rows: int) -> bool:
    return not settings.neighbours and rows <= _FEW_ROWS_PER_CLUSTER * settings.clusters


def _is_short(keys: Keys) -> Mask:
    """Marks the edges that are short enough to keep. Rows of a small cluster list far neighbours for lack of others."""
    squares = distances_of(keys)
    typical = np.median(np.where(squares > 0, squares, np.inf).min(axis=1))
    # The second nearest row is the steadier measure, unless it is far because the cluster is a pair.
    spacing = np.clip(squares[:, min(1, keys.shape[1] - 1)], typical, 4 * np.maximum(squares[:, 0], typical))
    return np.asarray(squares / _MAX_EDGE**2 <= np.maximum(spacing[:, None], spacing[indices_of(keys)]))


def _attach_small_components(spectrum: Spectrum, points: Points, unit_norm: bool) -> None:
    """Gives each connected component that has no eigenvector the vector of the nearest point that has one."""
    vectors, values, components = spectrum
    kept, rest = np.flatnonzero(components < len(values)), np.flatnonzero(components >= len(values))
    keys = NeighbourIndex(points[kept], unit_norm=unit_norm).nearest(points[rest], 1)[:, 0]
    nearest = np.full(components.max() + 1, keys.max())
    np.minimum.at(nearest, components[rest], keys)
    vectors[rest] = vectors[kept[indices_of(nearest[components[rest]])]]
