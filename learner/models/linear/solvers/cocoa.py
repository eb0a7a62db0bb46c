"""`--solver cocoa`: CoCoA+ with dual coordinate descent on each worker, stopping on the duality gap.

After Smith, Forte, Ma, Takáč, Jordan and Jaggi, "CoCoA: A General Framework for Communication-Efficient Distributed
Optimization" (2018). On one worker it is LIBLINEAR's dual method. `--aggregation average` is the distributed block
minimisation of Pechyony, Shen and Jones (2011).

Dual steps need every weight to be penalised, and crawl where a column's curvature dwarfs its penalty. So the
intercept and such columns are also tied to an *anchor*, which moves to the weights after each sweep (the proximal
point method) and so pulls on nothing at the optimum.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.store import Chunk
from terafit.learner.losses import Duals, differentiate
from terafit.learner.models.linear.batch import Iterate, penalty
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.products import scatter, scores_of
from terafit.learner.models.linear.solvers.dual_steps import Rule, audit, confine, slack, sweep
from terafit.learner.models.linear.solvers.exact import Patience, Start, Steps, converge
from terafit.learner.models.linear.solvers.fit import Fit, column_moments
from terafit.learner.models.linear.solvers.pool import Pool
from terafit.learner.models.linear.vectors import dot
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered

_MIXED = 4
"""Records whose rows are shuffled together. Visited one by one, each would keep an error of its own for long."""
_BATCHES_AHEAD = 12
_FEW_FEATURES = 5e6
"""So many are pooled at any time."""
_POOLED_SHARE = 0.4
_CURVATURES = {"squared": 1.0, "squared-hinge": 1.0, "logistic": 0.2}
_TIE, _FIRM_TIE = 0.007, 0.025
"""A column's penalty and tie together are at least this share of its curvature: firm at a kink, or among workers."""
_INTERCEPT_TIE = 4.0
"""A step moves the intercept this many times less than it moves the rest of the score, on one worker."""
_NEAR = 3.0
"""Rows are pooled within this many typical violations of the kink."""
_LEAST_WORK = 0.02
"""A sweep counts as at least this share of a pass."""


def ascend(fit: Fit, start: Start) -> Steps:
    ascent, tol, work = _Ascent(fit, start), fit.settings.tol, float(start.passes + start.warm)
    patience, gap, initial_model = Patience(30 * fit.communicator.size), math.inf, math.inf
    estimate, shortfall = math.inf, 1.0
    del start
    while True:
        # A check costs a pass, so it waits until the sweeps' own estimates promise news.
        until = min(work + 2 + work / 4 if ascent.pool else 2 * work + 8, fit.settings.most_passes - 1)
        while work < until:
            estimate, cost = ascent.sweep()
            work += cost
            if ascent.pool:
                if not estimate * shortfall > max(min(gap, 1) / 10, tol / 2):
                    break
                continue
            # The estimate is of the gap during the sweep, which has shrunk since.
            near = not estimate * math.sqrt(min(estimate / initial_model, 1)) > tol
            news, initial_model = (
                initial_model < math.inf and (near or ascent.could_pool),
                estimate or math.inf,
            )
            if news or fit.held_out:
                break
            if not near and work < until:
                yield ascent.unchecked(estimate), math.ceil(work - 1e-9)
        iterate, work = ascent.check(), work + 1
        yield iterate, math.ceil(work - 1e-9)
        if (gap := iterate.gap) <= tol:
            return None
        if fit.communicator.size > 1:  # A worker's own estimate cannot see how it differs from the others.
            shortfall = max(gap / (estimate or math.inf), 1.0)
        if patience.spent(gap, work):
            return "the duality gap has stopped shrinking"


class _Mixture(NamedTuple):
    """The first arguments of `sweep`."""

    batches: tuple[Rows, ...]
    duals: tuple[Duals, ...]
    order: Indices
    features: int

    @classmethod
    def of(cls, parts: list[tuple[Rows, Duals]], random: np.random.Generator) -> "_Mixture":
        turns = np.full((max(len(rows.labels) for rows, _ in parts), len(parts)), -1)
        for k, (rows, _) in enumerate(parts):  # Taking turns in a fixed order spares mispredicted branches.
            counted = random.permutation(np.flatnonzero(rows.weights))
            turns[: len(counted), k] = counted * _MIXED + k
        batches, duals = zip(*parts, *parts[:1] * (_MIXED - len(parts)), strict=True)
        return cls(batches, duals, turns[turns >= 0], sum(len(rows.slots) for rows, _ in parts))


def _with_duals(examples: Examples, chunk: Chunk, duals: Duals) -> Iterator[tuple[Rows, Duals]]:
    return ((rows, duals[place]) for rows, place in examples.batches(chunk))


def _mixed(
    streams: list[Iterator[tuple[Rows, Duals]]], random: np.random.Generator
) -> Iterator[list[_Mixture]]:
    """The records' batches, a window at a time."""
    while parts := [part for stream in streams for part in islice(stream, _BATCHES_AHEAD)]:
        parts = [parts[i] for i in random.permutation(len(parts))]
        yield [_Mixture.of(parts[at : at + _MIXED], random) for at in range(0, len(parts), _MIXED)]


class _Ascent:
    """Keeps (l2 + tie)·w = l2·prior + tie·anchor - Σ row weight·dual·row, in each column."""

    def __init__(self, fit: Fit, start: Start) -> None:
        self._fit, self._l2, self._examples = fit, start.l2, fit.examples
        examples, union, ranks = fit.examples, fit.examples.union, fit.communicator.size
        self._loss = examples.targets.loss
        [self._features] = allreduce_scalars(
            fit.communicator, sum(chunk.features for chunk in examples.chunks)
        )
        self._centre = np.zeros(union.size) if fit.centre is None else np.append(0.0, fit.centre[1:, 0])
        ties, self._row_length = _ties(fit, start.l2)
        self._tied = np.append(0, np.flatnonzero(ties[1:]) + 1)
        self._ties, self._anchors = ties[self._tied], start.weights[self._tied, 0]
        reach = 1 / (ties + start.l2)
        reach[0] = fit.intercept / ties[0]

        # Steps can be added up if each worker acts as if all who have the column took the same step.
        averaging = fit.settings.aggregation == "average"
        self._rule = Rule(self._loss, 1 / ranks if averaging else 1.0)
        self._cells = np.empty((examples.table_shape[0], 2))
        self._crowd = (
            ranks if averaging or ranks == 1 else union.to_local(union.allreduce(np.ones(len(self._cells))))
        )
        self._cells[:, 1] = union.to_local(reach) * self._crowd
        self._weights = self._cells[:, 0] if ranks == 1 else np.empty(union.size)
        self._weights[:] = self._centre - reach * self._start_duals(start)
        self._follow = reach[self._tied] * self._ties
        self._weights[self._tied] += self._follow * (self._anchors - self._centre[self._tied])
        self._sweeps = 0
        self._near, self._objective, self._last_loss, self._moving = 0.0, 0.0, 0.0, math.inf
        self._most_pooled = min(fit.room / 32, max(_POOLED_SHARE * self._features, _FEW_FEATURES) / ranks)
        self.pool: Pool | None = None
        if self._features < _FEW_FEATURES:  # Steps do best in an order that is random over all the rows.
            self.pool = Pool(examples.shard, math.inf)
            for chunk in examples.chunks:
                for rows, place in examples.batches(chunk):
                    self.pool.offer(
                        chunk, rows, place, np.flatnonzero(rows.weights), examples.shard.store.state(chunk)
                    )

    @property
    def could_pool(self) -> bool:
        """Whether so few duals still move that their rows, and those near them, would fit a pool."""
        return self._loss.kinked and self._moving < 0.6 * min(
            self._most_pooled * self._fit.communicator.size, self._features
        )

    def _start_duals(self, start: Start) -> Floats | float:
        """Sets them to suit the start, and returns Σ row weight·dual·row."""
        examples, shard = self._examples, self._examples.shard
        if not start.warm:
            for chunk in (chunk for chunk in examples.chunks if chunk.has_state):
                shard.store.set_state(chunk, np.zeros(chunk.rows, np.float32))
            return 0.0
        own = examples.union.to_local(start.weights)

        def add(chunk: Chunk, table: Floats) -> None:
            duals, kept = shard.store.state(chunk).copy(), self._loss.kinked and chunk.has_state
            for rows, place in examples.batches(chunk):
                if not kept:  # At a kink the weights do not tell the dual, so any that survive are better.
                    counted, scores = np.sign(rows.weights), scores_of(rows, own)
                    duals[place] = differentiate(self._loss, rows.labels, counted, scores).slopes[:, 0]
                confine(self._loss, rows.labels, duals[place])
                scatter(rows, (rows.weights * duals[place])[:, None], table)
            shard.store.set_state(chunk, duals)

        return examples.union.allreduce(examples.sum_over_rows([own.shape], add)[0])[:, 0]

    def sweep(self) -> tuple[float, float]:
        """One round of local steps and their sum. Returns an estimate of the gap, and the work in passes."""
        union, tied = self._examples.union, self._tied
        if self._sweeps:
            # Anchors that outran the duals would swing about the optimum.
            moves = self._rule.share * (self._weights[tied] - self._anchors)
            self._anchors += moves
            self._weights[tied] += self._follow * moves
        self._sweeps += 1
        if union.communicator.size == 1:
            found = self._sweep_rows()
        else:
            before = self._cells[:, 0] = union.to_local(self._weights)
            found = self._sweep_rows()
            self._weights += union.allreduce((self._cells[:, 0] - before) / self._crowd)
        self._last_loss, gap, moving, violation, features = allreduce_scalars(union.communicator, *found)
        if not self.pool:
            self._moving, self._near = moving, _NEAR * violation / max(moving, 1)
        objective = max(self._objective or self._last_loss, self._fit.floor)
        return self._with_anchors(gap) / objective, max(features / self._features, _LEAST_WORK)

    def _sweep_rows(self) -> Floats:
        examples, shard, sums = self._examples, self._examples.shard, np.zeros(5)
        seed = self._fit.settings.seed, self._sweeps

        def visit(mixture: _Mixture) -> None:
            sums[:] += *sweep(*mixture[:3], self._cells.reshape(-1), self._rule), mixture.features

        def learn(chunks: list[Chunk], ordered: OrderedSection) -> None:
            duals = [shard.store.state(chunk) for chunk in chunks]
            random = np.random.default_rng([*seed, chunks[0].first_row])
            windows = _mixed(
                [_with_duals(examples, *pair) for pair in zip(chunks, duals, strict=True)], random
            )
            ready = list(islice(windows, 1))
            ordered.begin()
            for window in chain(ready, windows):
                for mixture in window:
                    visit(mixture)
            ordered.end()
            for chunk, own in zip(chunks, duals, strict=True):
                shard.store.set_state(chunk, own)

        if self.pool:
            visit(_Mixture.of([self.pool.joined], np.random.default_rng(seed)))
        else:
            chunks = [
                examples.chunks[i] for i in np.random.default_rng(seed).permutation(len(examples.chunks))
            ]
            parallel_ordered(
                [chunks[at : at + _MIXED] for at in range(0, len(chunks), _MIXED)],
                min(shard.threads, 3),
                learn,
            )
        return sums

    def unchecked(self, estimate: float) -> Iterate:
        """With the last sweep's figures, which took each row as it was before its step."""
        weights = self._weights[:, None].copy()
        self._objective = self._last_loss + self._penalty(weights)
        return Iterate(weights, self._objective, estimate, measured=False)

    def _penalty(self, weights: Floats) -> float:
        return penalty((weights[:, 0] - self._centre)[1:], 0, self._l2)

    def check(self) -> Iterate:
        """Measures the gap. Under a loss with a kink, it also pools the rows whose duals may still move."""
        fit, examples, shard = self._fit, self._examples, self._examples.shard
        if self.pool:
            self.pool.hand_back()
        weights = self._weights[:, None].copy()
        own, pooling = (
            examples.union.to_local(weights),
            self._loss.kinked and bool(self.pool or self.could_pool),
        )
        self.pool, pool = None if pooling else self.pool, Pool(shard, self._most_pooled)
        near_enough = self._near or 0.3 * fit.unit

        def add(chunk: Chunk, sums: Floats) -> None:
            duals = shard.store.state(chunk)
            for rows, place in examples.batches(chunk):
                scores = scores_of(rows, own)[:, 0]
                sums[:2] += audit(self._loss, rows, scores, duals[place].astype(np.float64))
                if pooling:
                    slack(self._loss, rows.labels, scores, duals[place], slacks := np.empty(len(scores)))
                    near = np.flatnonzero((slacks < near_enough) & (rows.weights > 0))
                    wrong = slacks[near].clip(max=0)
                    sums[2:] += -wrong.sum(), np.count_nonzero(wrong)
                    pool.offer(chunk, rows, place, near, duals)

        [sums] = examples.sum_over_rows([(4,)], add)
        loss, gap, violation, violators, overflows = allreduce_scalars(
            fit.communicator, *sums, not pool.whole
        )
        if pooling:
            self._near = _NEAR * violation / max(violators, 1)
            self.pool = None if overflows else pool
        self._objective = loss + self._penalty(weights)
        return Iterate(weights, self._objective, self._with_anchors(gap) / max(self._objective, fit.floor))

    def _with_anchors(self, of_rows: float) -> float:
        """The whole gap. The duals' sum, which the intercept would have at 0, counts by how far that may move.

        That is at most a typical error in the mean score, and what the weights may yet add to the mean score.
        """
        pulls = self._ties * (self._anchors - self._weights[self._tied])
        imbalance = abs(pulls[0]) * self._fit.intercept
        gap = max(of_rows, 0.0) + dot(pulls[1:], pulls[1:]) / (2 * self._l2) + imbalance * self._fit.unit
        lever = imbalance * self._row_length / math.sqrt(2 * self._l2)
        root = lever + math.sqrt(lever * lever + gap)
        return float(root * root)


def _ties(fit: Fit, l2: float) -> tuple[Floats, float]:
    """Each column's tie, and the length of the mean row, from a sample."""
    sums, squares = (table[:, 0] for table in column_moments(fit.examples.sample(), 1, 2))
    weight, settings = squares[0] or 1.0, fit.settings
    curvature = (
        fit.label_stats.mean if settings.loss == "poisson" else _CURVATURES.get(settings.loss, 0.5 / fit.unit)
    )
    curvatures = squares * (max(curvature, 1e-9) * fit.label_stats.weight / weight)
    ties = (
        (_FIRM_TIE if fit.examples.targets.loss.kinked or fit.communicator.size > 1 else _TIE) * curvatures
        - l2
    ).clip(0)
    means = sums[1:] / weight
    ties[0] = 1 / max(
        dot(squares[1:], 1 / (ties[1:] + l2)) / weight / (_INTERCEPT_TIE * fit.communicator.size),
        1 / (_FIRM_TIE * curvatures[0]),
    )
    return ties, math.sqrt(dot(means, means))


solve = partial(converge, stage="CoCoA", method=ascend)
