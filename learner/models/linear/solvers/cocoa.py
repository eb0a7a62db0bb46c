"""`--solver cocoa`: CoCoA+ with dual coordinate descent on each worker, stopping on the duality gap.

After Smith, Forte, Ma, Takáč, Jordan and Jaggi, "CoCoA: A General Framework for Communication-Efficient Distributed
Optimization" (2018). On one worker it is LIBLINEAR's dual method. `--aggregation average` is the distributed block
minimisation of Pechyony, Shen and Jones (2011).

Dual steps need every weight to be penalised, and crawl where a column's Hessian dwarfs its penalty. So the intercept
and such columns get a further, proximal penalty on their distance from an anchor. The anchor moves to the weights
after each sweep (the proximal point method), so that penalty vanishes at the optimum.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.store import Chunk
from terafit.learner.losses.kernels import differentiate
from terafit.learner.models.linear.batch.objective import penalty
from terafit.learner.models.linear.batch.solver import Iterate
from terafit.learner.models.linear.coordinate.active_set import ActiveSet
from terafit.learner.models.linear.coordinate.dual_steps import clip_duals, loss_and_gap, measure_slack, sweep
from terafit.learner.models.linear.data.column_statistics import column_moments
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.products import scatter, score_rows
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.convergence import (
    GAP_STALLED,
    StallDetector,
    Start,
    Steps,
    converge,
)
from terafit.learner.models.linear.vectors import dot
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered

_GROUP, _WINDOW = 4, 12
"""The rows of `_GROUP` chunks are shuffled together, `_WINDOW` batches of each at a time. Sweeping chunks one by one
would leave each with an error of its own.
"""
_FEW_FEATURES, _MAX_ACTIVE_SHARE = 5e6, 0.4
"""Data of under `_FEW_FEATURES` non-zeros is wholly active. In larger data, an active set above `_MAX_ACTIVE_SHARE` of
the non-zeros would save too little of a pass.
"""
_PROXIMAL, _STRONG_PROXIMAL = 0.007, 0.025
"""A column's two penalties together are at least this share of its Hessian: the larger at a kink, or among workers."""
_INTERCEPT_DAMPING = 4.0
"""A step moves the intercept this many times less than it moves the rest of the score, on one worker."""
_ACTIVE_SLACK = 3.0
"""Rows stay active within this many mean violations of the kink. A wider set is slower, and is outgrown later."""
_MIN_SWEEP_COST = 0.02
"""A sweep counts as at least this share of a pass, so that sweeps of a tiny active set still lead to a check."""


def _steps(fit: FitContext, start: Start) -> Steps:
    solver, tol, work = _DualAscent(fit, start), fit.settings.tol, float(start.passes + start.warm)
    stall, shortfall = StallDetector(30 * fit.communicator.size), 1.0
    gap = estimate = last_estimate = math.inf
    del start
    while True:
        # A check costs a pass, so it waits until the sweeps' own estimates suggest that it will show progress.
        until = min(work + 2 + work / 4 if solver.active else 2 * work + 8, fit.settings.max_passes - 1)
        while work < until:
            estimate, cost = solver.sweep()
            work += cost
            if solver.active:
                if not estimate * shortfall > max(min(gap, 1) / 10, tol / 2):
                    break
                continue
            # The estimate is of the gap during the sweep, which has shrunk since.
            near = not estimate * math.sqrt(min(estimate / last_estimate, 1)) > tol
            check_due = last_estimate < math.inf and (near or solver.can_shrink)
            last_estimate = estimate or math.inf
            if check_due or fit.held_out:
                break
            if not near and work < until:
                yield solver.estimated_iterate(estimate), math.ceil(work - 1e-9)
        iterate, work = solver.check(), work + 1
        yield iterate, math.ceil(work - 1e-9)
        if (gap := iterate.gap) <= tol:
            return None
        if fit.communicator.size > 1:  # A worker's own estimate cannot see how it differs from the others.
            shortfall = max(gap / (estimate or math.inf), 1.0)
        if stall.has_stalled(gap, work):
            return GAP_STALLED


class _Shuffled(NamedTuple):
    """Up to `_GROUP` batches with their duals, and a random order of their rows, as the `sweep` kernel takes them."""

    batches: tuple[Rows, ...]
    duals: tuple[Float32s, ...]
    order: Indices
    features: int

    @classmethod
    def of(cls, parts: list[tuple[Rows, Float32s]], random: np.random.Generator) -> "_Shuffled":
        turns = np.full((max(len(rows.labels) for rows, _ in parts), len(parts)), -1)
        for k, (rows, _) in enumerate(parts):  # Taking turns in a fixed order spares mispredicted branches.
            weighted = random.permutation(np.flatnonzero(rows.weights))
            turns[: len(weighted), k] = weighted * _GROUP + k
        batches, duals = zip(*parts, *parts[:1] * (_GROUP - len(parts)), strict=True)
        return cls(batches, duals, turns[turns >= 0], sum(len(rows.slots) for rows, _ in parts))


def _shuffle_chunks(
    dataset: Dataset, duals: dict[Chunk, Float32s], random: np.random.Generator
) -> Iterator[list[_Shuffled]]:
    """Yields the rows of the chunks in `duals` in random order, a window of `_WINDOW` batches a chunk at a time.

    The windows bound the memory that generated interactions take.
    """
    streams = [(dataset.batches(chunk), array) for chunk, array in duals.items()]
    while parts := [(rows, array[span]) for each, array in streams for rows, span in islice(each, _WINDOW)]:
        parts = [parts[i] for i in random.permutation(len(parts))]
        yield [_Shuffled.of(parts[at : at + _GROUP], random) for at in range(0, len(parts), _GROUP)]


class _DualAscent:
    """One rank's duals, and the weights w that they imply.

    In each column it keeps (l2 + proximal)·w = l2·prior + proximal·anchor - Σ row weight·dual·value.
    """

    def __init__(self, fit: FitContext, start: Start) -> None:
        dataset, union, ranks = fit.dataset, fit.dataset.union, fit.communicator.size
        self._fit, self._l2, self._dataset, self._store = fit, start.l2, dataset, dataset.shard.store
        self._loss = dataset.targets.loss
        [self._features] = allreduce_scalars(fit.communicator, dataset.local_features)
        self._centre = np.zeros(union.size) if fit.centre is None else np.append(0.0, fit.centre[1:, 0])
        proximal, self._mean_row_norm = _proximal_penalties(fit, start.l2)
        self._anchored = anchored = np.append(0, np.flatnonzero(proximal[1:]) + 1)
        self._proximal, self._anchors = proximal[anchored], start.weights[anchored, 0]
        inverse_penalty = 1 / (proximal + start.l2)
        inverse_penalty[0] = fit.intercept / proximal[0]

        # CoCoA+'s gamma and sigma. Steps can be added up if each rank acts as if all who have a column took its step.
        averaging = fit.settings.aggregation == "average"
        self._gamma, self._params = 1 / ranks if averaging else 1.0, np.empty((dataset.local_size, 2))
        self._sigma: Floats | int = ranks
        if ranks > 1 and not averaging:
            self._sigma = union.to_local(union.allreduce(np.ones(dataset.local_size)))
        self._params[:, 1] = union.to_local(inverse_penalty) * self._sigma
        self._weights = self._params[:, 0] if ranks == 1 else np.empty(union.size)
        self._weights[:] = self._centre - inverse_penalty * self._start_duals(start)
        self._anchor_shares = inverse_penalty[anchored] * self._proximal
        self._weights[anchored] += self._anchor_shares * (self._anchors - self._centre[anchored])

        self._sweeps, self._moved = 0, math.inf
        self._active_slack = self._objective = self._last_loss = 0.0
        worthwhile = max(_MAX_ACTIVE_SHARE * self._features, _FEW_FEATURES) / ranks
        self._max_active = min(fit.memory.cache_bytes / 32, worthwhile)
        self.active: ActiveSet | None = None
        if self._features < _FEW_FEATURES:  # Steps do best in an order that is random over all the rows.
            self.active = ActiveSet(self._store, math.inf)
            for chunk in dataset.chunks:
                for rows, span in dataset.batches(chunk):
                    self.active.add(chunk, rows, span, rows.weights != 0, self._store.state(chunk))

    @property
    def can_shrink(self) -> bool:
        """Whether so few duals still move that their rows, and those near the kink, would fit an active set."""
        capacity = min(self._max_active * self._fit.communicator.size, self._features)
        return self._loss.kinked and self._moved < 0.6 * capacity

    def sweep(self) -> tuple[float, float]:
        """Takes local steps and sums them over the ranks. Returns an estimate of the gap, and the work in passes."""
        union, anchored = self._dataset.union, self._anchored
        if self._sweeps:
            # Anchors that outran the duals would swing about the optimum.
            moves = self._gamma * (self._weights[anchored] - self._anchors)
            self._anchors += moves
            self._weights[anchored] += self._anchor_shares * moves
        self._sweeps += 1
        if union.communicator.size == 1:
            sums = self._sweep_local_rows()
        else:
            before = self._params[:, 0] = union.to_local(self._weights)
            sums = self._sweep_local_rows()
            self._weights += union.allreduce((self._params[:, 0] - before) / self._sigma)
        self._last_loss, gap, moved, violation, features = union.communicator.allreduce(sums).tolist()
        if not self.active:
            self._moved, self._active_slack = moved, _ACTIVE_SLACK * violation / max(moved, 1)
        objective = max(self._objective or self._last_loss, self._fit.min_objective)
        return self._total_gap(gap) / objective, max(features / self._features, _MIN_SWEEP_COST)

    def estimated_iterate(self, gap: float) -> Iterate:
        """Returns the weights with the last sweep's loss, which took each row as it was before its step."""
        self._objective = self._last_loss + self._penalty()
        return Iterate(self._weights[:, None].copy(), self._objective, gap, measured=False)

    def check(self) -> Iterate:
        """Measures the objective and the gap in a pass. Under a loss with a kink, it also renews the active set."""
        dataset, loss, weights = self._dataset, self._loss, self._weights[:, None].copy()
        local = dataset.union.to_local(weights)
        shrinking = loss.kinked and bool(self.active or self.can_shrink)
        if self.active:
            self.active.write_back()
        self.active, active = None if shrinking else self.active, ActiveSet(self._store, self._max_active)
        max_slack = self._active_slack or 0.3 * self._fit.score_unit

        def add(chunk: Chunk, sums: Floats) -> None:
            duals = self._store.state(chunk)
            for rows, span in dataset.batches(chunk):
                scores = score_rows(rows, local)[:, 0]
                sums[:2] += loss_and_gap(loss, rows.labels, rows.weights, scores, duals[span].astype(float))
                if shrinking:
                    measure_slack(loss, rows.labels, scores, duals[span], slack := np.empty(len(scores)))
                    near = (slack < max_slack) & (rows.weights > 0)
                    violations = slack[near].clip(max=0)
                    sums[2:] += -violations.sum(), np.count_nonzero(violations)
                    active.add(chunk, rows, span, near, duals)

        sums = np.append(dataset.accumulate([(4,)], add)[0], active.overflowed)
        total, gap, violation, violators, overflows = dataset.communicator.allreduce(sums).tolist()
        if shrinking:
            self._active_slack = _ACTIVE_SLACK * violation / max(violators, 1)
            self.active = None if overflows else active
        objective = self._objective = total + self._penalty()
        return Iterate(weights, objective, self._total_gap(gap) / max(objective, self._fit.min_objective))

    def _start_duals(self, start: Start) -> Floats | float:
        """Sets the duals to suit the starting weights, and returns Σ row weight·dual·value for each column."""
        dataset, store, loss = self._dataset, self._store, self._loss
        if not start.warm:
            dataset.clear_row_state()
            return 0.0
        local = dataset.union.to_local(start.weights)

        def add(chunk: Chunk, table: Floats) -> None:
            duals = store.state(chunk).copy()
            for rows, span in dataset.batches(chunk):
                # At a kink the weights do not determine the duals, so any that survive are better.
                if not (loss.kinked and chunk.has_state):
                    found = differentiate(loss, rows.labels, np.sign(rows.weights), score_rows(rows, local))
                    duals[span] = found.gradients[:, 0]
                clip_duals(loss, rows.labels, duals[span])
                scatter(rows, (rows.weights * duals[span])[:, None], table)
            store.set_state(chunk, duals)

        return dataset.union.allreduce(dataset.accumulate([local.shape], add)[0])[:, 0]

    def _sweep_local_rows(self) -> Floats:
        """Steps through the active set, or else all rows. Returns the kernel's four sums and the non-zeros visited."""
        dataset, sums, seed = self._dataset, np.zeros(5), (self._fit.settings.seed, self._sweeps)

        def step(rows: _Shuffled) -> None:
            sums[:] += *sweep(self._loss, self._gamma, self._params.reshape(-1), *rows[:3]), rows.features

        def sweep_group(chunks: list[Chunk], ordered: OrderedSection) -> None:
            duals = {chunk: self._store.state(chunk) for chunk in chunks}
            windows = _shuffle_chunks(dataset, duals, np.random.default_rng([*seed, chunks[0].first_row]))
            ready = list(islice(windows, 1))  # This much is prepared while another thread takes its steps.
            ordered.begin()
            for rows in chain.from_iterable(chain(ready, windows)):
                step(rows)
            ordered.end()
            for chunk in chunks:
                self._store.set_state(chunk, duals[chunk])

        if self.active:
            step(_Shuffled.of([self.active.batch], np.random.default_rng(seed)))
        else:
            chunks = [dataset.chunks[i] for i in np.random.default_rng(seed).permutation(len(dataset.chunks))]
            groups = [chunks[at : at + _GROUP] for at in range(0, len(chunks), _GROUP)]
            parallel_ordered(groups, min(dataset.shard.threads, 3), sweep_group)
        return sums

    def _penalty(self) -> float:
        return penalty((self._weights - self._centre)[1:], 0, self._l2)

    def _total_gap(self, of_rows: float) -> float:
        """Returns the whole duality gap: the rows' terms `of_rows`, plus those of the proximal penalties.

        The duals' sum should be 0. Any remainder is multiplied by how far the intercept may yet move: at most a typical
        error in the mean score, plus what the weights may yet add to the mean score.
        """
        forces = self._proximal * (self._anchors - self._weights[self._anchored])
        imbalance = abs(forces[0]) * self._fit.intercept
        gap = max(of_rows, 0.0) + dot(forces[1:], forces[1:]) / (2 * self._l2)
        gap += imbalance * self._fit.score_unit
        linear = imbalance * self._mean_row_norm / math.sqrt(2 * self._l2)
        root = linear + math.sqrt(linear * linear + gap)
        return float(root * root)


def _proximal_penalties(fit: FitContext, l2: float) -> tuple[Floats, float]:
    """Returns each column's proximal penalty, and the norm of the mean row. Both are estimated from a sample."""
    sums, squares = (table[:, 0] for table in column_moments(fit.dataset.sample(), 1, 2))
    weight, loss, ranks = squares[0] or 1.0, fit.dataset.targets.loss, fit.communicator.size
    typical = max(loss.typical_hessian(fit.label_stats.mean, fit.score_unit), 1e-9)
    hessians = squares * (typical * fit.label_stats.weight / weight)
    proximal = ((_STRONG_PROXIMAL if loss.kinked or ranks > 1 else _PROXIMAL) * hessians - l2).clip(0)
    mean_norm = dot(squares[1:], 1 / (proximal[1:] + l2)) / weight
    proximal[0] = 1 / max(mean_norm / (_INTERCEPT_DAMPING * ranks), 1 / (_STRONG_PROXIMAL * hessians[0]))
    means = sums[1:] / weight
    return proximal, math.sqrt(dot(means, means))


solve = partial(converge, stage="CoCoA", method=_steps)
