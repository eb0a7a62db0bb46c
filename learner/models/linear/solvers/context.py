"""`FitContext`: the data, the settings and the derived quantities that every linear solver is given."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.models.linear.batch.hessian_plan import HessianPlan, plan_hessian
from terafit.learner.models.linear.batch.solver import Problem
from terafit.learner.models.linear.batch.warm_start import WarmStartCache
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.memory_plan import MemoryPlan
from terafit.learner.models.linear.online.passes import OnlinePasses
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.supervised.baseline import Comparison
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import Communicator, LocalCommunicator, allreduce_scalars


@dataclass(frozen=True)
class FitContext:
    """A solver's input on one rank. Its weights have shape (1 + slots, outputs), over the union of all ranks' slots."""

    dataset: Dataset
    held_out: Dataset | None
    label_stats: LabelStats
    intercept: bool
    memory: MemoryPlan
    initial_weights: Floats | None
    """The weights of `--init` or `--prior`."""
    prior: bool
    online: OnlinePasses
    note: Callable[[str], None]
    search_cache: WarmStartCache | None = None
    """What the trials of a hyperparameter search share. It is None in a plain fit."""
    cross_validated: list[Comparison] = field(default_factory=list)
    """Once `--l2 auto` has chosen, the one comparison of its best penalty with a constant model."""
    _plan: list[HessianPlan] = field(default_factory=list)
    """A cache that copies of the context share. `cached_property` would lock the whole class during a collective."""

    @property
    def settings(self) -> LinearSettings:
        return self.dataset.targets.settings

    @property
    def communicator(self) -> Communicator:
        return self.dataset.communicator

    @property
    def centre(self) -> Floats | None:
        """The weights on which `--prior` centres the penalties."""
        return self.initial_weights if self.prior else None

    @property
    def fits_in_memory(self) -> bool:
        """Whether one rank has all the rows, and the memory for a copy of them with a dual for each class."""
        dataset = self.dataset
        size = 12 * dataset.local_features + 8 * (dataset.targets.outputs + 8) * dataset.local_rows
        return self.communicator.size == 1 and size < self.memory.cache_bytes

    @property
    def total_weight(self) -> float:
        """The sum of all training rows' weights, each times its class's weight."""
        targets = self.dataset.targets
        if targets.classes and targets.class_weights:
            return float((targets.classes.totals(self.label_stats) * targets.class_weights).sum())
        return self.label_stats.weight

    @property
    def score_unit(self) -> float:
        """The size of a typical error in a score."""
        return self.dataset.targets.unit(self.label_stats)

    @property
    def penalty_unit(self) -> float:
        """The `l2` that adds about as much to the Hessian as one row does, in a standardised column."""
        labels = self.label_stats
        hessian = self.dataset.targets.loss.hessian_unit(labels.mean, self.score_unit)
        return hessian * labels.weight / labels.labelled

    @property
    def square_range(self) -> tuple[float, float]:
        """The minimum and median of the mean squares of each column's non-zeros. They set the range of penalties."""
        return (1.0, 1.0) if self.settings.standardises else self.problem.plan.square_range

    @property
    def min_objective(self) -> float:
        """The floor on the objective by which a gap is divided, so that a perfect fit can converge."""
        return 1e-6 * self.penalty_unit * self.label_stats.labelled * self.score_unit**2

    @property
    def problem(self) -> Problem:
        """The problem for a batch solver. Its first use samples the rows, which all ranks must do together."""
        if not self._plan:
            cached = self.search_cache and self.search_cache.solver
            self._plan.append(cached.problem.plan if cached else plan_hessian(self.dataset))
        limits = self.score_unit, self.min_objective, self.memory.history
        return Problem(self._plan[0], self.intercept, float(self.settings.l1), self.centre, *limits)

    def null_model(self) -> Floats:
        """Returns the weights of least penalty: the prior's, or zeros with the best constant as the intercept."""
        if self.centre is not None:
            return self.centre
        weights = np.zeros((self.dataset.union.size, self.dataset.targets.outputs))
        weights[0] = self.dataset.targets.constant_model(self.label_stats) * self.intercept
        self.communicator.broadcast(weights[0])  # Logarithms differ by processor.
        return weights

    def local_dataset(self) -> tuple[Dataset, float]:
        """Returns a dataset whose sums cover this rank's rows alone, and those rows' share of the total weight."""
        union = copy(self.dataset.union)
        union.communicator = LocalCommunicator()
        weight = sum(float(rows.weights.sum()) for rows in self.dataset.all_batches())
        [total] = allreduce_scalars(self.communicator, weight)
        return replace(self.dataset, union=union), weight / (total or 1.0)
