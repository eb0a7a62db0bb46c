"""k-means|| (Bahmani et al. 2012): a few rounds of sampling rows by their squared distance from those sampled
before, and then greedy k-means++ (Arthur and Vassilvitskii 2007) on the sample, weighted by the rows it stands for.
"""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np

from terafit.learner.clusters.centres import Centres
from terafit.learner.clusters.field import Field, RowState
from terafit.learner.clusters.nearest import Labels
from terafit.learner.data.block import Floats, Positions
from terafit.learner.data.sampling import draws
from terafit.learner.points.cloud import Patch
from terafit.learner.points.points import Dense, Points, Singles, joined
from terafit.learner.points.products import Anchors
from terafit.learner.task import Round

_ROUNDS = 5
_LEAST_A_ROUND = 16
_LARGEST_SQUARE = 4096


def seeded(field: Field, k: int, restart: int) -> Generator[Round, None, Floats]:
    """Its rounds have no state: a lost worker starts the seeding again."""
    batch, nearest = max(-(-k // 2), _LEAST_A_ROUND), RowState(field.cloud)
    samples = [field.sample(batch, restart).points]

    def update(patch: Patch, points: Points) -> tuple[Singles, Labels]:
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
        return weights * update(patch, points)[0] / field.lottery(patch, restart, len(samples))

    for _ in range(_ROUNDS - 1):
        measure = _measurer(samples[-1])
        samples.append(field.leading(batch, merit).points)
        yield Round({"stage": "seeding", "candidates": sum(map(len, samples))}, {})
    measure, sample = _measurer(samples[-1]), joined(samples)
    shares = np.zeros((field.cloud.threads, len(sample)))

    def count(patch: Patch, points: Points, weights: Floats, lane: int) -> None:
        shares[lane] += np.bincount(update(patch, points)[1], weights, len(sample))

    field.map(count)
    weights, chosen = field.communicator.allreduce(shares.sum(axis=0)), np.zeros(k, np.int64)
    if field.communicator.rank == 0:
        chosen = _greedy(sample, weights, k, hash((field.seed, restart, _ROUNDS)))
    return sample[field.communicator.broadcast(chosen)].dense().astype(np.float64)


def _measurer(sample: Points) -> Callable[[Points], tuple[Labels, Singles]]:
    if isinstance(sample, Dense):
        return Centres(sample.values.astype(np.float64), sample.norms, dense=True).roughly_nearest
    return partial(_nearest_anchor, Anchors(sample))


def _nearest_anchor(anchors: Anchors, points: Points) -> tuple[Labels, Singles]:
    labels, found = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    for first in range(0, len(points), step := max((1 << 18) // len(anchors), 1)):
        distances = anchors.distances(points[first : first + step])
        labels[first : first + step] = best = distances.argmin(axis=1)
        found[first : first + step] = distances[np.arange(len(best)), best]
    return labels, found


def _greedy(sample: Points, weights: Floats, k: int, seed: int) -> Positions:
    """Each step draws a few candidates, and keeps the one that leaves the least inertia."""
    anchors, trials = Anchors(sample), 2 + 2 * int(np.log(k))
    square = anchors.distances(sample) if len(sample) <= _LARGEST_SQUARE else None
    luck = draws(np.arange(k * trials), seed).reshape(k, trials)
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
