"""What a search keeps from one linear fit to the next.

Along `--l2`, one solver goes on from trial to trial, with the gradient and curvature that it has.
"""

from dataclasses import replace

import numpy as np

from terafit.learner.communicator import Communicator
from terafit.learner.data.sampling import draws
from terafit.learner.data.shard import Record
from terafit.learner.linear.batch import BatchSolver
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.settings import LinearSettings
from terafit.learner.task import State
from terafit.learner.threads import in_lanes

FOLLOWS = "follows"
"""In a state: its weights are the optimum of another trial."""


class Trail:
    def __init__(self) -> None:
        self.solver: BatchSolver | None = None
        """Of the last fit."""
        self._settings: LinearSettings | None = None
        self._held_out: dict[Record, Record] = {}

    def set_apart(self, held_out: Examples) -> Examples:
        """The rows of `--holdout` in records of their own, so that judging a fit does not read all the others."""
        settings = held_out.targets.settings

        def extract(record: Record, _: int) -> None:
            lots = draws(record.first_row + np.arange(record.rows), settings.seed)
            self._held_out[record] = held_out.shard.extract(record, lots >= 1 - settings.holdout)

        in_lanes(
            [each for each in held_out.records if each not in self._held_out], held_out.shard.threads, extract
        )
        records = [self._held_out[each] for each in held_out.records]
        return replace(held_out, records=[each for each in records if each.rows], ranges=Examples.ranges)

    def take_up(self, communicator: Communicator, settings: LinearSettings, state: State | None) -> None:
        """A collective before each fit. It keeps the solver if that stands just where this fit is to start."""
        before, self._settings = self._settings, replace(settings, l2=None, passes=None)
        stands = (
            self.solver
            and state
            and FOLLOWS in state
            and before == self._settings
            and np.array_equal(self.solver.weights, state["weights"])
        )
        if not communicator.allreduce(np.array([bool(stands)], np.uint8), "min")[0]:
            self.solver = None
