"""What a hyperparameter search reuses from one linear fit to the next: the solver, and the held-out rows."""

from dataclasses import replace

import numpy as np

from terafit.learner.dataset.holdout import Fold
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.batch.solver import BatchSolver
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.task import State

WARM_STARTED = "warm_started"
"""A key that marks a state whose weights are the optimum of another trial."""
_MAX_MERGED_CHUNKS = 8
"""The held-out rows of up to so many chunks form one. Larger groups would leave threads without work."""


class WarmStartCache:
    """Lets one solver go on from trial to trial along `--l2`, with the gradient and Hessian that it already has."""

    def __init__(self) -> None:
        self.solver: BatchSolver | None = None
        self._settings: LinearSettings | None = None
        self._held_out: dict[tuple[Chunk, ...], Chunk] = {}

    def extract_holdout(self, held_out: Dataset) -> Dataset:
        """Returns a cached copy of the rows of `--holdout`, so that evaluating a trial need not read the others."""
        chunks, shard, fold = held_out.chunks, held_out.shard, held_out.fold
        size = min(int(1 / held_out.targets.settings.holdout), _MAX_MERGED_CHUNKS)
        groups = [tuple(chunks[first : first + size]) for first in range(0, len(chunks), size)]

        def extract(group: tuple[Chunk, ...], _: int) -> None:
            self._held_out[group] = shard.extract(list(group), lambda chunk: fold.mask(chunk.row_ids))

        parallel_for([group for group in groups if group not in self._held_out], shard.threads, extract)
        copies = [self._held_out[group] for group in groups]
        return replace(held_out, chunks=[copy for copy in copies if copy.rows], fold=Fold())

    def begin_fit(self, communicator: Communicator, settings: LinearSettings, state: State | None) -> None:
        """A collective that keeps the cached solver only if every rank can go on with it.

        This fit must start from the solver's weights, and its settings may differ only in `l2` and `passes`.
        """
        before, self._settings = self._settings, replace(settings, l2=None, passes=None)
        reusable = False
        if self.solver and state and WARM_STARTED in state and before == self._settings:
            reusable = np.array_equal(self.solver.weights, state["weights"])
        if not communicator.allreduce(np.array([reusable], np.uint8), "min")[0]:
            self.solver = None
