"""What a search keeps from one linear fit to the next.

Along `--l2`, one solver goes on from trial to trial, with the gradient and curvature that it has.
"""

from dataclasses import replace

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.batch import BatchSolver
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.runtime.arrays import Mask
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.task import State

_MOST_MERGED = 8
FOLLOWS = "follows"
"""In a state: its weights are the optimum of another trial."""


class Trail:
    def __init__(self) -> None:
        self.solver: BatchSolver | None = None
        """Of the last fit."""
        self._settings: LinearSettings | None = None
        self._held_out: dict[tuple[Chunk, ...], Chunk] = {}

    def set_apart(self, held_out: Examples) -> Examples:
        """The rows of `--holdout` in records of their own, so that judging a fit does not read all the others."""
        settings, chunks, shard = held_out.targets.settings, held_out.chunks, held_out.shard
        count = min(int(1 / settings.holdout), _MOST_MERGED)
        groups = [tuple(chunks[first : first + count]) for first in range(0, len(chunks), count)]

        def drawn(chunk: Chunk) -> Mask:
            return (
                uniform_draws(chunk.first_row + np.arange(chunk.rows), settings.seed) >= 1 - settings.holdout
            )

        def extract(group: tuple[Chunk, ...], _: int) -> None:
            self._held_out[group] = shard.extract(list(group), drawn)

        parallel_for([group for group in groups if group not in self._held_out], shard.threads, extract)
        extracts = [self._held_out[group] for group in groups]
        return replace(held_out, chunks=[each for each in extracts if each.rows], ranges=Examples.ranges)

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
