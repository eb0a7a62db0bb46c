"""k-means by Lloyd's iteration: minimises the inertia, Σ weight · |row - its centre|².

The stopping rule and the reseeding of empty clusters are scikit-learn's. Under cosine distance, points and
centres have length 1 (spherical k-means, Dhillon and Modha 2001).
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from terafit.learner.clusters.assignment import Assignment, Sums
from terafit.learner.clusters.centres import Centres
from terafit.learner.clusters.field import Field
from terafit.learner.clusters.seeding import seeded
from terafit.learner.clusters.settings import ClusterSettings
from terafit.learner.compiled import inline, kernel
from terafit.learner.data.block import Floats
from terafit.learner.points.cloud import Patch
from terafit.learner.points.points import Points
from terafit.learner.task import Round, State
from terafit.learner.threads import in_lanes

_BEST = "best_"
_ROUNDING = 1e-24
"""Of the mean squared norm: sums that are taken in another order move the centres by less."""


class Clustering(NamedTuple):
    centres: Floats
    sums: Sums
    inertia: float
    passes: int
    converged: bool
    assignment: Assignment


def k_means(
    field: Field, settings: ClusterSettings, start: Points | None, state: State | None
) -> Generator[Round, None, Clustering]:
    """The best of the restarts. A round's state has the run under way, and the best of those before it."""
    state, k = state or {}, settings.clusters
    best = {name: array for name, array in state.items() if name.startswith(_BEST)}
    run = {name: state[name] for name in ("centres", "norms", "passes", "converged") if name in state}
    assignment, restarts = Assignment(field, k), settings.restarts if start is None else 1
    for restart in range(int(state.get("restart", 0)), restarts):
        if not run:
            vectors = (yield from seeded(field, k, restart)) if start is None else start.dense().astype(float)
            norms = np.square(vectors).sum(axis=1) if start is None else start.norms
            run = {"centres": vectors, "norms": norms, "passes": np.array(0), "converged": np.array(False)}
        rounds = _iterate(field, settings, assignment, run)
        while True:
            try:
                progress, run = next(rounds)
            except StopIteration as end:
                found: Clustering = end.value
                break
            which = {"restart": restart + 1} if restarts > 1 else {}
            yield Round({"stage": "k-means"} | which | progress, run | best | {"restart": np.array(restart)})
        # Runs that reach the same clusters differ by rounding, which must not decide their numbering.
        if leading := not best or found.inertia < best[f"{_BEST}inertia"] * (1 - 1e-9):
            best = {
                _BEST + name: array for name, array in (run | {"inertia": np.array(found.inertia)}).items()
            }
        run = {}
    if leading:
        return found
    run = {name.removeprefix(_BEST): array for name, array in best.items()}
    assignment.start_again()
    centres = Centres(run["centres"], run["norms"], dense=field.cloud.space.dense)
    sums = assignment.update(centres, None)
    return _clustering(run, sums, assignment)


def _iterate(
    field: Field, settings: ClusterSettings, assignment: Assignment, run: State
) -> Generator[tuple[dict[str, float], State], None, Clustering]:
    space = field.cloud.space
    assignment.start_again()
    centres = Centres(run["centres"], run["norms"], dense=space.dense)
    sums = assignment.update(centres, None)
    weight = sums.weights.sum()
    size = sums.squares.sum() / weight
    variance = max(size - np.square(sums.vectors.sum(axis=0) / weight).sum(), 0)
    enough = max(settings.tol * variance / space.width, _ROUNDING * size)
    while not run["converged"] and run["passes"] < settings.passes:
        vectors, figures = _moved(field, centres, sums)
        inertia = _inertia(sums, centres.norms, figures[2])
        if not sums.rows.all() and (reseeded := _reseeded(field, centres, assignment, sums)):
            vectors, figures = _moved(field, centres, reseeded)
        norms, shifts = figures[:2]
        if not run["passes"]:  # Given centres may have features that no row has.
            shifts += np.maximum(centres.norms - np.square(centres.vectors).sum(axis=1), 0)
        passes, converged = run["passes"] + 1, shifts.sum() <= enough
        run = {
            "centres": vectors,
            "norms": norms,
            "passes": np.array(passes),
            "converged": np.array(converged),
        }
        yield {"passes": int(passes), "inertia": inertia, "moved": sums.moved}, run
        centres = Centres(vectors, norms, dense=space.dense)
        sums = assignment.update(centres, np.sqrt(shifts))
    return _clustering(run, sums, assignment)


def _clustering(run: State, sums: Sums, assignment: Assignment) -> Clustering:
    inertia = _inertia(sums, run["norms"], (sums.vectors * run["centres"]).sum(axis=1))
    return Clustering(run["centres"], sums, inertia, int(run["passes"]), bool(run["converged"]), assignment)


def _inertia(sums: Sums, norms: Floats, products: Floats) -> float:
    return float(np.maximum(sums.squares - 2 * products + sums.weights * norms, 0).sum())


def _reseeded(field: Field, centres: Centres, assignment: Assignment, sums: Sums) -> Sums | None:
    """The sums, with the rows that are farthest from their centres given to the empty clusters."""

    def merit(patch: Patch, points: Points, weights: Floats) -> Floats:
        distances = centres.distances(points, assignment.labels(patch))
        return np.where((weights > 0) & (distances > 1e-13 * points.norms), distances, 0)

    empty = np.flatnonzero(sums.rows == 0)
    far = field.leading(len(empty), merit)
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

    in_lanes(list(range(threads)), threads, work) if threads > 1 else work(0, 0)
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
