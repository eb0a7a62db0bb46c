"""`--solver minibatch`: synchronous stochastic gradient descent. It is approximate, and exists for comparison.

In each step every worker takes its next few rows, and all apply the sum of their gradients by AdaGrad, in units of
each column's typical value. Only the slots that those rows touch are sent and updated. Penalties are applied lazily:
when a step touches a weight, it also applies the penalties of the steps that skipped it.
"""

import math
from collections.abc import Iterator

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sparse import concatenate_rows, take_rows
from terafit.learner.losses.kernels import differentiate
from terafit.learner.models.linear.data.column_statistics import column_moments
from terafit.learner.models.linear.products import scatter, score_rows
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.online import passes_left, streaming_round
from terafit.learner.runtime.arrays import Floats, Slots
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.runtime.compiled import kernel
from terafit.learner.task import Round, State


def solve(fit: FitContext, state: State | None) -> Iterator[Round]:
    dataset, loss, adagrad = fit.dataset, fit.dataset.targets.loss, _AdaGrad(fit, state)
    steps = math.ceil(allreduce_scalars(fit.communicator, dataset.local_rows)[0] / fit.settings.batch_size)
    for _ in passes_left(fit, state):
        total = weight = 0.0
        for step, rows in enumerate(_rebatch(dataset.shared_batches(), dataset.local_rows, steps), 1):
            found = differentiate(loss, rows.labels, rows.weights, score_rows(rows, adagrad.weights))
            total, weight = total + found.value, weight + float(rows.weights.sum())
            adagrad.update(*adagrad.sum_gradients(rows, found.gradients), step / steps)
        adagrad.end_pass()
        total, weight = allreduce_scalars(fit.communicator, total, weight)
        arrays = {"weights": adagrad.weights.copy(), "gradient_squares": adagrad.squares.copy()}
        yield (done := streaming_round(fit, state, total / weight if weight else math.nan, arrays))
        state = done.state


def _rebatch(batches: Iterator[Rows], count: int, steps: int) -> Iterator[Rows]:
    """Yields the batches' `count` rows in `steps` even parts, some of which may be empty."""
    rows, at = concatenate_rows([]), 0
    for step in range(steps):
        wanted, parts = (step + 1) * count // steps - step * count // steps, []
        while wanted:
            if at == len(rows.labels):
                rows, at = next(batches), 0
            taken = min(wanted, len(rows.labels) - at)
            parts.append(take_rows(rows, slice(at, at + taken)))
            at, wanted = at + taken, wanted - taken
        yield parts[0] if len(parts) == 1 else concatenate_rows(parts)


class _AdaGrad:
    """The weights and their sums of squared gradients, which are the same on every rank."""

    def __init__(self, fit: FitContext, state: State | None) -> None:
        self._communicator, settings = fit.communicator, fit.settings
        self.weights = np.array(state["weights"] if state else fit.null_model())
        self.squares = np.array(state["gradient_squares"]) if state else np.zeros_like(self.weights)
        counts, squares = (table[:, 0] for table in column_moments(fit.dataset, 0, 2))
        row_norm = math.sqrt(math.fsum(counts) / (counts[0] or 1.0)) or 1.0
        self._rates = settings.learning_rate / row_norm * np.sqrt(counts / squares.clip(1e-300))
        self._rates[0] *= fit.intercept
        self._penalties = float(settings.l1), float(settings.fixed_l2 or 0)
        self._gradient, self._updated_at = np.zeros_like(self.weights), np.zeros(len(self.weights))

    def sum_gradients(self, rows: Rows, gradients: Floats) -> tuple[Slots, Floats]:
        """Returns the slots in which the gradient of all ranks' rows is not zero, and its values there."""
        scatter(rows, gradients, self._gradient)
        slots, values = self._pop_gradient(np.append(rows.slots, np.uint32(0)))
        if self._communicator.size == 1:
            return slots, values
        all_slots = self._communicator.allgather(slots)
        for slots, flat in zip(all_slots, self._communicator.allgather(values.reshape(-1)), strict=True):
            self._gradient[slots] += flat.reshape(-1, values.shape[1])
        return self._pop_gradient(np.concatenate(all_slots))

    def update(self, slots: Slots, gradient: Floats, time: float) -> None:
        """Takes a step in these slots. `time` is the share of the pass that is done."""
        state = self.weights, self.squares, self._rates, self._updated_at
        _update(slots, gradient, *state, time, *self._penalties)

    def end_pass(self) -> None:
        """Applies the penalties that the weights have yet to catch up on."""
        self.update(np.arange(len(self.weights), dtype=np.uint32), self._gradient, 1.0)
        self._updated_at[:] = 0

    def _pop_gradient(self, touched: Slots) -> tuple[Slots, Floats]:
        size = min(len(touched), len(self._gradient))
        slots, values = np.empty(size, np.uint32), np.empty((size, self._gradient.shape[1]))
        count = _pop_non_zeros(self._gradient, touched, slots, values)
        return slots[:count], values[:count]


@kernel
def _pop_non_zeros(table: Floats, touched: Slots, slots: Slots, values: Floats) -> int:
    """Moves the touched rows of the table that are not zero to `slots` and `values`, and returns their count."""
    count = 0
    for slot in touched:
        used = False
        for output in range(table.shape[1]):
            used |= table[slot, output] != 0
        if used:
            slots[count] = slot
            for output in range(table.shape[1]):
                values[count, output], table[slot, output] = table[slot, output], 0.0
            count += 1
    return count


@kernel
def _update(
    slots: Slots,
    gradient: Floats,
    weights: Floats,
    squares: Floats,
    rates: Floats,
    updated_at: Floats,
    time: float,
    l1: float,
    l2: float,
) -> None:
    for i, slot in enumerate(slots):
        elapsed, updated_at[slot] = (time - updated_at[slot]) * (slot > 0), time
        for output in range(weights.shape[1]):
            squares[slot, output] += gradient[i, output] * gradient[i, output]
            if squares[slot, output]:
                rate = rates[slot] / math.sqrt(squares[slot, output])
                moved = weights[slot, output] - rate * gradient[i, output]
                thresholded = math.copysign(max(abs(moved) - rate * elapsed * l1, 0.0), moved)
                weights[slot, output] = thresholded / (1 + rate * elapsed * l2)
