"""k-means by Lloyd's iteration, which minimises the inertia: Σ weight · |row - its centre|².

`tol` and the reseeding of empty clusters are scikit-learn's. Under cosine distance, points and
centres have length 1 (spherical k-means, Dhillon and Modha 2001).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.points.matrix import Points
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.kmeans.assignment import Assignment, ClusterSums
from terafit.learner.models.cluster.kmeans.centres import Centres
from terafit.learner.models.cluster.kmeans.seeding import sample_candidates
from terafit.learner.models.cluster.settings import ClusterSettings
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.task import Json, Round, Rounds, State, map_rounds

_RUN = "centres", "norms", "passes", "converged", "inertia"
"""The arrays in the state of one run. Those of the best earlier restart have the prefix `_BEST`."""
_BEST = "best_"
_INERTIA_TIE = 1e-9
"""Runs that reach the same clusters differ in inertia by less than this share, which must not decide the labels."""
_SHIFT_ROUNDING = 1e-24
"""Summing in another order gives the centres a squared shift below this share of the mean squared norm."""
_INERTIA_ROUNDING = 1e-9
"""Rounding raises the inertia by less than this share of the sum of the squared norms."""
_MIN_WORK_FOR_THREADS = 1 << 20
"""With fewer rows times (columns + k) than this, a pass is over before another thread could start."""


class _StoppingRule(NamedTuple):
    """When a run stops: after `passes`, at scikit-learn's `tol`, or once a pass gains too little."""

    passes: int
    tol: float = 1e-4
    min_gain: float = 5e-5
    """A pass must lower the inertia by this share of it, or of what the clusters explain if that is less."""


_CORESET_STARTS, _CORESET_RULE = 10, _StoppingRule(30, min_gain=5e-4)
"""The starts that are tried on coresets, over all restarts. They need only be ranked, so they stop early."""


class Clustering(NamedTuple):
    """The result of k-means: the run's last state, and the sums and labels that belong to its centres."""

    run: State
    sums: ClusterSums
    assignment: Assignment

    @property
    def centres(self) -> Floats:
        return self.run["centres"]

    def summary(self) -> Json:
        return {name: self.run[name].item() for name in ("inertia", "passes", "converged")}


def k_means(
    data: WeightedPoints, settings: ClusterSettings, init: Points | None, state: State
) -> Rounds[Clustering]:
    """Runs k-means once for each restart, and returns the clustering with the lowest inertia.

    A round's state holds the current run and the best earlier one.
    """
    k, restarts = settings.clusters, settings.restarts if init is None else 1
    if data.local_rows * (data.space.width + k) < _MIN_WORK_FOR_THREADS:
        data = replace(data, threads=1)
    assignment, rule = Assignment(data, k), _StoppingRule(settings.passes)
    if settings.tol is not None or init is not None:  # Only `tol` then stops the run, as in scikit-learn.
        rule = _StoppingRule(rule.passes, rule.tol if settings.tol is None else settings.tol, 0)
    best = {name: array for name, array in state.items() if name.startswith(_BEST)}
    run = {name: state[name] for name in _RUN if name in state}
    for restart in range(int(state.get("restart", 0)), restarts):
        if not run and init is not None:
            run = _new_run(init.toarray().astype(np.float64)) | {"norms": init.norms}
        elif not run:
            starts = _CORESET_STARTS // restarts
            run = _new_run((yield from _seed(data.without_zero_rows(1), k, restart, starts)))
        progress = {"stage": "k-means"} | ({"restart": restart + 1} if restarts > 1 else {})
        extend = partial(extend_round, progress, best | {"restart": np.array(restart)})
        found = yield from map_rounds(_iterate(data, rule, assignment, run), extend)
        if is_best := not best or found.run["inertia"] < best[f"{_BEST}inertia"] * (1 - _INERTIA_TIE):
            best = {_BEST + name: array for name, array in found.run.items()}
        run = {}
    if is_best:
        return found
    run = {name.removeprefix(_BEST): array for name, array in best.items()}
    return (yield from _iterate(data, _StoppingRule(0), assignment, run))


def order_by_first_row(data: WeightedPoints, found: Clustering) -> Rounds[Clustering]:
    """Returns the same clusters, renumbered in the order of their first rows in the input."""
    firsts = np.full(len(found.centres), np.iinfo(np.int64).max)
    for chunk, batch in data:
        weighted = data.weights(chunk, batch) > 0
        np.minimum.at(firsts, found.assignment.labels(chunk)[weighted], chunk.row_ids[weighted])
    order = np.argsort(data.communicator.allreduce(firsts, "min"), kind="stable")
    run = found.run | {name: found.run[name][order] for name in ("centres", "norms")}
    return (yield from _iterate(data, _StoppingRule(0), found.assignment, run))


def extend_round(progress: Json, state: State, done: Round) -> Round:
    """Returns the round `done` with `progress` added to its progress, and `state` to its state if it has one."""
    return Round(progress | done.progress, done.state and done.state | state)


def _seed(data: WeightedPoints, k: int, restart: int, starts: int) -> Rounds[Floats]:
    """Returns initial centres. If there is a coreset, they are the best of several cheap fits to it."""
    candidates = yield from sample_candidates(data, k, restart, with_coreset=starts > 1)
    coreset, seeds = candidates.coreset, [hash((data.seed, restart, start)) for start in range(starts or 1)]

    def fit_coreset(seed: int, _: int) -> State:
        assert coreset
        if seeds.index(seed) % 2:  # k-means++ favours outliers. Random rows lead to other optima.
            centres = coreset.sample(k, seed).points.toarray().astype(np.float64)
        else:
            centres = candidates.pick_centres(k, seed)
        for done in _iterate(coreset, _CORESET_RULE, Assignment(coreset, k), last := _new_run(centres)):
            last = done.state
        return last

    if data.communicator.rank:
        centres = np.empty((k, data.space.width))
    elif coreset:
        runs = parallel_for(seeds, data.threads, fit_coreset)
        lowest = min(run["inertia"] for run in runs) * (1 + _INERTIA_TIE)
        centres = next(run["centres"] for run in runs if run["inertia"] <= lowest)
    else:
        centres = candidates.pick_centres(k, seeds[0])
    return data.communicator.broadcast(centres)


def _new_run(centres: Floats) -> State:
    values = centres, np.square(centres).sum(axis=1), np.array(0), np.array(False), np.array(np.inf)
    return dict(zip(_RUN, values, strict=True))


def _iterate(
    data: WeightedPoints, rule: _StoppingRule, assignment: Assignment, run: State
) -> Rounds[Clustering]:
    """Runs Lloyd's iteration from the state `run`, yielding each pass. With no passes left, it only assigns rows."""
    dense, unit_norm = data.space.dense, data.space.unit_norm
    if unit_norm:  # Exactly 1, so that rounding does not decide a tie.
        run = run | {"norms": np.sign(run["norms"])}
    centres = Centres(run["centres"], run["norms"], dense=dense)
    sums = assignment.start(centres)
    weight = sums.weights.sum()
    mean_norm = sums.squares.sum() / weight
    variance = max(mean_norm - np.square(sums.vectors.sum(axis=0) / weight).sum(), 0)
    min_shift = max(rule.tol * variance / data.space.width, _SHIFT_ROUNDING * mean_norm)
    # This is the inertia for k = 1. With a centre of length 1, that is more than the variance.
    total = weight * (mean_norm + 1 - 2 * np.sqrt(max(mean_norm - variance, 0)) if unit_norm else variance)
    while not run["converged"] and run["passes"] < rule.passes:
        vectors, (norms, shifts, products) = _update_centres(data, centres, sums)
        inertia = _inertia(sums, centres.norms, products)
        if _is_empty(sums, unit_norm).any() and (reseeded := _reseed_empty(data, centres, assignment, sums)):
            vectors, (norms, shifts, _) = _update_centres(data, centres, reseeded)
        if not run["passes"]:  # Given centres may have features that no row has.
            shifts += np.maximum(centres.norms - np.square(centres.vectors).sum(axis=1), 0)
        gain = run["inertia"] - inertia
        stalled = rule.min_gain > 0 and gain < rule.min_gain * min(inertia, total - inertia)
        # A centre of zeros that gets length 1 raises the inertia of the next pass.
        rose = -gain > _INERTIA_ROUNDING * weight * mean_norm or (unit_norm and (norms > centres.norms).any())
        passes, converged = int(run["passes"]) + 1, (shifts.sum() <= min_shift or stalled) and not rose
        run = dict(zip(_RUN, map(np.asarray, (vectors, norms, passes, converged, inertia)), strict=True))
        yield Round({"passes": passes, "inertia": inertia, "moved": sums.moved}, run)
        centres = Centres(vectors, norms, dense=dense)
        sums = assignment.update(centres, np.sqrt(shifts))
    inertia = _inertia(sums, run["norms"], (sums.vectors * run["centres"]).sum(axis=1))
    return Clustering(run | {"inertia": np.array(inertia)}, sums, assignment)


def _inertia(sums: ClusterSums, norms: Floats, products: Floats) -> float:
    """Returns the inertia, given each centre's squared norm and its inner product with its cluster's sum."""
    return float(np.maximum(sums.squares - 2 * products + sums.weights * norms, 0).sum())


def _is_empty(sums: ClusterSums, unit_norm: bool) -> Mask:
    """Returns whether each cluster has no rows or, under cosine distance, only rows of zeros."""
    return np.asarray((sums.rows <= 0) | (unit_norm & (sums.squares <= 1e-12 * sums.weights)))


def _reseed_empty(
    data: WeightedPoints, centres: Centres, assignment: Assignment, sums: ClusterSums
) -> ClusterSums | None:
    """Returns the sums with the rows that are farthest from their centres moved to the empty clusters."""

    def priority(chunk: Chunk, points: Points, weights: Floats) -> Floats:
        distances = centres.distances(points, assignment.labels(chunk))
        return np.where((weights > 0) & (distances > 1e-13 * points.norms), distances, 0)

    empty = np.flatnonzero(_is_empty(sums, data.space.unit_norm))
    far = data.without_zero_rows(0).top(len(empty), priority)
    if not len(far.row_ids):
        return None
    vectors, rows, weights = sums.vectors.copy(), sums.rows.copy(), sums.weights.copy()
    donors = data.communicator.broadcast(centres.nearest(far.points)[0])
    for cluster, donor, point, weight in zip(empty, donors, far.points.toarray(), far.weights, strict=False):
        vectors[cluster], rows[cluster], weights[cluster] = weight * point.astype(float), 1, weight
        vectors[donor] -= vectors[cluster]
        rows[donor], weights[donor] = rows[donor] - 1, weights[donor] - weight
    return sums._replace(vectors=vectors, rows=rows, weights=np.where(rows > 0, weights, 0))


def _update_centres(data: WeightedPoints, centres: Centres, sums: ClusterSums) -> tuple[Floats, Floats]:
    """Returns the new centres, and three statistics of each cluster, shape (3, k).

    These are the new centre's squared norm, its squared shift, and the old centre's product with the cluster's sum.
    """
    new, stats = np.empty_like(centres.vectors), np.empty((3, len(centres)))
    threads = data.threads if new.size > 1 << 16 else 1

    def average(thread: int, _: int) -> None:
        rows = slice(len(new) * thread // threads, len(new) * (thread + 1) // threads)
        old, unit_norm = centres.vectors[rows], data.space.unit_norm
        _average(sums.vectors[rows], sums.weights[rows], old, unit_norm, new[rows], stats, rows.start)

    parallel_for(range(threads), threads, average) if threads > 1 else average(0, 0)
    return new, stats


@kernel
def _average(
    sums: Floats, weights: Floats, old: Floats, unit: bool, new: Floats, stats: Floats, at: int
) -> None:
    """Writes the clusters' means, and their `stats` from index `at`. A cluster without a mean keeps its centre.

    It sums in a fixed order, since every rank must get the same bits.
    """
    for cluster in range(len(new)):
        divisor, length = weights[cluster], 0.0
        if unit and divisor > 0:
            for value in sums[cluster]:
                length += value * value
            divisor = np.sqrt(length)
        factor, norm, shift, product = 1 / divisor, 0.0, 0.0, 0.0
        for column in range(new.shape[1]):
            before = old[cluster, column]
            new[cluster, column] = value = sums[cluster, column] * factor if divisor > 0 else before
            norm += value * value
            shift += (value - before) * (value - before)
            product += sums[cluster, column] * before
        stats[0, at + cluster] = 1.0 if unit and norm else norm
        stats[1, at + cluster], stats[2, at + cluster] = shift, product
