"""The exact solver for many small classes. Each pair is one working set, so ranks and threads take whole pairs.

One class is compared with a range of later classes at a time, and compiled code solves those pairs one by one.
"""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.dataset.points.kernel_functions import KernelColumns
from terafit.learner.dataset.points.matrix import gather_points
from terafit.learner.dataset.sparse import starts_of
from terafit.learner.models.svm.dataset import TrainingSet
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.models.svm.solvers.problem import Solution
from terafit.learner.models.svm.solvers.smo import MAX_WORKING_SET, run_smo
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.parallel import parallel_for

_MAX_VALUES = 1 << 24
"""Every rank gets all points and each class's own kernel matrix. This holds each of the two to 64 MiB."""
_TASK_VALUES = 1 << 18
"""The kernel values between classes that one task computes, which stay in a core's own cache."""
_SCALARS = len(Solution._fields) - 2


class _Classes(NamedTuple):
    """The rows of all ranks, ordered by class, and when to stop solving a pair."""

    starts: Indices
    within: Float32s
    """Each row's kernel values with the rows of its own class, shape (rows, largest class)."""
    costs: Floats
    tol: float
    max_passes: int


class _Scratch(NamedTuple):
    """One thread's buffers: a pair's kernel matrix, and four vectors of each precision."""

    matrix: Float32s
    float32: Float32s
    float64: Floats


def solve_small_pairs(data: TrainingSet, gram: KernelGram, settings: KernelSettings) -> list[Solution] | None:
    """A collective that solves all pairs. It returns None unless all classes are small and float32 is enough."""
    communicator, rows, sizes = gram.communicator, np.concatenate(data.class_rows), data.count_classes()
    if gram.float32_limit < 1 or len(sizes) < 3 or not 0 < sizes.min() <= sizes.max() <= MAX_WORKING_SET // 2:
        return None
    point_values = allreduce_scalars(communicator, gram.points.values.size)[0]
    if max(sizes.sum() * sizes.max(), point_values) > _MAX_VALUES:
        return None
    columns = (column[rows] for column in (data.local.row_ids, data.classes, data.weights))
    points, (row_ids, labels, weights) = gather_points(communicator, gram.points[rows], *columns)
    order, starts, size = np.lexsort((row_ids, labels)), starts_of(sizes), 2 * sizes.max()
    points, costs = points[order], np.minimum(settings.C * weights[order], gram.float32_limit)
    within = np.empty((len(points), sizes.max()), np.float32)
    for first, last in pairwise(starts):
        part = points[first:last]
        within[first:last, : last - first] = KernelColumns(gram.kernel, part).at(part)
    classes = _Classes(starts, within, costs, float(settings.tol), settings.max_passes)
    scratch = [
        _Scratch(np.empty((size, size), np.float32), np.empty((4, size), np.float32), np.empty((4, size)))
        for _ in range(gram.threads)
    ]

    def solve(task: Indices, thread: int) -> Floats:
        one, first, last = task
        columns = KernelColumns(gram.kernel, points[starts[one] : starts[one + 1]])
        between = columns.at(points[starts[first] : starts[last]])
        out = np.empty((last - first) * (sizes[one] + _SCALARS) + len(between))
        _solve_task(classes, between, one, first, last, scratch[thread], out)
        return out

    tasks = np.array_split(np.array(list(_tasks(sizes))), communicator.size)[communicator.rank].tolist()
    local = np.concatenate([np.empty(0), *parallel_for(tasks, gram.threads, solve)])
    packed = np.concatenate(communicator.allgather(local))
    solutions = list(_unpack(packed, np.split(row_ids[order], starts[1:-1])))
    capped = gram.float64 and any(np.abs(each.coefficients).max() >= gram.float32_limit for each in solutions)
    return None if capped else solutions


def _tasks(sizes: Indices) -> Iterator[tuple[int, int, int]]:
    """Yields the units of work `(one, first, last)`, each of which pairs class `one` with those in [first, last)."""
    for one in range(len(sizes)):
        step = int(_TASK_VALUES // (sizes[one] * sizes.max())) + 1
        yield from ((one, first, min(first + step, len(sizes))) for first in range(one + 1, len(sizes), step))


def _unpack(packed: Floats, class_ids: list[Indices]) -> Iterator[Solution]:
    """Reads each pair's solution: its scalar fields, and then a coefficient for each of its rows."""
    at = 0
    for row_ids in map(np.concatenate, combinations(class_ids, 2)):
        scalars, at = packed[at : at + _SCALARS].tolist(), at + _SCALARS + len(row_ids)
        yield Solution(row_ids, packed[at - len(row_ids) : at], *scalars)


@kernel
def _solve_task(
    classes: _Classes, between: Float32s, one: int, first: int, last: int, scratch: _Scratch, out: Floats
) -> None:
    """Solves class `one` against each class in [first, last). `between` is the kernel of their rows with its rows."""
    starts, within, costs, matrix = classes.starts, classes.within, classes.costs, scratch.matrix
    low, high, split, at = scratch.float64[0], scratch.float64[1], starts[one + 1] - starts[one], 0
    for i in range(split):
        _copy(within[starts[one] + i, :split], matrix[i])
        low[i], high[i] = -costs[starts[one] + i], 0
    for other in range(first, last):
        size, across = starts[other + 1] - starts[other], between[starts[other] - starts[first] :]
        for j in range(size):
            _copy(across[j], matrix[split + j])
            _copy(within[starts[other] + j, :size], matrix[split + j, split:])
            low[split + j], high[split + j] = 0, costs[starts[other] + j]
        for i in range(split):
            line = matrix[i, split:]
            for j in range(size):
                line[j] = across[j, i]
        end = at + _SCALARS + split + size
        scalars, coefficients = out[at : at + _SCALARS], out[at + _SCALARS : end]
        _solve_pair(scratch, classes.tol, classes.max_passes, scalars, coefficients)
        at = end


@inline
def _copy(source: Any, target: Any) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def _solve_pair(
    scratch: _Scratch, tol: float, max_passes: int, scalars: Floats, coefficients: Floats
) -> None:
    """Solves one pair of classes. Each pass runs SMO in float32, and then updates the gradient in float64."""
    (matrix, float32, float64), count = scratch, len(coefficients)
    low, high, gradient, before, rounded = float64[0], float64[1], float64[2], float64[3], float32[3, :count]
    for i in range(count):
        coefficients[i], gradient[i] = 0, np.sign(low[i] + high[i])
    passes, (highest, lowest) = 0, _extremes(gradient, coefficients, low, high)
    while highest - lowest > tol and passes < max_passes:
        for i in range(count):
            before[i], rounded[i] = coefficients[i], gradient[i] - (highest + lowest) / 2
        run_smo(matrix, rounded, coefficients, low, high, 0.9 * tol, float32)
        passes += 1
        for i in range(count):
            change, line = coefficients[i] - before[i], matrix[i]
            for j in range(count if change else 0):
                gradient[j] -= change * line[j]
        highest, lowest = _extremes(gradient, coefficients, low, high)
    intercept, linear, quadratic, loss = (highest + lowest) / 2, 0.0, 0.0, 0.0
    for i in range(count):
        linear += abs(coefficients[i])
        quadratic += abs(coefficients[i]) - coefficients[i] * gradient[i]
        loss += max((low[i] + high[i]) * (gradient[i] - intercept), 0)
    scalars[0], scalars[1], scalars[2] = intercept, passes, quadratic / 2 + loss
    scalars[3], scalars[4] = max(quadratic + loss - linear, 0), highest - lowest <= tol


@inline
def _extremes(gradient: Floats, coefficients: Floats, low: Floats, high: Floats) -> tuple[float, float]:
    """Returns the highest gradient of a row that can rise, and the lowest of one that can fall."""
    highest, lowest = -np.inf, np.inf
    for i in range(len(coefficients)):
        highest = max(highest, gradient[i] if coefficients[i] < high[i] else -np.inf)
        lowest = min(lowest, gradient[i] if coefficients[i] > low[i] else np.inf)
    return highest, lowest
