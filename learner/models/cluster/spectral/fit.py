"""The steps of spectral clustering: choosing the affinity, embedding the rows, and k-means on the embedding."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.points.feature_space import FeatureSpace
from terafit.learner.dataset.points.matrix import Dense, Points
from terafit.learner.dataset.points.point_set import Batch
from terafit.learner.dataset.store import Chunk
from terafit.learner.errors import ResourceError
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.kmeans.assignment import ClusterSums, SumAccumulator
from terafit.learner.models.cluster.kmeans.lloyd import Clustering, extend_round, k_means, order_by_first_row
from terafit.learner.models.cluster.settings import MAX_ROWS_FOR_AUTO_GRAPH, NEIGHBOURS, SpectralSettings
from terafit.learner.models.cluster.spectral.embedding import Embedding
from terafit.learner.models.cluster.spectral.graph import fit_graph, graph_embedding
from terafit.learner.models.cluster.spectral.nystrom import fit_nystrom
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.task import Context, Round, Rounds, State, map_rounds

_EMBEDDING_PREFIXES = "anchor_", "reach", "eigenvalues"
"""The names of the embedding's arrays in a round's state start with these. Only Nyström's state has `reach`."""


class SpectralFit(NamedTuple):
    """The result of spectral clustering: the embedding, the embedded rows, and their k-means clustering."""

    embedding: Embedding
    eigenvalues: Floats
    embedded: WeightedPoints
    clustering: Clustering
    sums: ClusterSums
    """The clusters' sums in the original feature space."""


def fit_spectral(
    data: WeightedPoints, rows: int, settings: SpectralSettings, state: State, context: Context
) -> Rounds[SpectralFit]:
    """A collective that embeds the points and clusters them. `rows` counts those of all ranks that have weight."""
    arrays = {name: array for name, array in state.items() if name.startswith(_EMBEDDING_PREFIXES)}
    resumed, k = bool(arrays), settings.clusters
    non_zero = data.without_zero_rows(max(k, 2))
    if "reach" not in state and (state or _uses_graph(data, rows, settings, context)):
        nodes = non_zero.all_rows()
        arrays = arrays or (yield from fit_graph(data, nodes, settings, state, context.on_note))
        embedding = graph_embedding(nodes.points, data.space.unit_norm, settings, arrays)
        embedded = _embed(data, k, partial(_graph_vectors, embedding, nodes.row_ids))
    else:
        arrays = arrays or (yield from fit_nystrom(non_zero, settings))
        embedding = Embedding.from_arrays(arrays, data.space)
        embedded = _embed(data, k, lambda _, points: embedding.transform(points))
    if not resumed:
        yield Round({"stage": "eigenvectors", "last_eigenvalue": float(arrays["eigenvalues"][-1])}, arrays)
    found = yield from map_rounds(k_means(embedded, settings, None, state), partial(extend_round, {}, arrays))
    found = yield from order_by_first_row(embedded, found)
    return SpectralFit(embedding, arrays["eigenvalues"], embedded, found, _cluster_sums(data, found))


def _uses_graph(data: WeightedPoints, rows: int, settings: SpectralSettings, context: Context) -> bool:
    """A collective that returns whether the graph is wanted, and fits in half of every worker's memory."""
    affinity, communicator = settings.implied_affinity, data.communicator
    if affinity == "nystrom" or (affinity == "auto" and rows > MAX_ROWS_FOR_AUTO_GRAPH):
        return False
    sizes = data.map(lambda _, batch, __: sum(array.nbytes for array in batch.points.arrays().values()))
    edge_bytes = (settings.neighbours or NEIGHBOURS) * (8 * context.threads + 80)
    vector_bytes = 8 * max(5 * settings.clusters, 40)
    needed = 2 * allreduce_scalars(communicator, sum(sizes))[0] + rows * (edge_bytes + vector_bytes)
    if not allreduce_scalars(communicator, needed > context.memory / 2)[0]:
        return True
    if affinity == "graph":
        raise ResourceError(
            f"a graph of {rows:,} rows needs {needed / 1e9:.1f} GB on every worker, over half of its memory: "
            "use --affinity nystrom"
        )
    return False


def _graph_vectors(embedding: Embedding, node_ids: Indices, chunk: Chunk, points: Points) -> Dense:
    """Returns the eigenvectors of the chunk's rows. Those that are not in the graph are embedded as new points."""
    at = np.minimum(node_ids.searchsorted(chunk.row_ids), len(node_ids) - 1)
    vectors, new = embedding.vectors[at], np.flatnonzero(node_ids[at] != chunk.row_ids)
    vectors[new] = embedding.transform(points[new]).values
    return Dense.of(vectors)


def _embed(data: WeightedPoints, k: int, transform: Callable[[Chunk, Points], Dense]) -> WeightedPoints:
    """Returns the same rows as points of the embedding, in memory if the spare bytes can hold them."""
    fits = data.local_rows * k * 4 <= data.spare_bytes

    def embed(source: Chunk, batch: Batch, _: int) -> Chunk:
        chunk = Chunk(source.rows, 0, source.first_row, source.held_out, resident=fits and source.resident)
        data.store.write(chunk, batch._replace(points=transform(source, batch.points)))
        return chunk

    space = FeatureSpace(np.arange(k, dtype=np.uint32), np.zeros(k), np.ones(k), unit_norm=False, dense=True)
    return replace(data, space=space, chunks=data.map(embed), spare_bytes=data.spare_bytes // 4)


def _cluster_sums(data: WeightedPoints, found: Clustering) -> ClusterSums:
    sums = SumAccumulator(data, len(found.centres))

    def add(chunk: Chunk, points: Points, weights: Floats, thread: int) -> None:
        labels = found.assignment.labels(chunk)
        sums.move(points, weights, np.full_like(labels, -1), labels, thread)

    data.map_weighted(add)
    return sums.allreduce()
