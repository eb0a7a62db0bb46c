"""Many classes of few rows each. Every pair is then one working set, so the pairs are dealt to ranks and threads.

A class is compared with a run of later classes at a time, and compiled code solves those pairs one by one.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.dataset.points.kernels import KernelAnchors
from terafit.learner.models.svm.examples import Examples
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.problem import Solution
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.models.svm.smo import BARRED, MOST_ROWS, STEPS_A_ROW, optimise
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.parallel import parallel_for

_MOST_VALUES = 1 << 24
"""Of the points, which every rank gets, and of the classes' own kernel matrices."""
_STRIP = 1 << 18
_FIGURES = len(Solution._fields) - 2


class _Scratch(NamedTuple):
    square: Float32s
    singles: Float32s
    doubles: Floats


def solve_small_pairs(
    examples: Examples, gram: KernelGram, settings: KernelSettings
) -> list[Solution] | None:
    """A collective. None unless all classes are small, and float32 is precise enough."""
    communicator, own = gram.communicator, np.concatenate(examples.members)
    sizes = communicator.allreduce(np.array([len(rows) for rows in examples.members]))
    if gram.reach < 1 or len(sizes) < 3 or not 0 < sizes.min() <= sizes.max() <= MOST_ROWS // 2:
        return None
    if (
        max(sizes.sum() * sizes.max(), allreduce_scalars(communicator, gram.points.values.size)[0])
        > _MOST_VALUES
    ):
        return None
    columns = examples.table.numbers, examples.classes, examples.row_weights
    numbers, classes, weights = (np.concatenate(communicator.allgather(column[own])) for column in columns)
    order, starts = np.lexsort((numbers, classes)), np.append(0, np.cumsum(sizes))
    points, numbers, costs = (
        gram.pooled(own)[order],
        numbers[order],
        np.minimum(settings.C * weights[order], gram.reach),
    )

    within = np.empty((len(points), sizes.max()), np.float32)
    for first, last in pairwise(starts):
        members = points[first:last]
        within[first:last, : last - first] = KernelAnchors(gram.kernel, members).values(members)
    scratch = [_scratch(2 * sizes.max()) for _ in range(gram.threads)]
    jobs = list(_jobs(sizes))
    results: dict[int, Floats] = {}

    def solve(index: int, lane: int) -> None:
        one, first, last = jobs[index]
        anchors = KernelAnchors(gram.kernel, points[starts[one] : starts[one + 1]])
        strip = anchors.values(points[starts[first] : starts[last]])
        out = np.empty((last - first) * (sizes[one] + _FIGURES) + len(strip))
        limits = float(settings.tol), settings.most_passes
        _solve_strip(within, strip, starts, costs, one, first, last, *limits, scratch[lane], out)
        results[index] = out

    parallel_for(
        np.array_split(np.arange(len(jobs)), communicator.size)[communicator.rank].tolist(),
        gram.threads,
        solve,
    )
    found = np.concatenate([np.empty(0), *(results[index] for index in sorted(results))])
    solutions = list(
        _solutions(np.concatenate(communicator.allgather(found)), np.split(numbers, starts[1:-1]))
    )
    beyond = gram.doubles and any(np.abs(each.coefficients).max() >= gram.reach for each in solutions)
    return None if beyond else solutions


def _scratch(rows: int) -> _Scratch:
    return _Scratch(np.empty((rows, rows), np.float32), np.empty((4, rows), np.float32), np.empty((4, rows)))


def _jobs(sizes: Indices) -> Iterator[tuple[int, int, int]]:
    """A class, and a range of later ones."""
    for one in range(len(sizes)):
        step = int(_STRIP // (sizes[one] * sizes.max())) + 1
        yield from ((one, first, min(first + step, len(sizes))) for first in range(one + 1, len(sizes), step))


def _solutions(found: Floats, members: list[Indices]) -> Iterator[Solution]:
    """`found` has each pair's figures, and then a coefficient for each of its rows."""
    at = 0
    for one, initial_model in enumerate(members):
        for later in members[one + 1 :]:
            numbers, figures = np.concatenate((initial_model, later)), found[at : at + _FIGURES].tolist()
            at += _FIGURES + len(numbers)
            yield Solution(numbers, found[at - len(numbers) : at], *figures)


@kernel
def _solve_strip(
    within: Float32s,
    strip: Float32s,
    starts: Indices,
    costs: Floats,
    one: int,
    first: int,
    last: int,
    tol: float,
    passes: int,
    scratch: _Scratch,
    out: Floats,
) -> None:
    square, split, at = scratch.square, starts[one + 1] - starts[one], 0
    low, high = scratch.doubles[0], scratch.doubles[1]
    for i in range(split):
        _copy(within[starts[one] + i, :split], square[i])
        low[i], high[i] = -costs[starts[one] + i], 0
    for other in range(first, last):
        size = starts[other + 1] - starts[other]
        across = strip[starts[other] - starts[first] :]
        for j in range(size):
            _copy(across[j], square[split + j])
            _copy(within[starts[other] + j, :size], square[split + j, split:])
            low[split + j], high[split + j] = 0, costs[starts[other] + j]
        for i in range(split):
            line = square[i, split:]
            for j in range(size):
                line[j] = across[j, i]
        end = at + _FIGURES + split + size
        _solve_pair(scratch, tol, passes, out[at : at + _FIGURES], out[at + _FIGURES : end])
        at = end


@inline
def _copy(source: Any, target: Any) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def _solve_pair(
    scratch: _Scratch, tol: float, most_passes: int, figures: Floats, coefficients: Floats
) -> None:
    """Each pass works in float32, and then brings the errors up to date in float64."""
    square, singles, doubles, count = scratch.square, scratch.singles, scratch.doubles, len(coefficients)
    low, high, errors, before = doubles[0], doubles[1], doubles[2], doubles[3]
    diagonal, rough, rising, falling = singles[0], singles[1, :count], singles[2], singles[3]
    for i in range(count):
        coefficients[i], errors[i], diagonal[i] = 0, np.sign(low[i] + high[i]), square[i, i]
    passes, (highest, lowest) = 0, _extremes(errors, coefficients, low, high)
    while highest - lowest > tol and passes < most_passes:
        for i in range(count):
            before[i], rough[i] = coefficients[i], errors[i] - (highest + lowest) / 2
            rising[i], falling[i] = BARRED * (before[i] >= high[i]), BARRED * (before[i] <= low[i])
        optimise(
            square, diagonal, rough, rising, falling, coefficients, low, high, 0.9 * tol, STEPS_A_ROW * count
        )
        passes += 1
        for i in range(count):
            change, line = coefficients[i] - before[i], square[i]
            for j in range(count if change else 0):
                errors[j] -= change * line[j]
        highest, lowest = _extremes(errors, coefficients, low, high)
    intercept = (highest + lowest) / 2
    objective, gap = _objective(errors, coefficients, low, high, intercept)
    figures[0], figures[1], figures[2] = intercept, passes, objective
    figures[3], figures[4] = gap, highest - lowest <= tol


@inline
def _extremes(errors: Floats, coefficients: Floats, low: Floats, high: Floats) -> tuple[float, float]:
    """The highest error of a row that can rise, and the lowest of one that can fall."""
    highest, lowest = -np.inf, np.inf
    for i in range(len(coefficients)):
        highest = max(highest, errors[i] if coefficients[i] < high[i] else -np.inf)
        lowest = min(lowest, errors[i] if coefficients[i] > low[i] else np.inf)
    return highest, lowest


@inline
def _objective(
    errors: Floats, coefficients: Floats, low: Floats, high: Floats, intercept: float
) -> tuple[float, float]:
    """And the duality gap."""
    linear = norm = loss = 0.0
    for i in range(len(coefficients)):
        linear += abs(coefficients[i])
        norm += abs(coefficients[i]) - coefficients[i] * errors[i]
        loss += max((low[i] + high[i]) * (errors[i] - intercept), 0)
    return norm / 2 + loss, max(norm + loss - linear, 0)
