"""Spectral embedding by a graph of nearest neighbours (Chen, Song, Bai, Lin and Chang 2011).

Every rank holds all rows, as the model will, and compares its share of the tiles of pairs.
"""

from collections.abc import Callable, Generator

import numpy as np

from terafit.learner.dataset.points.points import Points
from terafit.learner.errors import DataError
from terafit.learner.models.cluster.embedding import Embedding, normalised
from terafit.learner.models.cluster.field import Chosen, Field
from terafit.learner.models.cluster.laplacian import Spectrum, spectrum
from terafit.learner.models.cluster.neighbours import Keys, Neighbourhood, distances_of, numbers_of
from terafit.learner.models.cluster.settings import SpectralSettings
from terafit.learner.runtime.arrays import Mask
from terafit.learner.task import Round, State

NEIGHBOURS = 10
_FEW_ROWS = 50
"""For each cluster. With so few, a cluster may well have fewer rows than a row has neighbours."""
_LONGEST_EDGE = 3.0
"""Among few rows, in units of the spacing at the edge's ends."""


def graph_state(
    field: Field, rows: Chosen, settings: SpectralSettings, state: State, note: Callable[[str], None]
) -> Generator[Round, None, State]:
    """The eigenvectors and their values."""
    communicator, unit, k = field.communicator, field.cloud.space.unit, settings.clusters
    if len(rows.places) < 2:
        raise DataError("a graph needs 2 rows or more, and there is 1 sample")
    search = Neighbourhood(rows.points, unit=unit).among_themselves(
        communicator,
        neighbour_count(settings, len(rows.places)) - 1,
        field.cloud.threads,
        state.get("keys"),
        int(state.get("tiles", 0)),
    )
    while True:
        try:
            keys, done, tiles = next(search)
        except StopIteration as end:
            keys = end.value
            break
        yield Round(
            {"stage": "neighbours", "tiles": done, "of": tiles}, {"keys": keys, "tiles": np.array(done)}
        )
    linked = _short_edges(keys) if _are_few(settings, len(keys)) else True
    found = spectrum(communicator, numbers_of(keys), linked, rows.weights, k, settings.seed)
    if (parts := int(found.parts.max()) + 1) > k:
        note(
            f"the graph falls into {parts:,} parts, so the smaller ones join the nearest of the {k:,} largest; "
            "more --neighbours would connect them"
        )
        _attach(found, rows.points, unit)
    vectors = communicator.broadcast(normalised(found.vectors).values)
    return {"anchor_vectors": vectors, "eigenvalues": found.values}


def graph_embedding(field: Field, rows: Chosen, settings: SpectralSettings, state: State) -> Embedding:
    """Among few rows a new one follows its nearest, since more would outvote a small cluster."""
    count = len(rows.places)
    neighbours = 1 if _are_few(settings, count) else neighbour_count(settings, count)
    return Embedding(rows.points, state["anchor_vectors"], field.cloud.space.unit, neighbours)


def neighbour_count(settings: SpectralSettings, rows: int) -> int:
    """The default is at most a cluster's mean size: a graph that links every pair says nothing."""
    return min(settings.neighbours or min(NEIGHBOURS, max(rows // settings.clusters, 2)), rows)


def _are_few(settings: SpectralSettings, rows: int) -> bool:
    return not settings.neighbours and rows <= _FEW_ROWS * settings.clusters


def _short_edges(keys: Keys) -> Mask:
    """The rows of a small cluster list far rows for want of near ones. This leaves those edges out."""
    squares = distances_of(keys)
    typical = np.median(np.where(squares > 0, squares, np.inf).min(axis=1))
    # The second nearest row is the steadier measure, unless it is far because the cluster is a pair.
    spacing = np.clip(squares[:, min(1, keys.shape[1] - 1)], typical, 4 * np.maximum(squares[:, 0], typical))
    return np.asarray(squares / _LONGEST_EDGE**2 <= np.maximum(spacing[:, None], spacing[numbers_of(keys)]))


def _attach(found: Spectrum, points: Points, unit: bool) -> None:
    """Gives each part that has no eigenvector the one at the nearest point that has."""
    loose = found.parts >= len(found.values)
    kept, rest = np.flatnonzero(~loose), np.flatnonzero(loose)
    keys = Neighbourhood(points[kept], unit=unit).nearest(points[rest], 1)[:, 0]
    nearest = np.full(found.parts.max() + 1, keys.max())
    np.minimum.at(nearest, found.parts[rest], keys)
    found.vectors[rest] = found.vectors[kept[numbers_of(nearest[found.parts[rest]])]]
