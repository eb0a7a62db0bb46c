"""`--solver minibatch`: synchronous stochastic gradient descent. Approximate.

In each step every worker takes its next few rows, and all apply the sum of their gradients by AdaGrad, in units of
each column's typical value. Only the slots that those rows touch are sent and updated. A weight pays its penalty
for the steps that it sat out when it is next touched.
"""

import math
from collections.abc import Iterator

import numpy as np

from terafit.learner.data.block import Rows, Slots
from terafit.learner.losses import differentiate
from terafit.learner.models.linear.products import scatter, scores_of
from terafit.learner.models.linear.solvers.exchange import joined_rows, row_range, shared_batches
from terafit.learner.models.linear.solvers.fit import Fit, column_moments
from terafit.learner.models.linear.solvers.online import after_pass, passes_left
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.compiled import kernel
from terafit.learner.task import Round, State


def solve(fit: Fit, state: State | None) -> Iterator[Round]:
    settings, communicator, examples = fit.settings, fit.communicator, fit.examples
    descent = _Descent(fit, state)
    own = sum(chunk.rows for chunk in examples.chunks)
    steps = math.ceil(allreduce_scalars(communicator, own)[0] / settings.batch_size)
    for _ in passes_left(fit, state):
        loss = weight = 0.0
        paid = np.zeros(examples.union.size)
        for step, rows in enumerate(_cut(shared_batches(examples), own, steps), 1):
            found = differentiate(
                examples.targets.loss, rows.labels, rows.weights, scores_of(rows, descent.weights)
            )
            loss, weight = loss + found.value, weight + float(rows.weights.sum())
            descent.move(*descent.summed_gradient(rows, found.slopes), paid, step / steps)
        descent.move(np.arange(len(paid), dtype=np.uint32), np.zeros_like(descent.weights), paid, 1.0)
        loss, weight = allreduce_scalars(communicator, loss, weight)
        arrays = {"weights": descent.weights.copy(), "gradient_squares": descent.squares.copy()}
        yield (done := after_pass(fit, state, loss / weight if weight else math.nan, arrays))
        state = done.state


def _cut(batches: Iterator[Rows], count: int, steps: int) -> Iterator[Rows]:
    """These `count` rows in as many even parts as there are steps. Parts may be empty."""
    rows, at = joined_rows([]), 0
    for step in range(steps):
        wanted, parts = (step + 1) * count // steps - step * count // steps, []
        while wanted:
            if at == len(rows.labels):
                rows, at = next(batches), 0
            taken = min(wanted, len(rows.labels) - at)
            parts.append(row_range(rows, at, at + taken))
            at, wanted = at + taken, wanted - taken
        yield parts[0] if len(parts) == 1 else joined_rows(parts)


class _Descent:
    def __init__(self, fit: Fit, state: State | None) -> None:
        self._communicator, settings = fit.communicator, fit.settings
        self.weights = np.array(state["weights"] if state else fit.null_model())
        self.squares = np.array(state["gradient_squares"]) if state else np.zeros_like(self.weights)
        counts, squares = (table[:, 0] for table in column_moments(fit.examples, 0, 2))
        row_length = math.sqrt(math.fsum(counts) / (counts[0] or 1.0)) or 1.0
        self._rates = settings.learning_rate / row_length * np.sqrt(counts / squares.clip(1e-300))
        self._rates[0] *= fit.intercept
        self._penalties = float(settings.l1), float(settings.fixed_l2 or 0)
        self._table = np.zeros_like(self.weights)

    def summed_gradient(self, rows: Rows, slopes: Floats) -> tuple[Slots, Floats]:
        """Where the gradient of all ranks' rows is not zero, and its values there."""
        scatter(rows, slopes, self._table)
        slots, values = self._drained(np.append(rows.slots, np.uint32(0)))
        if self._communicator.size == 1:
            return slots, values
        all_slots = self._communicator.allgather(slots)
        for slots, flat in zip(all_slots, self._communicator.allgather(values.reshape(-1)), strict=True):
            self._table[slots] += flat.reshape(-1, values.shape[1])
        return self._drained(np.concatenate(all_slots))

    def move(self, slots: Slots, gradient: Floats, paid: Floats, now: float) -> None:
        """`paid` says for how much of the pass each weight has paid its penalty."""
        _move(slots, gradient, self.weights, self.squares, self._rates, paid, now, *self._penalties)

    def _drained(self, touched: Slots) -> tuple[Slots, Floats]:
        most = min(len(touched), len(self._table))
        slots, values = np.empty(most, np.uint32), np.empty((most, self._table.shape[1]))
        count = _drain(self._table, touched, slots, values)
        return slots[:count], values[:count]


@kernel
def _drain(table: Floats, touched: Slots, slots: Slots, values: Floats) -> int:
    """Moves the table's rows that are not zero into a list."""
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
def _move(
    slots: Slots,
    gradient: Floats,
    weights: Floats,
    squares: Floats,
    rates: Floats,
    paid: Floats,
    now: float,
    l1: float,
    l2: float,
) -> None:
    for i, slot in enumerate(slots):
        due, paid[slot] = (now - paid[slot]) * (slot > 0), now
        for output in range(weights.shape[1]):
            squares[slot, output] += gradient[i, output] * gradient[i, output]
            if squares[slot, output]:
                rate = rates[slot] / math.sqrt(squares[slot, output])
                moved = weights[slot, output] - rate * gradient[i, output]
                weights[slot, output] = math.copysign(max(abs(moved) - rate * due * l1, 0.0), moved) / (
                    1 + rate * due * l2
                )
