"""The states from which trials go on. They are in no checkpoint: one that is lost only costs its trial's work."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, State
from terafit.learner.tuning.schedule import Step


def gather_arrays(communicator: Communicator, arrays: State | None) -> dict[int, State]:
    """Those of each rank that gives any."""
    stream = io.BytesIO()
    if arrays is not None:
        _save(stream, arrays)
    parts = communicator.allgather(np.frombuffer(stream.getbuffer(), np.uint8))
    return {rank: _load(io.BytesIO(part.data)) for rank, part in enumerate(parts) if len(part)}


class States:
    """In memory up to a sixteenth of the worker's, and then on its disk."""

    def __init__(self, context: Context) -> None:
        self._folder, self._room = context.scratch, context.memory // 16
        self._states: dict[Step, State | Path] = {}

    def put(self, step: Step, state: State) -> None:
        held = [state, *(other for other in self._states.values() if isinstance(other, dict))]
        if sum(array.nbytes for each in held for array in each.values()) <= self._room:
            self._states[step] = state
            return
        path = self._folder / f"trial-{step.trial}-{step.rung}.npz"
        try:
            _save(path, state)
            self._states[step] = path
        except OSError:
            path.unlink(missing_ok=True)

    def keep_only(self, steps: set[Step]) -> None:
        for step in self._states.keys() - steps:
            if isinstance(path := self._states.pop(step), Path):
                path.unlink()

    def held(self) -> list[Step]:
        return list(self._states)

    def fetch(self, communicator: Communicator, step: Step | None, rank: int | None = None) -> State | None:
        """A collective that brings a copy from wherever it is to one rank, or to all."""
        if step is None:
            return None
        holding = allgather_json(communicator, step in self._states)
        if all(holding) or (rank is not None and holding[rank]):
            return self._copy(step) if rank in (None, communicator.rank) else None
        if not any(holding):
            return None
        own = self._copy(step) if holding.index(True) == communicator.rank else None
        return gather_arrays(communicator, own)[holding.index(True)]

    def _copy(self, step: Step) -> State:
        """A fit may change the state that it is given."""
        state = self._states[step]
        return _load(state) if isinstance(state, Path) else {name: a.copy() for name, a in state.items()}


def _save(file: Any, arrays: dict[str, Any]) -> None:
    np.savez(file, **arrays)


def _load(file: Any) -> State:
    with np.load(file) as archive:
        return dict(archive)
