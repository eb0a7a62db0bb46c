"""`--l2 auto`: a short warm-started path of penalties, judged on held-out rows."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from terafit.learner.models.linear.batch import PathLimits, Problem
from terafit.learner.models.linear.curvature import Curvature
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.objective import losses_between
from terafit.learner.models.supervised.baseline import Comparison
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Round

FEWEST_ROWS = 10
FOLDS = 5
_STRIDE = 4.0
_ROUGH_GAP = 4e-3
_TIE = 2e-4
"""Held-out losses this close count as equal, and the stronger penalty wins."""
_MOST_SLACK = 0.003
_UNSEEN_ERRORS = 0.5
_FEWEST_HELD_OUT, _ENOUGH_HELD_OUT = 1200, 6000
_MOST_FOLD_FEATURES = 2.5e6


@dataclass
class _Trial:
    l2: float
    """In the path's unit."""
    loss: float


class PathSolver(Protocol):
    passes: int
    path: PathLimits
    curvature: Curvature | None

    def __init__(self, examples: Examples, problem: Problem, weights: Floats) -> None: ...

    @property
    def weights(self) -> Floats: ...

    def gaps(self, l2: float) -> Iterator[float]:
        """Steps towards the optimum under this penalty, and yields the relative gap after each step."""


class PenaltyPath:
    def __init__(
        self,
        pairs: list[tuple[Examples, Examples]],
        problem: Problem,
        weights: Floats,
        kind: type[PathSolver],
    ) -> None:
        """Each pair is rows to fit, and rows to judge that fit by."""
        self._pairs, self._problem = pairs, problem
        self._solvers = [kind(fitted, problem, weights) for fitted, _ in pairs]
        self._trials: list[_Trial] = []
        self._unit = self._start = 1.0
        self.weights = weights
        """A warm start for the fit on all rows."""

    @classmethod
    def cross_validating(
        cls, examples: Examples, problem: Problem, weights: Floats, kind: type[PathSolver]
    ) -> "PenaltyPath":
        """Holds out a fifth of the rows; where that is too few to judge by, further fifths in turn."""
        census = problem.census
        affordable = _MOST_FOLD_FEATURES / (census.features * weights.shape[1] + 1)
        wanted = min(math.ceil(_ENOUGH_HELD_OUT * FOLDS / census.rows), int(affordable))
        # A few hundred rows would choose almost at random, so more of those are worth more time.
        needed = min(math.ceil(_FEWEST_HELD_OUT * FOLDS / census.rows), int(8 * affordable))
        folds = min(max(wanted, needed, 1), FOLDS)
        return cls(
            [examples.divided(k / FOLDS, (k + 1) / FOLDS) for k in range(folds)], problem, weights, kind
        )

    @property
    def passes(self) -> int:
        return sum(solver.passes for solver in self._solvers) + len(self._trials) * len(self._solvers)

    @property
    def curvature(self) -> Curvature | None:
        return self._solvers[0].curvature

    def search(self, unit: float, least_square: float, median_square: float) -> Generator[Round, None, float]:
        """Walks down from a strong penalty until the loss rises, or else up. Yields progress.

        The penalties are multiples of `unit`, and their range follows the columns' squared sizes.
        """
        limits = self._solvers[0].path
        self._unit, start = unit, _rounded(limits.first * median_square)
        weakest, strongest = limits.weakest * least_square, 1e7 * start
        self._start = start
        yield from self._try(start)
        for sign in (-1, 1):
            if self._best().l2 != start:
                break
            last, stride = self._trials[0], _STRIDE
            while last.l2 < strongest if sign > 0 else last.l2 > weakest:
                yield from self._try(_rounded(last.l2 * stride if sign > 0 else last.l2 / stride))
                before, last = last, self._trials[-1]
                if last.loss > min(trial.loss for trial in self._trials) * (1 + 5 * _TIE):
                    break
                # On a plateau, hurry: columns of a far smaller scale may yet lie ahead.
                stride = min(stride * stride, 256.0) if last.loss > before.loss * (1 - _TIE) else _STRIDE
        return in_units(self._interpolated(), unit)

    def _try(self, l2: float) -> Generator[Round, None, None]:
        loss = weight = 0.0
        small = self._problem.census.features * len(self._solvers) < _MOST_FOLD_FEATURES
        wanted = (
            _ROUGH_GAP / 10 if small else _ROUGH_GAP
        )  # Small data has flat curves, which need more digits.
        for solver, (_, held_out) in zip(self._solvers, self._pairs, strict=True):
            solver.curvature = solver.curvature or self.curvature
            first = solver.passes
            for gap in solver.gaps(l2 * self._unit):
                if (solver.passes > first and gap < wanted) or solver.passes >= first + solver.path.passes:
                    break
            weights = solver.weights
            losses, fold_weight = losses_between(held_out, weights, weights[0], np.ones(1))
            loss, weight = loss + float(losses[0]), weight + fold_weight
        loss = loss / weight if weight else 0.0
        self._trials.append(_Trial(l2, loss + self._risk(l2)))
        if self._best() is self._trials[-1]:
            self.weights = weights
        yield Round(
            {
                "stage": "choosing l2",
                "passes": self.passes,
                "l2": l2 * self._unit,
                "held_out_loss": loss,
            },
            {},
        )

    def beside(self, intercepts: Floats) -> Comparison:
        """A collective. The best trial's held-out loss, beside that of a constant model."""
        total, best = np.zeros(2), self._best()
        for _, held_out in self._pairs:
            losses, weight = losses_between(held_out, self.weights, intercepts, np.zeros(1))
            total += losses[0], weight
        loss, rows = self._pairs[0][0].targets.settings.loss, self._problem.census.rows
        own, constant = best.loss - self._risk(best.l2), total[0] / (total[1] or 1)
        return Comparison.of_means(loss, max(own, 0), constant, rows, "on held-out rows")

    def _risk(self, l2: float) -> float:
        """The log loss of the rare rows that a fit gets confidently wrong, which few held-out rows may all miss.

        Where classes are nearly separable, the margins, and so that loss, grow as the logarithm of 1 / l2.
        """
        examples = self._pairs[0][0]
        if not examples.targets.settings.gives_probabilities:
            return 0.0
        risk = np.array([_UNSEEN_ERRORS * math.log1p(self._start / l2) / self._problem.census.rows])
        return float(examples.union.communicator.broadcast(risk)[0])  # Logarithms differ by processor.

    def _best(self) -> _Trial:
        least = min(trial.loss for trial in self._trials)
        return max(
            (trial for trial in self._trials if trial.loss <= least * (1 + _TIE)), key=lambda trial: trial.l2
        )

    def _interpolated(self) -> float:
        """Just past the lowest point of the parabola, in log l2, through the best trial and its neighbours."""
        trials, best = sorted(self._trials, key=lambda trial: trial.l2), self._best()
        at = trials.index(best)
        if not 0 < at < len(trials) - 1:
            return best.l2
        (a, rise_a), (b, rise_b) = (
            (math.log(t.l2 / best.l2), t.loss - best.loss) for t in trials[at - 1 : at + 2 : 2]
        )
        if not (0 <= rise_a < math.inf and 0 < rise_b < math.inf):
            return best.l2
        bend = (rise_b / b - rise_a / a) / (b - a)
        lowest = (b - rise_b / (b * bend)) / 2
        # Few rows cannot tell close losses apart, and too weak a penalty suffers more when the data drifts.
        slack = best.loss * min(3 / self._problem.census.rows, _MOST_SLACK)
        shift = min(max(lowest, -1.0) + math.sqrt(slack / bend), b, 1.0)
        chosen = np.array([_rounded(best.l2 * math.exp(shift))])
        return float(
            self._pairs[0][0].union.communicator.broadcast(chosen)[0]
        )  # Logarithms differ by processor.


def in_units(multiple: float, unit: float) -> float:
    """A penalty of few enough digits to be printed in full."""
    return float(f"{_rounded(multiple) * unit:.4g}")


def _rounded(l2: float) -> float:
    return float(f"{l2:.2g}")
