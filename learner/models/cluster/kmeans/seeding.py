"""Seeding by k-means|| (Bahmani et al. 2012).

A few rounds sample candidates by their squared distance from those sampled before. Greedy k-means++ (Arthur and
Vassilvitskii 2007) then picks the centres among the candidates, each weighted by the rows that are nearest to it.
The last round can also draw a coreset, on which restarts are cheap.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.points.matrix import Dense, Points, concatenate_points
from terafit.learner.dataset.points.products import ReferencePoints, slices
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.kmeans.centres import Centres
from terafit.learner.runtime.arrays import Float32s, Floats, Int32s
from terafit.learner.task import Round, Rounds

_ROUNDS, _MIN_CANDIDATES_PER_ROUND = 5, 16
"""The paper found five rounds enough. With a small k, k/2 candidates a round would leave little choice."""
_MAX_PRECOMPUTED = 4096
"""The distances among up to this many candidates, 64 MiB of them, are computed once."""
_CORESET_RATIO = 16
"""The coreset has at most one row in this many, so that several fits to it cost less than one to all rows."""
_MIN_CORESET_ROWS, _MAX_CORESET_ROWS = 64, 512
"""The coreset's rows for each cluster. With fewer it represents the rows badly, and with more it is slow to fit."""


class Candidates(NamedTuple):
    """The result of the sampling rounds."""

    points: Points
    weights: Floats
    """The weight of the rows that are nearest to each candidate."""
    coreset: WeightedPoints | None
    """On rank 0, if there are many dense rows: a small weighted sample that stands for them all."""

    def pick_centres(self, k: int, seed: int) -> Floats:
        """Runs greedy k-means++, whose steps keep the best of a few draws. The result may differ by processor."""
        points, weights = self.points, self.weights
        references, tries = ReferencePoints(points), 2 + 2 * int(np.log(k))
        among = references.distances(points) if len(points) <= _MAX_PRECOMPUTED else None
        draws = uniform_draws(np.arange(k * tries), seed).reshape(k, tries)
        chosen, nearest, chances = np.zeros(k, np.int64), np.full(len(points), np.inf, np.float32), weights
        for step in range(k):
            cumulative = np.cumsum(chances)
            tried = cumulative.searchsorted(draws[step] * cumulative[-1], "right").clip(max=len(points) - 1)
            distances = references.distances(points[tried]) if among is None else among[tried]
            after = np.minimum(distances, nearest)
            best = np.argmin(after @ weights)
            chosen[step], nearest = tried[best], after[best]
            nearest[chosen[step]] = 0
            chances = weights * nearest
        return points[chosen].toarray().astype(np.float64)


def sample_candidates(
    data: WeightedPoints, k: int, restart: int, *, with_coreset: bool
) -> Rounds[Candidates]:
    """A collective that runs the sampling rounds. They have no state, so a lost worker starts the seeding again."""
    data, per_round = data.with_private_state(), max(-(-k // 2), _MIN_CANDIDATES_PER_ROUND)
    samples = [data.sample(per_round, restart).points]

    def update(chunk: Chunk, points: Points) -> tuple[Float32s, Int32s]:
        """Takes the newest sample into account, and returns each row's squared distance and nearest candidate."""
        state = data.store.state(chunk) if chunk.has_state else np.full(2 * chunk.rows, np.inf, np.float32)
        distances, nearest = state[: chunk.rows], state[chunk.rows :].view(np.int32)
        if len(samples[-1]):
            labels, found = search(points)
            np.copyto(nearest, labels + sum(map(len, samples[:-1])), where=found < distances)
            np.minimum(distances, found, out=distances)
            data.store.set_state(chunk, state)
        return distances, nearest

    def priority(chunk: Chunk, points: Points, weights: Floats) -> Floats:
        return weights * update(chunk, points)[0] / data.draws(chunk.row_ids, restart, len(samples))

    for _ in range(_ROUNDS - 1):
        search = _nearest_search(samples[-1])
        samples.append(data.top(per_round, priority).points)
        yield Round({"stage": "seeding", "candidates": sum(map(len, samples))}, {})
    search, candidates = _nearest_search(samples[-1]), concatenate_points(samples)
    local = np.zeros((data.threads, len(candidates) + 2))

    def add_weights(chunk: Chunk, points: Points, weights: Floats, thread: int) -> None:
        distances, nearest = update(chunk, points)
        local[thread, :-2] += np.bincount(nearest, weights, len(candidates))
        local[thread, -2:] += (weights * distances).sum(), np.count_nonzero(weights)

    data.map_weighted(add_weights)
    sums = data.communicator.allreduce(local.sum(axis=0))
    totals, (inertia, rows) = sums[:-2], sums[-2:]
    samples.append(candidates[:0])  # With no new candidates, `update` only reads the stored distances.

    def sensitivity(chunk: Chunk, points: Points, weights: Floats) -> Floats:
        """Favours rows that are far from the candidates, or in a small group (Bachem, Lucic and Krause 2018)."""
        distances, nearest = update(chunk, points)
        chances = distances / (inertia or 1) + 1 / np.maximum(len(totals) * totals[nearest], 1e-300)
        return np.asarray(weights * chances / data.draws(chunk.row_ids, restart, _ROUNDS))

    size, coreset = min(int(rows) // _CORESET_RATIO, _MAX_CORESET_ROWS * k), None
    if with_coreset and isinstance(candidates, Dense) and size >= _MIN_CORESET_ROWS * k:
        drawn = data.top(size, sensitivity, root=0)
        if data.communicator.rank == 0:
            inclusion = drawn.priorities * data.draws(drawn.row_ids, restart, _ROUNDS) / drawn.priorities[-1]
            coreset = data.local_subset(drawn.points, drawn.weights / np.minimum(inclusion, 1))
    return Candidates(candidates, totals, coreset)


def _nearest_search(sample: Points) -> Callable[[Points], tuple[Int32s, Float32s]]:
    """Returns a function that gives each point's nearest in the sample, and its squared distance."""
    if isinstance(sample, Dense):
        return Centres(sample.values.astype(np.float64), sample.norms, dense=True).nearest
    return partial(_nearest_reference, ReferencePoints(sample))


def _nearest_reference(references: ReferencePoints, points: Points) -> tuple[Int32s, Float32s]:
    labels, found = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    for rows in slices(len(points), (1 << 18) // len(references)):
        distances = references.distances(points[rows])
        labels[rows] = best = distances.argmin(axis=1)
        found[rows] = distances[np.arange(len(best)), best]
    return labels, found
