"""The solver states from which trials continue. No checkpoint has them: losing one only costs its trial's work."""

from pathlib import Path

import numpy as np

from terafit.learner.dataset.exchange import replicate
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.task import Context, State
from terafit.learner.tuning.schedule import Step


class StateCache:
    """Keeps states in a sixteenth of the worker's memory, and the rest in files.

    States come and go throughout a search, and a `RowStore` would never free their disk space.
    """

    def __init__(self, context: Context) -> None:
        self._folder, self._max_bytes = context.scratch, context.memory // 16
        self._states: dict[Step, State | Path] = {}

    def put(self, step: Step, state: State) -> None:
        """Keeps the state that a step ended with, unless the disk is full."""
        in_memory = [state, *(other for other in self._states.values() if isinstance(other, dict))]
        if sum(array.nbytes for each in in_memory for array in each.values()) <= self._max_bytes:
            self._states[step] = state
            return
        path = self._folder / f"trial-{step.trial}-{step.rung}.npz"
        try:
            np.savez(path, **state)  # type: ignore[arg-type]
            self._states[step] = path
        except OSError:
            path.unlink(missing_ok=True)

    def keep_only(self, steps: set[Step]) -> None:
        for step in self._states.keys() - steps:
            if isinstance(path := self._states.pop(step), Path):
                path.unlink()

    def steps(self) -> list[Step]:
        return list(self._states)

    def fetch(self, communicator: Communicator, step: Step | None, rank: int | None = None) -> State | None:
        """Returns a copy of a step's state on one rank, or on all, if any has it. All ranks must call it together."""
        if step is None or not any(holders := allgather_json(communicator, step in self._states)):
            return None
        if all(holders) or (rank is not None and holders[rank]):
            return self._copy(step) if rank in (None, communicator.rank) else None
        sent = [self._copy(step)] if holders.index(True) == communicator.rank else []
        [(_, (names, *arrays))] = replicate(communicator, ([np.array([*s]), *s.values()] for s in sent))
        return {name: array.copy() for name, array in zip(names.tolist(), arrays, strict=True)}

    def _copy(self, step: Step) -> State:
        """Returns a copy, because a fit may change the state that it is given."""
        if isinstance(state := self._states[step], Path):
            with np.load(state) as archive:
                return dict(archive)
        return {name: array.copy() for name, array in state.items()}
