"""What a solver is given."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.batch import Problem
from terafit.learner.models.linear.census import Census, take_census
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.online_passes import OnlinePasses
from terafit.learner.models.linear.products import scatter
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.trail import Trail
from terafit.learner.models.supervised.baseline import Comparison
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator, LocalCommunicator
from terafit.learner.task import State


@dataclass(frozen=True)
class Fit:
    """Tables are shared: they follow the union's slots."""

    examples: Examples
    held_out: Examples | None
    label_stats: LabelStats
    intercept: bool
    history: int
    room: int
    """The bytes of rows that a solver may hold in memory: the same on every rank."""
    initial_model: Floats | None
    """The weights of `--init` or `--prior`."""
    prior: bool
    online: OnlinePasses
    note: Callable[[str], None]
    trail: Trail | None = None
    """In a search."""
    cross_validated: list[Comparison] = field(default_factory=list)
    """Once `--l2 auto` has chosen: how its best penalty did beside a constant."""
    _census: list[Census] = field(default_factory=list)
    """Once taken. `cached_property` would hold a lock of the whole class during that collective."""

    @property
    def settings(self) -> LinearSettings:
        return self.examples.targets.settings

    @property
    def communicator(self) -> Communicator:
        return self.examples.union.communicator

    @property
    def centre(self) -> Floats | None:
        return self.initial_model if self.prior else None

    @property
    def held_in_memory(self) -> bool:
        """Whether one rank has all the rows, and room for a copy of them with a dual for each class."""
        chunks, classes = self.examples.chunks, self.examples.targets.outputs
        size = sum(12 * chunk.features + 8 * (classes + 8) * chunk.rows for chunk in chunks)
        return self.communicator.size == 1 and size < self.room

    @property
    def weight(self) -> float:
        """Of all training rows, with their classes' weights."""
        targets = self.examples.targets
        if targets.classes and targets.class_weights:
            return float((targets.classes.totals(self.label_stats) * targets.class_weights).sum())
        return self.label_stats.weight

    @property
    def unit(self) -> float:
        return self.examples.targets.unit(self.label_stats)

    @property
    def penalty_unit(self) -> float:
        """The `l2` that weighs about as much as one row does, in a column of size 1.

        That follows the rows' mean weight, and the loss's curvature, which may depend on the labels' unit.
        """
        label_stats, loss = self.label_stats, self.settings.loss
        curvature = (
            1 / self.unit if loss == "quantile" else (label_stats.mean or 1.0) if loss == "poisson" else 1.0
        )
        return curvature * label_stats.weight / label_stats.labelled

    @property
    def penalty_squares(self) -> tuple[float, float]:
        """The least and the median of the columns' squared sizes, which a penalty weighs against."""
        if self.settings.standardises:
            return 1.0, 1.0
        census = self.problem.census
        return census.least_square, census.median_square

    @property
    def floor(self) -> float:
        """Gaps are relative to the objective, or to this if it is more."""
        return 1e-6 * self.penalty_unit * self.label_stats.labelled * self.unit**2

    @property
    def problem(self) -> Problem:
        """A collective, the first time."""
        carried, l1 = self.trail and self.trail.solver, float(self.settings.l1)
        if not self._census:
            self._census.append(carried.census if carried else take_census(self.examples))
        return Problem(self._census[0], self.intercept, l1, self.centre, self.unit, self.floor, self.history)

    def null_model(self) -> Floats:
        """Where the penalty is least, with a fitting intercept."""
        if self.centre is not None:
            return self.centre
        weights = np.zeros((self.examples.union.size, self.examples.targets.outputs))
        weights[0] = self.examples.targets.constant_model(self.label_stats) * self.intercept
        self.communicator.broadcast(weights[0])  # Logarithms differ by processor.
        return weights

    def own_share(self) -> tuple[Examples, float]:
        """This rank's rows, whose sums then leave the other ranks out, and their share of all row weight."""
        union = copy(self.examples.union)
        union.communicator = LocalCommunicator()
        own = replace(self.examples, union=union)
        weight = sum(float(rows.weights.sum()) for chunk in own.chunks for rows, _ in own.batches(chunk))
        return own, weight / (allreduce_scalars(self.communicator, weight)[0] or 1.0)


def column_moments(examples: Examples, *powers: int) -> list[Floats]:
    """For each power, a shared table of Σ row weight·valueᵖ over the values that are not zero."""

    def add(chunk: Chunk, *tables: Floats) -> None:
        for rows, _ in examples.batches(chunk):
            for power, table in zip(powers, tables, strict=True):
                scatter(rows._replace(values=rows.values**power), rows.weights[:, None].copy(), table)

    tables = examples.sum_over_rows([(examples.table_shape[0], 1)] * len(powers), add)
    return [examples.union.allreduce(table) for table in tables]


def state_of(**values: Any) -> State:
    return {name: np.asarray(value) for name, value in values.items()}
