"""k-means|| (Bahmani et al. 2012): a few rounds of sampling rows by their squared distance from those sampled
before, and then greedy k-means++ (Arthur and Vassilvitskii 2007) on the sample, weighted by the rows it stands for.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.points.cloud import Patch
from terafit.learner.dataset.points.points import Dense, Points, joined
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.cluster.centres import Centres
from terafit.learner.models.cluster.field import Field, RowState
from terafit.learner.models.cluster.nearest import Labels
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.task import Round

_ROUNDS = 5
_LEAST_A_ROUND = 16
_LARGEST_SQUARE = 4096
_CORESET_SHARE = 16
_CORESET_ROWS = 64, 512
"""For each cluster. With fewer, a clustering of the coreset says little about all rows."""


class Seeding(NamedTuple):
    sample: Points
    shares: Floats
    """The weight of the rows that are nearest to each of the sample."""
    coreset: Field | None
    """Of many dense rows: a weighted few that stand for all."""

    def centres(self, k: int, seed: int) -> Floats:
        """They may differ by processor."""
        return self.sample[_greedy(self.sample, self.shares, k, seed)].dense().astype(np.float64)


def seeded(field: Field, k: int, restart: int, *, with_coreset: bool) -> Generator[Round, None, Seeding]:
    """Its rounds have no state: a lost worker starts the seeding again."""
    batch, nearest = max(-(-k // 2), _LEAST_A_ROUND), RowState(field.cloud)
    samples = [field.sample(batch, restart).points]

    def update(patch: Patch, points: Points) -> tuple[Float32s, Labels]:
        """Each row's squared distance from the sample, and its nearest there."""
        state = nearest.get(patch)
        state = np.full(2 * patch.rows, np.inf, np.float32) if state is None else state
        distances, owners = state[: patch.rows], state[patch.rows :].view(np.int32)
        if len(samples[-1]):
            labels, found = measure(points)
            np.copyto(owners, labels + sum(map(len, samples[:-1])), where=found < distances)
            np.minimum(distances, found, out=distances)
            nearest.put(patch, state)
        return distances, owners

    def merit(patch: Patch, points: Points, weights: Floats) -> Floats:
        return weights * update(patch, points)[0] / field.luck(patch.places, restart, len(samples))

    for _ in range(_ROUNDS - 1):
        measure = _measurer(samples[-1])
        samples.append(field.leading(batch, merit).points)
        yield Round({"stage": "seeding", "candidates": sum(map(len, samples))}, {})
    measure, sample = _measurer(samples[-1]), joined(samples)
    lanes = np.zeros((field.cloud.threads, len(sample) + 2))

    def count(patch: Patch, points: Points, weights: Floats, lane: int) -> None:
        distances, owners = update(patch, points)
        lanes[lane, :-2] += np.bincount(owners, weights, len(sample))
        lanes[lane, -2:] += (weights * distances).sum(), np.count_nonzero(weights)

    field.map(count)
    sums = field.communicator.allreduce(lanes.sum(axis=0))
    shares, (inertia, rows) = sums[:-2], sums[-2:]
    samples.append(sample[:0])

    def sensitivity(patch: Patch, points: Points, weights: Floats) -> Floats:
        """Rows that are far from the sample, or in a small group, are likelier (Bachem, Lucic and Krause 2018)."""
        distances, owners = update(patch, points)
        chances = distances / (inertia or 1) + 1 / np.maximum(len(shares) * shares[owners], 1e-300)
        return np.asarray(weights * chances / field.luck(patch.places, restart, _ROUNDS))

    size, coreset = min(int(rows) // _CORESET_SHARE, _CORESET_ROWS[1] * k), None
    if with_coreset and isinstance(sample, Dense) and size >= _CORESET_ROWS[0] * k:
        drawn = field.leading(size, sensitivity)
        odds = drawn.merits * field.luck(drawn.places, restart, _ROUNDS) / drawn.merits[-1]
        coreset = field.of_sample(drawn.points, drawn.weights / np.minimum(odds, 1))
    return Seeding(sample, shares, coreset)


def _measurer(sample: Points) -> Callable[[Points], tuple[Labels, Float32s]]:
    if isinstance(sample, Dense):
        return Centres(sample.values.astype(np.float64), sample.norms, dense=True).roughly_nearest
    return partial(_nearest_anchor, Anchors(sample))


def _nearest_anchor(anchors: Anchors, points: Points) -> tuple[Labels, Float32s]:
    labels, found = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    for first in range(0, len(points), step := max((1 << 18) // len(anchors), 1)):
        distances = anchors.distances(points[first : first + step])
        labels[first : first + step] = best = distances.argmin(axis=1)
        found[first : first + step] = distances[np.arange(len(best)), best]
    return labels, found


def _greedy(sample: Points, weights: Floats, k: int, seed: int) -> Indices:
    """Each step draws a few candidates, and keeps the one that leaves the least inertia."""
    anchors, trials = Anchors(sample), 2 + 2 * int(np.log(k))
    square = anchors.distances(sample) if len(sample) <= _LARGEST_SQUARE else None
    luck = uniform_draws(np.arange(k * trials), seed).reshape(k, trials)
    chosen, nearest, chances = np.zeros(k, np.int64), np.full(len(sample), np.inf, np.float32), weights
    for step in range(k):
        ladder = np.cumsum(chances)
        tried = np.minimum(ladder.searchsorted(luck[step] * ladder[-1], "right"), len(sample) - 1)
        left = np.minimum(anchors.distances(sample[tried]) if square is None else square[tried], nearest)
        best = np.argmin(left @ weights)
        chosen[step], nearest = tried[best], left[best]
        nearest[chosen[step]] = 0
        chances = weights * nearest
    return chosen
