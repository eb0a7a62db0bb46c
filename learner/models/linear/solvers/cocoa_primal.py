"""`--solver cocoa-primal`: CoCoA+ with the columns divided among the workers, stopping on the duality gap.

After Smith, Forte, Ma, Takáč, Jordan and Jaggi (2018). Workers make coordinate steps on their own columns and sum
one number a row, which suits far more features than rows. On one worker it is glmnet's method.

The rows stay where they were read. Each round passes over them for the gradient and the gap, and sends on only the
columns whose weights are non-zero or have the largest gradients (a working set, as in Blitz and celer). It then
minimises a quadratic model of the loss over those, with momentum, and does a line search towards that point.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.exchange import shuffle
from terafit.learner.dataset.sparse import Csr, starts_of
from terafit.learner.dataset.store import Chunk
from terafit.learner.losses.kernels import differentiate
from terafit.learner.models.linear.batch.objective import penalty
from terafit.learner.models.linear.batch.solver import Iterate
from terafit.learner.models.linear.coordinate import primal_steps
from terafit.learner.models.linear.coordinate.dual_steps import loss_and_gap
from terafit.learner.models.linear.coordinate.primal_steps import Columns, QuadraticModel
from terafit.learner.models.linear.products import scatter, score_rows
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.convergence import (
    GAP_STALLED,
    StallDetector,
    Start,
    Steps,
    converge,
)
from terafit.learner.models.linear.vectors import dot, linear_combination
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.runtime.parallel import parallel_for

_ROW_BYTES, _ENTRY_BYTES = 120, 26
"""A rank's memory for each row of the whole input, and for each entry of the working set, held as rows and columns."""
_MIN_WORKING_SET = 1000
"""The working set may always have so many columns. A larger one makes sweeps slower, and is replaced less often."""
_MAX_SWEEPS, _MODEL_ACCURACY = 200, 1e-3
"""A quadratic model is left after so many sweeps, or once a sweep gains this share of what its first one did."""


class _Batch(NamedTuple):
    """What is kept of some rows after a pass. Each array has shape (rows,)."""

    labels: Floats
    weights: Floats
    scores: Floats
    gradients: Floats
    hessians: Floats


class _Point(NamedTuple):
    """The objective and the loss's gradient at some weights, given as their `distance` from the penalty's centre."""

    distance: Floats
    objective: float
    gradient: Floats
    batches: list[_Batch]


def _steps(fit: FitContext, start: Start) -> Steps:
    rows, features = allreduce_scalars(fit.communicator, fit.dataset.local_rows, fit.dataset.local_features)
    if rows * _ROW_BYTES > fit.memory.cache_bytes or rows >= 2**32:
        return "a worker has too little memory for a few numbers a row"
    solver, stall = _ProximalNewton(fit, start.l2), StallDetector(100 * fit.communicator.size)
    point = solver.evaluate(start.weights[:, 0] - solver.centre)
    while True:
        gap, passes = solver.gap(point), start.passes + math.ceil(solver.passes + solver.visits / features)
        yield Iterate((point.distance + solver.centre)[:, None], point.objective, gap), passes
        if gap <= fit.settings.tol:
            return None
        if stall.has_stalled(gap, passes):
            return GAP_STALLED
        if not solver.update_working_set(point):
            return "the columns in use do not fit the workers' memory"
        step = solver.newton_step(point, (fit.settings.max_passes - passes - 2) * features)
        for length in 0.25 ** np.arange(12):
            trial = solver.evaluate(point.distance + length * step)
            if trial.objective <= point.objective * (1 + 1e-13):
                break
        else:
            return "no step lowers the objective"
        point = trial


class _ProximalNewton:
    """One rank's part of primal CoCoA+. It counts its work in `passes` over rows and `visits` to columns' entries."""

    def __init__(self, fit: FitContext, l2: float) -> None:
        self._fit, self._l1, self._l2 = fit, float(fit.settings.l1), l2
        self._dataset, self._communicator = fit.dataset, fit.communicator
        self._loss = fit.dataset.targets.loss
        self.centre = np.zeros(fit.dataset.union.size) if fit.centre is None else fit.centre[:, 0]
        self._working_set: Indices = np.empty(0, np.int64)
        self._local = slice(fit.communicator.rank, None, fit.communicator.size)
        """This rank's columns within the working set."""
        self._columns: Columns
        self._model: QuadraticModel | None = None
        self._mean_score = self._lower_bound = self.passes = self.visits = 0.0

    def evaluate(self, distance: Floats) -> _Point:
        dataset, self.passes = self._dataset, self.passes + 1
        local = dataset.union.to_local((distance + self.centre)[:, None])
        batches: dict[Chunk, list[_Batch]] = {chunk: [] for chunk in dataset.chunks}

        def add(chunk: Chunk, gradient: Floats, loss: Floats) -> None:
            for rows, _ in dataset.batches(chunk):
                scores = score_rows(rows, local)
                found = differentiate(self._loss, rows.labels, rows.weights, scores)
                scatter(rows, found.gradients, gradient)
                loss += found.value
                by_row = scores[:, 0], found.gradients[:, 0], found.hessians[:, 0]
                batches[chunk].append(_Batch(rows.labels, rows.weights, *by_row))

        gradient, loss = dataset.accumulate([local.shape, (1,)], add)
        objective = self._communicator.allreduce(loss).item() + penalty(distance[1:], self._l1, self._l2)
        in_order = [batch for part in batches.values() for batch in part]
        return _Point(distance, objective, dataset.union.allreduce(gradient)[:, 0], in_order)

    def gap(self, point: _Point) -> float:
        """Returns the relative duality gap. The duals are the rows' gradients, scaled down as far as L1 demands."""
        weights, gradient, l1, l2 = point.distance[1:], point.gradient[1:], self._l1, self._l2
        scales = {1.0} if l2 else set()
        if l1:
            scales.add(min(l1 / (float(np.abs(gradient).max(initial=0)) or l1), 1.0))
        for scale in sorted(scales):
            of_rows = 0.0
            for batch in point.batches if scale < 1 else ():
                duals = scale * batch.gradients / batch.weights.clip(1e-300)
                of_rows += loss_and_gap(self._loss, batch.labels, batch.weights, batch.scores, duals)[1]
            [of_rows] = allreduce_scalars(self._communicator, of_rows)
            gap = of_rows + scale * dot(gradient, weights) + penalty(weights, l1, l2)
            if scale == 1 and l2:
                excess = gradient - gradient.clip(-l1, l1)
                gap += dot(excess, excess) / (2 * l2)
            # The duals' sum should be 0. Any remainder is multiplied by how far the intercept may still move.
            gap += self._fit.intercept * abs(point.gradient[0]) * (self._fit.score_unit + self._mean_score)
            self._lower_bound = max(self._lower_bound, point.objective - gap)
        return max(point.objective - self._lower_bound, 0.0) / max(point.objective, self._fit.min_objective)

    def update_working_set(self, point: _Point) -> bool:
        """Chooses a new working set if a column outside it should leave 0. Returns False if memory cannot hold it."""
        priority = np.where(point.distance != 0, np.inf, np.abs(point.gradient))
        priority[0] = 0
        violating = priority > self._l1
        violating[self._working_set] = False
        if len(self._working_set) and not violating.any():
            return True
        wanted = np.flatnonzero(priority > 0.8 * self._l1)
        size = max(_MIN_WORKING_SET, 3 * int(np.count_nonzero(point.distance))) if self._l1 else len(priority)
        if len(priority) <= _MIN_WORKING_SET:
            wanted = np.arange(1, len(priority))
        elif len(wanted) > size:
            wanted = wanted[priority[wanted] >= np.partition(priority[wanted], -size)[-size]]
        self._working_set, self._model = wanted, None
        return self._fetch_columns()

    def _fetch_columns(self) -> bool:
        """Sends each column of the working set to the rank that owns it, unless some rank would run out of memory."""
        dataset, communicator, self.passes = self._dataset, self._communicator, self.passes + 1
        positions, selected = dataset.positions_in(self._working_set), dict[Chunk, list[Csr]]()
        counts, sizes = np.zeros((dataset.threads, len(self._working_set)), np.int64), [0] * dataset.threads
        max_entries = self._fit.memory.cache_bytes // _ENTRY_BYTES

        def select(chunk: Chunk, thread: int) -> None:
            for rows, _ in dataset.batches(chunk):
                size = len(rows.slots) + 1
                out = Csr(np.empty_like(rows.starts), np.empty(size, np.uint32), np.empty(size))
                sizes[thread] += (used := primal_steps.select_columns(rows, positions, counts[thread], out))
                if sum(sizes) <= max_entries:
                    trimmed = Csr(out.starts, out.indices[:used].copy(), out.values[:used].copy())
                    selected.setdefault(chunk, []).append(trimmed)

        parallel_for(dataset.chunks, dataset.threads, select)
        offsets = starts_of(communicator.allreduce(counts.sum(axis=0))[self._local])
        if allreduce_scalars(communicator, max(sum(sizes), offsets[-1]) > max_entries)[0]:
            return False
        starts, size = offsets[:-1], offsets[-1]
        self._columns = Columns(starts, starts.copy(), np.empty(size, np.uint32), np.empty(size))
        next_rows = starts_of(np.concatenate(communicator.allgather(np.array([dataset.local_rows])))).tolist()
        matrices = (matrix for chunk in dataset.chunks for matrix in selected.pop(chunk, ()))
        for sender, batch in shuffle(communicator, (_by_owner(m, communicator.size) for m in matrices)):
            primal_steps.append_rows(matrix := Csr._make(batch), next_rows[sender], self._columns)
            next_rows[sender] += matrix.n_rows
        return True

    def newton_step(self, point: _Point, max_visits: float) -> Floats:
        """Returns a step to near the minimum of the quadratic model, over the working set and the intercept."""
        start, intercept = point.distance[self._working_set[self._local]], self._fit.intercept
        if self._model is None or not self._loss.quadratic:
            hessians = self._allgather(batch.hessians for batch in point.batches)
            self._model = QuadraticModel(hessians, np.empty(len(start)), np.empty(len(start)))
            primal_steps.measure_moments(self._columns, hessians, hessians.sum(), intercept, *self._model[1:])
        hessians, means, _ = self._model
        gradients = self._allgather(batch.gradients for batch in point.batches)
        of_intercept = -point.gradient[0] / float(hessians.sum()) * intercept
        gradients += of_intercept * hessians
        weights = self._minimise_model(self._model, start, gradients, self.visits + max_visits)
        moves = np.zeros(len(self._working_set))
        moves[self._local] = weights - start
        local_sums = dot(means, weights - start), dot(np.abs(means), np.abs(weights))
        shift, self._mean_score = allreduce_scalars(self._communicator, *local_sums)
        step = np.zeros_like(point.distance)
        step[self._working_set], step[0] = self._communicator.allreduce(moves), of_intercept - shift
        return step

    def _minimise_model(
        self, model: QuadraticModel, start: Floats, at_start: Floats, max_visits: float
    ) -> Floats:
        """Returns this rank's weights after sweeps with momentum, which restarts whenever the model's value rises.

        `at_start` holds every row's gradient at the weights `start`.
        """
        communicator, columns, penalties = self._communicator, self._columns, (self._l1, self._l2)
        sigma, lengths, hessians = float(communicator.size), columns.ends - columns.starts, model.hessians
        half_inverses = np.divide(0.5, hessians, out=np.zeros_like(hessians), where=hessians > 0)
        now = before = start, at_start
        run, lowest, first = 0, math.inf, 0.0
        for sweep in range(_MAX_SWEEPS):
            momentum, pairs = run / (run + 3), zip(now, before, strict=True)
            weights, gradients = (linear_combination((1 + momentum, a), (-momentum, b)) for a, b in pairs)
            local = gradients.copy() if sigma > 1 else gradients
            order = np.flatnonzero(weights) if sweep % 4 else np.arange(len(start))
            order = np.random.default_rng(sweep).permutation(order)
            shift, decrease = primal_steps.sweep(columns, order, model, local, weights, *penalties, sigma)
            linear_combination((1.0, local), (shift, hessians), out=local)
            if sigma > 1:
                gradients += communicator.allreduce((local - gradients) / sigma)
            local_sums = penalty(weights, *penalties), decrease, lengths[order].sum() + len(local)
            value, decrease, visits = allreduce_scalars(communicator, *local_sums)
            value += dot((gradients - at_start) * half_inverses, gradients + at_start)
            self.visits, first = self.visits + visits, first or decrease
            if value <= lowest or not run:
                before, now, run, lowest = now, (weights, gradients), run + 1, value
            else:
                run = 0
            if not decrease > first * _MODEL_ACCURACY or self.visits > max_visits:
                break
        return now[0]

    def _allgather(self, parts: Iterable[Floats]) -> Floats:
        return np.concatenate(self._communicator.allgather(np.concatenate([np.empty(0), *parts])))


def _by_owner(matrix: Csr, ranks: int) -> list[Csr]:
    """Splits a matrix by columns. Rank r gets the columns r, r + ranks and so on, as its columns 0, 1 and so on."""
    if ranks == 1:
        return [matrix]
    indices, owners = np.divmod(matrix.indices, np.uint32(ranks))
    return [matrix._replace(indices=indices).filter_entries(owners == rank) for rank in range(ranks)]


solve = partial(converge, stage="primal CoCoA", method=_steps)
