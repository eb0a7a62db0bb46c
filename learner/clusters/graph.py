"""Spectral embedding by a graph of nearest neighbours (Chen, Song, Bai, Lin and Chang 2011).

Every rank holds all rows, as the model will, and compares its share of the tiles of pairs.
"""

from collections.abc import Callable, Generator

import numpy as np

from terafit.learner.clusters.embedding import Embedding, normalised
from terafit.learner.clusters.field import Chosen, Field
from terafit.learner.clusters.laplacian import Spectrum, spectrum
from terafit.learner.clusters.neighbours import Neighbourhood, numbers_of
from terafit.learner.clusters.settings import SpectralSettings
from terafit.learner.errors import DataError
from terafit.learner.points.points import Points
from terafit.learner.task import Round, State

NEIGHBOURS = 10


def graph_state(
    field: Field, rows: Chosen, settings: SpectralSettings, state: State, note: Callable[[str], None]
) -> Generator[Round, None, State]:
    """The eigenvectors and their values."""
    communicator, unit, k = field.communicator, field.cloud.space.unit, settings.clusters
    if len(rows.places) < 2:
        raise DataError("a graph needs 2 rows or more, and there is 1 sample")
    search = Neighbourhood(rows.points, unit=unit).among_themselves(
        communicator,
        _neighbours(settings, rows) - 1,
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
    found = spectrum(communicator, numbers_of(keys), rows.weights, k, settings.seed)
    if (parts := int(found.parts.max()) + 1) > k:
        note(
            f"the graph falls into {parts:,} parts, so the smaller ones join the nearest of the {k:,} largest; "
            "more --neighbours would connect them"
        )
        _attach(found, rows.points, unit)
    vectors = communicator.broadcast(normalised(found.vectors).values)
    return {"anchor_vectors": vectors, "eigenvalues": found.values}


def graph_embedding(field: Field, rows: Chosen, settings: SpectralSettings, state: State) -> Embedding:
    return Embedding(
        rows.points, state["anchor_vectors"], field.cloud.space.unit, _neighbours(settings, rows)
    )


def _neighbours(settings: SpectralSettings, rows: Chosen) -> int:
    return min(settings.neighbours or NEIGHBOURS, len(rows.places))


def _attach(found: Spectrum, points: Points, unit: bool) -> None:
    """Gives each part that has no eigenvector the one at the nearest point that has."""
    loose = found.parts >= len(found.values)
    kept, rest = np.flatnonzero(~loose), np.flatnonzero(loose)
    keys = Neighbourhood(points[kept], unit=unit).nearest(points[rest], 1)[:, 0]
    nearest = np.full(found.parts.max() + 1, keys.max())
    np.minimum.at(nearest, found.parts[rest], keys)
    found.vectors[rest] = found.vectors[kept[numbers_of(nearest[found.parts[rest]])]]
