"""k-means by Lloyd's iteration: minimises the inertia, Σ weight · |row - its centre|².

`tol` and the reseeding of empty clusters are scikit-learn's. Under cosine distance, points and
centres have length 1 (spherical k-means, Dhillon and Modha 2001).
"""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from terafit.learner.dataset.points.cloud import Patch
from terafit.learner.dataset.points.points import Points
from terafit.learner.models.cluster.assignment import Assignment, Sums
from terafit.learner.models.cluster.centres import Centres
from terafit.learner.models.cluster.field import Field
from terafit.learner.models.cluster.seeding import seeded
from terafit.learner.models.cluster.settings import ClusterSettings
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.task import Json, Round, State

Result = TypeVar("Result")

_RUN = "centres", "norms", "passes", "converged", "inertia"
_BEST = "best_"
_SAME = 1e-9
"""Runs that reach the same clusters differ in inertia by rounding, which must not decide their numbering."""
_ROUNDING = 1e-24
"""Of the mean squared norm: sums that are taken in another order move the centres by less."""
_NOISE = 1e-9
"""Of the sum of the squared norms: rounding raises the inertia by less."""


class _Rule(NamedTuple):
    """When to stop."""

    passes: int
    tol: float
    gain: float
    """A pass must lower the inertia by this share of it, or of what the clusters explain if that is less."""


_TOL, _LEAST_GAIN = 1e-4, 5e-5
_ROUGH = _Rule(30, _TOL, 5e-4)
_TRIES = 10


class Clustering(NamedTuple):
    run: State
    sums: Sums
    assignment: Assignment

    @property
    def centres(self) -> Floats:
        return self.run["centres"]

    @property
    def inertia(self) -> float:
        return float(self.run["inertia"])

    def figures(self) -> Json:
        return {name: self.run[name].item() for name in ("inertia", "passes", "converged")}


def k_means(
    field: Field, settings: ClusterSettings, start: Points | None, state: State | None
) -> Generator[Round, None, Clustering]:
    """The best of the restarts. A round's state has the run under way, and the best of those before it."""
    field = field.paced(settings.clusters)
    state, assignment = state or {}, Assignment(field, settings.clusters)
    best = {name: array for name, array in state.items() if name.startswith(_BEST)}
    run = {name: state[name] for name in _RUN if name in state}
    restarts = settings.restarts if start is None else 1
    rule = _Rule(
        settings.passes,
        _TOL if settings.tol is None else settings.tol,
        _LEAST_GAIN if settings.tol is None and start is None else 0,
    )
    for restart in range(int(state.get("restart", 0)), restarts):
        if start is not None:
            run = run or _new_run(start.dense().astype(np.float64)) | {"norms": start.norms}
        run = run or _new_run(
            (
                yield from _first_centres(
                    field.with_directions(1), settings.clusters, restart, _TRIES // restarts
                )
            )
        )
        shown = {"stage": "k-means"} | ({"restart": restart + 1} if restarts > 1 else {})
        rounds = _iterate(field, rule, assignment, run)
        found = yield from relayed(rounds, shown, best | {"restart": np.array(restart)})
        if leading := not best or found.inertia < best[f"{_BEST}inertia"] * (1 - _SAME):
            best = {_BEST + name: array for name, array in found.run.items()}
        run = {}
    if leading:
        return found
    run = {name.removeprefix(_BEST): array for name, array in best.items()}
    return (yield from _iterate(field, rule._replace(passes=0), assignment, run))


def numbered_by_first_row(field: Field, found: Clustering) -> Generator[Round, None, Clustering]:
    """The same clusters, numbered in the order in which the input first has each."""
    firsts = np.full(len(found.centres), np.iinfo(np.int64).max)
    for patch, batch in field.cloud:
        learnt = field.weights(patch, batch) > 0
        np.minimum.at(firsts, found.assignment.labels(patch)[learnt], patch.places[learnt])
    order = np.argsort(field.communicator.allreduce(firsts, "min"), kind="stable")
    run = found.run | {name: found.run[name][order] for name in ("centres", "norms")}
    return (yield from _iterate(field, _Rule(0, 0, 0), found.assignment, run))


def relayed(
    rounds: Generator[Round, None, Result], progress: Json, state: State
) -> Generator[Round, None, Result]:
    """The same rounds, with more in their progress, and in their state if they have one."""
    while True:
        try:
            done = next(rounds)
        except StopIteration as end:
            result: Result = end.value
            return result
        yield Round(progress | done.progress, done.state and done.state | state)


def _first_centres(field: Field, k: int, restart: int, tries: int) -> Generator[Round, None, Floats]:
    """Where there is a coreset, a few seedings are each followed through on it, which costs little."""
    seeding = yield from seeded(field, k, restart, with_coreset=tries > 1)
    coreset, seeds = seeding.coreset, [hash((field.seed, restart, attempt)) for attempt in range(tries or 1)]
    ends: dict[int, State] = {}

    def follow(seed: int, _: int) -> None:
        assert coreset
        # k-means++ favours outliers, so every other start is plain rows, which find other optima.
        plain = seeds.index(seed) % 2
        start = coreset.sample(k, seed).points.dense().astype(float) if plain else seeding.centres(k, seed)
        for done in _iterate(coreset, _ROUGH, Assignment(coreset, k), _new_run(start)):
            ends[seed] = done.state

    if field.communicator.rank:
        centres = np.empty((k, field.cloud.space.width))
    elif coreset:
        parallel_for(seeds, field.cloud.threads, follow)
        least = min(end["inertia"] for end in ends.values()) * (1 + _SAME)
        centres = next(ends[seed]["centres"] for seed in seeds if ends[seed]["inertia"] <= least)
    else:
        centres = seeding.centres(k, seeds[0])
    return field.communicator.broadcast(centres)


def _new_run(centres: Floats) -> State:
    values = centres, np.square(centres).sum(axis=1), np.array(0), np.array(False), np.array(np.inf)
    return dict(zip(_RUN, values, strict=True))


def _iterate(
    field: Field, rule: _Rule, assignment: Assignment, run: State
) -> Generator[Round, None, Clustering]:
    space = field.cloud.space
    assignment.start_again()
    if space.unit:  # Exactly 1, so that rounding does not decide a tie.
        run = run | {"norms": np.sign(run["norms"])}
    centres = Centres(run["centres"], run["norms"], dense=space.dense)
    sums = assignment.update(centres, None)
    weight = sums.weights.sum()
    size = sums.squares.sum() / weight
    variance = max(size - np.square(sums.vectors.sum(axis=0) / weight).sum(), 0)
    enough = max(rule.tol * variance / space.width, _ROUNDING * size)
    # The inertia of one cluster. Of unit points, that is more than their variance.
    whole = weight * (size + 1 - 2 * np.sqrt(max(size - variance, 0)) if space.unit else variance)
    while not run["converged"] and run["passes"] < rule.passes:
        vectors, figures = _moved(field, centres, sums)
        inertia = _inertia(sums, centres.norms, figures[2])
        if not _occupied(sums, space.unit).all() and (
            reseeded := _reseeded(field, centres, assignment, sums)
        ):
            vectors, figures = _moved(field, centres, reseeded)
        norms, shifts = figures[:2]
        if not run["passes"]:  # Given centres may have features that no row has.
            shifts += np.maximum(centres.norms - np.square(centres.vectors).sum(axis=1), 0)
        stalled = run["inertia"] - inertia < rule.gain * min(inertia, whole - inertia) if rule.gain else False
        # A centre of zeros that gets length 1 raises the inertia of the next pass.
        rose = inertia - run["inertia"] > _NOISE * weight * size or (
            space.unit and (norms > centres.norms).any()
        )
        passes, converged = int(run["passes"]) + 1, (shifts.sum() <= enough or stalled) and not rose
        run = dict(zip(_RUN, map(np.asarray, (vectors, norms, passes, converged, inertia)), strict=True))
        yield Round({"passes": passes, "inertia": inertia, "moved": sums.moved}, run)
        centres = Centres(vectors, norms, dense=space.dense)
        sums = assignment.update(centres, np.sqrt(shifts))
    inertia = _inertia(sums, run["norms"], (sums.vectors * run["centres"]).sum(axis=1))
    return Clustering(run | {"inertia": np.array(inertia)}, sums, assignment)


def _inertia(sums: Sums, norms: Floats, products: Floats) -> float:
    return float(np.maximum(sums.squares - 2 * products + sums.weights * norms, 0).sum())


def _occupied(sums: Sums, unit: bool) -> Mask:
    """Under cosine distance, rows of zeros alone give a cluster no centre."""
    return np.asarray((sums.rows > 0) & (sums.squares > 1e-12 * sums.weights if unit else True))


def _reseeded(field: Field, centres: Centres, assignment: Assignment, sums: Sums) -> Sums | None:
    """The sums, with the rows that are farthest from their centres given to the empty clusters."""

    def merit(patch: Patch, points: Points, weights: Floats) -> Floats:
        distances = centres.distances(points, assignment.labels(patch))
        return np.where((weights > 0) & (distances > 1e-13 * points.norms), distances, 0)

    empty = np.flatnonzero(~_occupied(sums, field.cloud.space.unit))
    far = field.with_directions(0).leading(len(empty), merit)
    if not len(far.places):
        return None
    vectors, rows, weights = sums.vectors.copy(), sums.rows.copy(), sums.weights.copy()
    donors = field.communicator.broadcast(centres.nearest(far.points))
    for cluster, donor, point, weight in zip(empty, donors, far.points.dense(), far.weights, strict=False):
        vectors[cluster], rows[cluster], weights[cluster] = weight * point.astype(float), 1, weight
        vectors[donor] -= vectors[cluster]
        rows[donor], weights[donor] = rows[donor] - 1, weights[donor] - weight
    return sums._replace(vectors=vectors, rows=rows, weights=np.where(rows > 0, weights, 0))


def _moved(field: Field, centres: Centres, sums: Sums) -> tuple[Floats, Floats]:
    """The new centres; and their squared norms, their squared moves, and each sum's product with its old one."""
    vectors, figures = np.empty_like(centres.vectors), np.empty((3, len(centres)))
    threads = field.cloud.threads if vectors.size > 1 << 16 else 1

    def work(first: int, _: int) -> None:
        _average(
            sums.vectors,
            sums.weights,
            centres.vectors,
            field.cloud.space.unit,
            first,
            threads,
            vectors,
            figures,
        )

    parallel_for(list(range(threads)), threads, work) if threads > 1 else work(0, 0)
    return vectors, figures


@inline
def _squared(vector: Floats) -> float:
    total = 0.0
    for value in vector:
        total += value * value
    return total


@kernel
def _average(
    sums: Floats,
    weights: Floats,
    old: Floats,
    unit: bool,
    first: int,
    step: int,
    new: Floats,
    figures: Floats,
) -> None:
    """In a fixed order, since every rank must get the same bits. A cluster without a mean keeps its centre."""
    for cluster in range(first, len(new), step):
        divisor = np.sqrt(_squared(sums[cluster])) if unit and weights[cluster] > 0 else weights[cluster]
        factor, norm, shift, product = 1 / divisor, 0.0, 0.0, 0.0
        for column in range(new.shape[1]):
            before = old[cluster, column]
            new[cluster, column] = value = sums[cluster, column] * factor if divisor > 0 else before
            norm += value * value
            shift += (value - before) * (value - before)
            product += sums[cluster, column] * before
        figures[0, cluster], figures[1, cluster], figures[2, cluster] = (
            1.0 if unit and norm else norm,
            shift,
            product,
        )
