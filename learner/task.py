"""The shape of all work that a worker runs. A task that fits it gets every runner, and recovery, for free."""

import pkgutil
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from numpy.typing import NDArray

from terafit.learner.data.splits import Split
from terafit.learner.runtime.communicator import Communicator

Json = dict[str, Any]
State = dict[str, NDArray[Any]]
"""Replicated state: the same on every rank, whatever their number, and all that a checkpoint holds."""


@dataclass(frozen=True)
class Context:
    """What a worker lends to its task."""

    scratch: Path
    """A private folder on local disk, removed after the run."""
    threads: int
    memory: int
    """The bytes that this worker may use."""
    on_read: Callable[[int], None]
    """Told of each further count of input bytes, from any thread. It raises to abandon the split."""
    on_note: Callable[[str], None]
    """Told of whatever the user should read."""
    input_bytes: int = 0
    """An even share of the input, from which a task can tell early that it will not fit."""
    row_memory: int = 0
    """Where the input lies in memory: the bytes of rows that may stay there, and not go to the disk."""


@dataclass(frozen=True)
class Round:
    progress: Json
    """Figures to show, such as the pass and the objective."""
    state: State
    """Where to go on from. The task never changes these arrays afterwards."""
    even: bool = True
    """Whether each rank had work in proportion to its rows. If not, a busy one is not taken for a slow one."""


@dataclass(frozen=True)
class Outcome:
    rows: int
    """The rows of all ranks, as the collectives counted them: the sum of what `load` returned."""
    summary: Json
    checksum: str = ""
    """Of the model; ranks that disagree have drifted apart."""
    write: Callable[[BinaryIO], None] | None = None
    """Writes the model, if the task makes one. One rank is asked to."""


class Task(Protocol):
    def load(self, split: Split) -> int:
        """Takes a split in and returns its row count. If this raises, nothing of the split is kept."""

    def drop(self, split: Split) -> None:
        """Forgets a loaded split, which another worker now owns."""

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        """Works with the other ranks, from the start or from a round's state.

        A collective that raises ends the generator. The task can then load or drop splits and be asked
        again, with another communicator. All ranks get the same state; a rank may hold no split.
        """


@dataclass(frozen=True)
class TaskSpec:
    """A task as it travels to the workers."""

    factory: str
    """`module:name` of a callable that takes the settings and a context."""
    settings: Json

    def build(self, context: Context) -> Task:
        task: Task = pkgutil.resolve_name(self.factory)(self.settings, context)
        return task
