"""`--solver cocoa-primal`: CoCoA+ with the columns divided among the workers, stopping on the duality gap.

After Smith, Forte, Ma, Takáč, Jordan and Jaggi (2018). Workers make coordinate steps on their own columns and sum
one number a row, which suits far more features than rows. On one worker it is glmnet's method.

The rows stay where they were read. Each round passes over them for the gradient and the gap, and sends on only the
columns whose weights are in use or most want to be (a working set, as in Blitz and celer). It then minimises a
quadratic model of the loss over those, with momentum, and searches the line to that point.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.store import Chunk
from terafit.learner.losses import SQUARED, differentiate
from terafit.learner.models.linear.batch import Iterate, penalty
from terafit.learner.models.linear.products import scatter, scores_of
from terafit.learner.models.linear.solvers.columns import Columns, descend, moments, pick, turn
from terafit.learner.models.linear.solvers.dual_steps import audit
from terafit.learner.models.linear.solvers.exact import Patience, Start, Steps, converge
from terafit.learner.models.linear.solvers.exchange import from_all_ranks, joined_rows, with_features
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.models.linear.vectors import combination, dot
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.parallel import parallel_for

_ROW_BYTES, _ENTRY_BYTES = 120, 26
_FIRST_COLUMNS = 1000
_NONE = joined_rows([])
_MOST_SWEEPS = 200
_ACCURACY = 1e-3
"""A model is left once a sweep gains this share of what its first one did."""


class _Point(NamedTuple):
    distance: Floats
    """Of the weights from the penalty's centre."""
    objective: float
    gradient: Floats
    """Of the loss."""
    batches: list[tuple[Rows, Floats, Floats, Floats]]
    """This rank's rows without their features, and their scores, slopes and curvatures."""


def alternate(fit: Fit, start: Start) -> Steps:
    chunks = fit.examples.chunks
    rows, features = allreduce_scalars(
        fit.communicator, sum(r.rows for r in chunks), sum(r.features for r in chunks)
    )
    if rows * _ROW_BYTES > fit.room or rows >= 2**32:
        return "a worker has too little memory for a few numbers a row"
    descent, patience = _Descent(fit, start.l2), Patience(100 * fit.communicator.size)
    point = descent.evaluate(start.weights[:, 0] - descent.centre)
    while True:
        gap, passes = descent.gap(point), start.passes + math.ceil(descent.passes + descent.visits / features)
        yield Iterate((point.distance + descent.centre)[:, None], point.objective, gap), passes
        if gap <= fit.settings.tol:
            return None
        if patience.spent(gap, passes):
            return "the duality gap has stopped shrinking"
        if not descent.hold_columns(point):
            return "the columns in use do not fit the workers' memory"
        step = descent.newton_step(point, (fit.settings.most_passes - passes - 2) * features)
        for length in 0.25 ** np.arange(12):
            trial = descent.evaluate(point.distance + length * step)
            if trial.objective <= point.objective * (1 + 1e-13):
                break
        else:
            return "no step lowers the objective"
        point = trial


class _Descent:
    def __init__(self, fit: Fit, l2: float) -> None:
        self._fit, self._l1, self._l2 = fit, float(fit.settings.l1), l2
        self._examples, self._communicator, self._loss = (
            fit.examples,
            fit.communicator,
            fit.examples.targets.loss,
        )
        self.centre = np.zeros(fit.examples.union.size) if fit.centre is None else fit.centre[:, 0]
        self._held: Indices = np.empty(0, np.int64)
        """The working set. Rank r of K has its columns r, r + K, ..."""
        self._columns: Columns
        self._model: tuple[Floats, Floats, Floats] | None = None
        """The rows' curvatures, and this rank's columns' means and scatters under them."""
        self._mean_score = self._bound = 0.0
        self.passes = self.visits = 0.0

    def evaluate(self, distance: Floats) -> _Point:
        examples, self.passes = self._examples, self.passes + 1
        own = examples.union.to_local((distance + self.centre)[:, None])
        found: dict[Chunk, list[tuple[Rows, Floats, Floats, Floats]]] = {
            chunk: [] for chunk in examples.chunks
        }

        def add(chunk: Chunk, gradient: Floats, loss: Floats) -> None:
            for rows, _ in examples.batches(chunk):
                scores = scores_of(rows, own)
                value, *_, slopes, curvatures = differentiate(self._loss, rows.labels, rows.weights, scores)
                scatter(rows, slopes, gradient)
                loss += value
                bare = rows._replace(
                    starts=_NONE.starts, slots=_NONE.slots, values=_NONE.values, groups=_NONE.groups
                )
                found[chunk].append((bare, scores[:, 0], slopes[:, 0], curvatures[:, 0]))

        gradient, loss = examples.sum_over_rows([own.shape, (1,)], add)
        objective = allreduce_scalars(self._communicator, loss[0])[0] + penalty(
            distance[1:], self._l1, self._l2
        )
        batches = [batch for part in found.values() for batch in part]
        return _Point(distance, objective, examples.union.allreduce(gradient)[:, 0], batches)

    def gap(self, point: _Point) -> float:
        """The slopes serve as duals, scaled if need be until no column pulls harder than the L1 penalty holds."""
        weights, gradient = point.distance[1:], point.gradient[1:]
        hardest = float(np.abs(gradient).max(initial=0))
        scales = {1.0} if self._l2 else set()
        for scale in sorted(scales | ({min(self._l1 / (hardest or self._l1), 1.0)} if self._l1 else set())):
            of_rows = 0.0
            for rows, scores, slopes, _ in point.batches if scale < 1 else ():
                of_rows += audit(self._loss, rows, scores, scale * slopes / rows.weights.clip(1e-300))[1]
            gap = (
                allreduce_scalars(self._communicator, of_rows)[0]
                + scale * dot(gradient, weights)
                + penalty(weights, self._l1, self._l2)
            )
            if scale == 1 and self._l2:
                excess = gradient - gradient.clip(-self._l1, self._l1)
                gap += dot(excess, excess) / (2 * self._l2)
            # The slopes' sum should be 0. It counts by how far the intercept may yet move.
            gap += self._fit.intercept * abs(point.gradient[0]) * (self._fit.unit + self._mean_score)
            self._bound = max(self._bound, point.objective - gap)
        return max(point.objective - self._bound, 0.0) / max(point.objective, self._fit.floor)

    def hold_columns(self, point: _Point) -> bool:
        """Fetches a new working set if columns outside it want to move. Tells whether that fits."""
        wish = np.where(point.distance != 0, np.inf, np.abs(point.gradient))
        wish[0] = 0
        outside = wish > self._l1
        outside[self._held] = False
        if len(self._held) and not outside.any():
            return True
        wanted = np.flatnonzero(wish > 0.8 * self._l1)
        most = max(_FIRST_COLUMNS, 3 * int(np.count_nonzero(point.distance))) if self._l1 else len(wish)
        if len(wish) <= _FIRST_COLUMNS:
            wanted = np.arange(1, len(wish))
        elif len(wanted) > most:
            wanted = wanted[wish[wanted] >= np.partition(wish[wanted], -most)[-most]]
        self._held, self._model = wanted, None
        return self._fetch(point)

    def _fetch(self, point: _Point) -> bool:
        examples, communicator, self.passes = self._examples, self._communicator, self.passes + 1
        numbers = np.full(examples.union.size, -1, np.int32)
        numbers[self._held] = np.arange(len(self._held))
        numbers, picked = examples.union.to_local(numbers), dict[Chunk, list[Rows]]()
        counts = np.zeros((examples.lanes, len(self._held)), np.int64)

        def pick_from(chunk: Chunk, lane: int) -> None:
            for rows, _ in examples.batches(chunk):
                starts, size = np.empty_like(rows.starts), len(rows.slots) + 1
                used = pick(
                    rows,
                    numbers,
                    counts[lane],
                    starts,
                    slots := np.empty(size, np.uint32),
                    values := np.empty(size),
                )
                sizes[lane] += used
                if sum(sizes) * _ENTRY_BYTES <= self._fit.room:
                    few = _NONE._replace(
                        labels=rows.labels,
                        starts=starts,
                        slots=slots[:used].copy(),
                        values=values[:used].copy(),
                    )
                    picked.setdefault(chunk, []).append(few)

        sizes = [0] * examples.lanes
        parallel_for(examples.chunks, examples.lanes, pick_from)
        own = communicator.allreduce(counts.sum(axis=0))[communicator.rank :: communicator.size]
        if allreduce_scalars(communicator, max(sum(sizes), own.sum()) * _ENTRY_BYTES > self._fit.room)[0]:
            return False
        starts = np.cumsum(own) - own
        self._columns = Columns(starts, starts.copy(), np.empty(own.sum(), np.uint32), np.empty(own.sum()))
        lengths = np.concatenate(
            communicator.allgather(np.array([sum(len(b[1]) for b in point.batches)], np.int64))
        )
        next_rows = (np.cumsum(lengths) - lengths).tolist()
        batches = (rows for chunk in examples.chunks for rows in picked.pop(chunk, ()))
        for rank, rows in from_all_ranks(communicator, batches):
            if communicator.size > 1:
                rows = with_features(rows, rows.slots % communicator.size == communicator.rank)
                rows = rows._replace(slots=rows.slots // np.uint32(communicator.size))
            turn(rows, next_rows[rank], self._columns)
            next_rows[rank] += len(rows.labels)
        return True

    def newton_step(self, point: _Point, most_visits: float) -> Floats:
        """To near the minimum of the quadratic model, over the working set and the intercept."""
        communicator, columns, intercept = self._communicator, self._columns, self._fit.intercept
        mine = self._held[communicator.rank :: communicator.size]
        if self._model is None or self._loss.kind != SQUARED:
            curvatures = self._of_all_rows(point, 3)
            self._model = curvatures, np.empty(len(mine)), np.empty(len(mine))
            moments(columns, curvatures, float(curvatures.sum()), intercept, *self._model[1:])
        curvatures, means, _ = self._model
        slopes = self._of_all_rows(point, 2)
        of_intercept = -point.gradient[0] / float(curvatures.sum()) * intercept
        slopes += of_intercept * curvatures
        now = self._minimum(point.distance[mine], slopes, most_visits)
        step = np.zeros(len(self._held))
        step[communicator.rank :: communicator.size] = moves = now - point.distance[mine]
        shift, self._mean_score = allreduce_scalars(
            communicator, dot(means, moves), dot(np.abs(means), np.abs(now))
        )
        whole = np.zeros_like(point.distance)
        whole[self._held], whole[0] = communicator.allreduce(step), of_intercept - shift
        return whole

    def _minimum(self, start: Floats, first_slopes: Floats, most_visits: float) -> Floats:
        """This rank's weights after rounds of coordinate steps. Momentum starts over when it makes things worse."""
        assert self._model
        communicator, columns, (curvatures, means, diagonal) = self._communicator, self._columns, self._model
        crowd, lengths, most_visits = (
            float(communicator.size),
            columns.ends - columns.starts,
            most_visits + self.visits,
        )
        inverses = np.divide(0.5, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
        now = before = start, first_slopes
        run, least, first = 0, math.inf, 0.0
        for sweep in range(_MOST_SWEEPS):
            push = run / (run + 3)
            weights, slopes = (
                combination((1 + push, a), (-push, b)) for a, b in zip(now, before, strict=True)
            )
            own = slopes.copy() if crowd > 1 else slopes
            order = np.flatnonzero(weights) if sweep % 4 else np.arange(len(start))
            order = np.random.default_rng(sweep).permutation(order)
            shift, decrease = descend(
                columns, order, means, diagonal, curvatures, own, weights, self._l1, self._l2, crowd
            )
            combination((1.0, own), (shift, curvatures), out=own)
            if crowd > 1:
                slopes += communicator.allreduce((own - slopes) / crowd)
            value, decrease, visits = allreduce_scalars(
                communicator, penalty(weights, self._l1, self._l2), decrease, lengths[order].sum() + len(own)
            )
            value += dot((slopes - first_slopes) * inverses, slopes + first_slopes)
            self.visits, first = self.visits + visits, first or decrease
            if value <= least or not run:
                before, now, run, least = now, (weights, slopes), run + 1, value
            else:
                run = 0
            if not decrease > first * _ACCURACY or self.visits > most_visits:
                break
        return now[0]

    def _of_all_rows(self, point: _Point, field: int) -> Floats:
        own = np.concatenate([np.empty(0), *(batch[field] for batch in point.batches)])
        return np.concatenate(self._communicator.allgather(own))


solve = partial(converge, stage="primal CoCoA", method=alternate)
