"""`--l2 auto`: a short, warm-started regularisation path, from which held-out loss picks the penalty."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from terafit.learner.models.linear.batch.hessian import HessianApproximation
from terafit.learner.models.linear.batch.objective import losses_along, total_loss
from terafit.learner.models.linear.batch.solver import PathLimits, Problem
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.supervised.baseline import Comparison
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Round, Rounds

_FOLDS = 5
_STEP = 4.0
"""The ratio of neighbouring penalties. It can be coarse, because the choice is interpolated."""
_PATH_GAP = 4e-3
"""The relative gap to which each penalty is fitted. Ranking them needs fewer digits than the final fit."""
_TIE = 2e-4
"""Held-out losses this close count as equal, and the stronger penalty wins."""
_MAX_SLACK = 0.003
"""The largest share of the held-out loss that is given up for a stronger penalty, which is safer under drift."""
_UNSEEN_ERRORS = 0.5
"""The number of confidently wrong rows that the held-out rows are assumed to have missed."""
_MIN_HELD_OUT, _ENOUGH_HELD_OUT = 1200, 6000
"""Folds are added, while they are cheap, until `_ENOUGH_HELD_OUT` rows are held out. Fewer than `_MIN_HELD_OUT` would
choose almost at random, so reaching that may cost eight times as much.
"""
_CHEAP_FEATURES = 2.5e6
"""Fits to so many non-zero values in all are quick enough to repeat on more folds, and to more digits."""


class _Trial(NamedTuple):
    l2: float
    """The penalty, in the path's unit."""
    loss: float


class PathSolver(Protocol):
    """A solver that can go on from one penalty to the next."""

    passes: int
    path_limits: PathLimits
    hessian: HessianApproximation | None

    def __init__(self, dataset: Dataset, problem: Problem, weights: Floats) -> None: ...

    @property
    def weights(self) -> Floats: ...

    def gaps(self, l2: float) -> Iterator[float]:
        """Steps towards the optimum under this penalty, and yields the relative gap after each step."""


def cross_validation_folds(dataset: Dataset, problem: Problem) -> list[tuple[Dataset, Dataset]]:
    """Returns the first (training, held-out) pairs of 5-fold cross-validation: one, or more for small data."""
    plan = problem.plan
    affordable = _CHEAP_FEATURES / (plan.features * dataset.targets.outputs + 1)
    wanted = min(math.ceil(_ENOUGH_HELD_OUT * _FOLDS / plan.rows), int(affordable))
    needed = min(math.ceil(_MIN_HELD_OUT * _FOLDS / plan.rows), int(8 * affordable))
    count = min(max(wanted, needed, 1), _FOLDS)
    return [dataset.split(*dataset.fold.split(k / _FOLDS, (k + 1) / _FOLDS)) for k in range(count)]


class PenaltyPath:
    """Searches for the L2 penalty with the least mean loss over some (training, held-out) pairs of datasets."""

    def __init__(
        self, folds: list[tuple[Dataset, Dataset]], problem: Problem, start: Floats, solver: type[PathSolver]
    ) -> None:
        self._held_out, self._plan = [held_out for _, held_out in folds], problem.plan
        self._solvers = [solver(training, problem, start) for training, _ in folds]
        self._trials: list[_Trial] = []
        self._unit = self._first = 1.0
        self.weights = start
        """The best trial's weights, which are a warm start for the fit to all rows."""

    @property
    def hessian(self) -> HessianApproximation | None:
        return self._solvers[0].hessian

    def search(self, unit: float, min_square: float, median_square: float) -> Rounds[float]:
        """Tries ever weaker penalties until the held-out loss rises, and returns the best. Each trial yields a round.

        If none beats the first, it tries stronger ones. The penalties are multiples of `unit`, and their range follows
        the columns' mean squares.
        """
        limits = self._solvers[0].path_limits
        self._unit, self._first = unit, _round(limits.first * median_square)
        weakest, strongest = limits.weakest * min_square, 1e7 * self._first
        yield self._try(self._first)
        for upwards in False, True:
            if self._best().l2 != self._first:
                break
            last, step = self._trials[0], _STEP
            while last.l2 < strongest if upwards else last.l2 > weakest:
                yield self._try(_round(last.l2 * step if upwards else last.l2 / step))
                before, last = last, self._trials[-1]
                if last.loss > min(trial.loss for trial in self._trials) * (1 + 5 * _TIE):
                    break
                # Longer steps cross a plateau, beyond which columns of a far smaller scale may come into play.
                step = min(step * step, 256.0) if last.loss > before.loss * (1 - _TIE) else _STEP
        return round_penalty(self._interpolate(), unit)

    def compare_with_constant(self, intercepts: Floats) -> Comparison:
        """Returns the best trial's held-out loss and that of the constant model with these intercepts."""
        total, best = np.zeros(2), self._best()
        for held_out in self._held_out:
            losses, weight = losses_along(held_out, intercepts, self.weights, np.zeros(1))
            total += losses[0], weight
        loss, constant = max(best.loss - self._unseen_loss(best.l2), 0), total[0] / (total[1] or 1)
        name = self._held_out[0].targets.settings.loss
        return Comparison.of_means(name, loss, constant, self._plan.rows, "on held-out rows")

    def _try(self, l2: float) -> Round:
        total = np.zeros(2)
        cheap = self._plan.features * len(self._solvers) < _CHEAP_FEATURES
        wanted = _PATH_GAP / 10 if cheap else _PATH_GAP  # Small data has flat curves, which need more digits.
        for solver, held_out in zip(self._solvers, self._held_out, strict=True):
            solver.hessian = solver.hessian or self.hessian
            first, last = solver.passes, solver.passes + solver.path_limits.passes_each
            for gap in solver.gaps(l2 * self._unit):
                if (solver.passes > first and gap < wanted) or solver.passes >= last:
                    break
            total += total_loss(held_out, weights := solver.weights)
        loss = float(total[0] / total[1]) if total[1] else 0.0
        self._trials.append(_Trial(l2, loss + self._unseen_loss(l2)))
        if self._best() is self._trials[-1]:
            self.weights = weights
        passes = sum(solver.passes + len(self._trials) for solver in self._solvers)
        progress = {"stage": "choosing l2", "passes": passes, "l2": l2 * self._unit, "held_out_loss": loss}
        return Round(progress, {})

    def _unseen_loss(self, l2: float) -> float:
        """Returns an allowance, added to the held-out log loss, for rare confident errors that few rows may not show.

        Where classes are nearly separable, the margins, and so the loss of such errors, grow as log(1 / l2).
        """
        if not self._held_out[0].targets.loss.gives_probabilities:
            return 0.0
        return self._from_rank_0(_UNSEEN_ERRORS * math.log1p(self._first / l2) / self._plan.rows)

    def _best(self) -> _Trial:
        lowest = min(trial.loss for trial in self._trials)
        tied = (trial for trial in self._trials if trial.loss <= lowest * (1 + _TIE))
        return max(tied, key=lambda trial: trial.l2)

    def _interpolate(self) -> float:
        """Returns a penalty just above the minimum of the parabola, in log l2, through the best three trials."""
        trials, best = sorted(self._trials, key=lambda trial: trial.l2), self._best()
        at = trials.index(best)
        if not 0 < at < len(trials) - 1:
            return best.l2
        neighbours = trials[at - 1], trials[at + 1]
        (a, rise_a), (b, rise_b) = ((math.log(l2 / best.l2), loss - best.loss) for l2, loss in neighbours)
        if not (0 <= rise_a < math.inf and 0 < rise_b < math.inf):
            return best.l2
        quadratic = (rise_b / b - rise_a / a) / (b - a)
        minimum = (b - rise_b / (b * quadratic)) / 2
        slack = best.loss * min(3 / self._plan.rows, _MAX_SLACK)  # Few rows cannot tell close losses apart.
        shift = min(max(minimum, -1.0) + math.sqrt(slack / quadratic), b, 1.0)
        return self._from_rank_0(_round(best.l2 * math.exp(shift)))

    def _from_rank_0(self, value: float) -> float:
        """Makes the ranks agree on a value that took a logarithm, whose last bits differ by processor."""
        return float(self._held_out[0].communicator.broadcast(np.array([value]))[0])


def round_penalty(multiple: float, unit: float) -> float:
    """Returns `multiple` times `unit` with few enough digits to be printed in full, so that a user can repeat it."""
    return float(f"{_round(multiple) * unit:.4g}")


def _round(l2: float) -> float:
    return float(f"{l2:.2g}")
