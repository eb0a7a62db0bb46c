"""Spectral clustering: an embedding of the rows by eigenvectors, and then k-means on that."""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.points.cloud import Batch, Patch
from terafit.learner.dataset.points.points import Dense, Points, size_of
from terafit.learner.dataset.points.space import Space
from terafit.learner.errors import ResourceError
from terafit.learner.models.cluster.assignment import Summing, Sums
from terafit.learner.models.cluster.embedding import Embedding, as_points
from terafit.learner.models.cluster.field import Field
from terafit.learner.models.cluster.lloyd import Clustering, k_means, numbered_by_first_row, relayed
from terafit.learner.models.cluster.settings import MOST_ROWS_FOR_AUTO_GRAPH, SpectralSettings
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.task import Context, Round, State

_EMBEDDING = "anchor_", "reach", "eigenvalues"
"""How the names of its arrays start, in a round's state."""


class Spectral(NamedTuple):
    embedding: Embedding
    eigenvalues: Floats
    embedded: Field
    found: Clustering
    sums: Sums
    """Of the points themselves."""


def spectral_clusters(
    field: Field, rows: int, settings: SpectralSettings, state: State, context: Context
) -> Generator[Round, None, Spectral]:
    kept = {name: array for name, array in state.items() if name.startswith(_EMBEDDING)}
    fresh, k = not kept, settings.clusters
    directed = field.with_directions(max(k, 2))
    if "reach" not in state and (state or _takes_graph(field, rows, settings, context)):
        from terafit.learner.models.cluster.graph import graph_embedding, graph_state

        everything = directed.everything()
        kept = kept or (yield from graph_state(field, everything, settings, state, context.on_note))
        embedding = graph_embedding(field, everything, settings, kept)
        embedded = _embedded(
            field, k, lambda patch, points: _own_rows(embedding, everything.places, patch, points)
        )
    else:
        from terafit.learner.models.cluster.nystrom import nystrom_state

        kept = kept or (yield from nystrom_state(directed, settings))
        embedding = Embedding.from_arrays(kept, field.cloud.space)
        embedded = _embedded(field, k, lambda _, points: embedding.of(points))
    if fresh:
        yield Round({"stage": "eigenvectors", "last_eigenvalue": float(kept["eigenvalues"][-1])}, kept)
    found = yield from relayed(k_means(embedded, settings, None, state), {}, kept)
    found = yield from numbered_by_first_row(embedded, found)
    return Spectral(embedding, kept["eigenvalues"], embedded, found, _sums(field, embedded, found))


def _takes_graph(field: Field, rows: int, settings: SpectralSettings, context: Context) -> bool:
    """A collective."""
    affinity, communicator = settings.chosen_affinity, field.communicator
    if affinity == "nystrom" or (affinity == "auto" and rows > MOST_ROWS_FOR_AUTO_GRAPH):
        return False
    points = allreduce_scalars(communicator, sum(field.map(lambda _, points, __, ___: size_of(points))))[0]
    lists = (settings.neighbours or 10) * (8 * context.threads + 80)
    needed = 2 * points + rows * (lists + 8 * max(5 * settings.clusters, 40))
    if not allreduce_scalars(communicator, needed > context.memory / 2)[0]:
        return True
    if affinity == "graph":
        raise ResourceError(
            f"a graph of {rows:,} rows needs {needed / 1e9:.1f} GB on every worker, over half of its memory: "
            "use --affinity nystrom"
        )
    return False


def _own_rows(embedding: Embedding, places: Indices, patch: Patch, points: Points) -> Dense:
    """Rows of the graph have their eigenvectors. Those that were left out of it are treated as new."""
    at = np.minimum(places.searchsorted(patch.places), len(places) - 1)
    vectors, new = embedding.vectors[at], np.flatnonzero(places[at] != patch.places)
    vectors[new] = embedding.of(points[new]).values
    return as_points(vectors)


def _embedded(field: Field, k: int, embed: Callable[[Patch, Points], Dense]) -> Field:
    cloud = replace(
        field.cloud, space=Space(np.arange(k, dtype=np.uint32), np.zeros(k), np.ones(k), False, True)
    )
    in_memory = field.rows * k * 4 <= field.room

    def moved(patch: Patch, batch: Batch, _: int) -> Patch:
        batch = batch._replace(points=embed(patch, batch.points))
        return replace(
            patch, content=batch if in_memory and isinstance(patch.content, Batch) else cloud.spill(batch)
        )

    return replace(field, cloud=replace(cloud, patches=field.cloud.map(moved)), room=field.room // 4)


def _sums(field: Field, embedded: Field, found: Clustering) -> Sums:
    summing = Summing(field, len(found.centres))
    twins = dict(zip(field.cloud.patches, embedded.cloud.patches, strict=True))

    def add(patch: Patch, points: Points, weights: Floats, lane: int) -> None:
        labels = found.assignment.labels(twins[patch])
        summing.move(points, weights, np.full_like(labels, -1), labels, lane)

    field.map(add)
    return summing.allreduce()
