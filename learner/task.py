"""The contract between workers and algorithms. A task that follows it runs on every runner, with recovery."""

import pkgutil
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

from numpy.typing import NDArray

from terafit.learner.data.splits import Split
from terafit.learner.runtime.communicator import Communicator

Json = dict[str, Any]
State = dict[str, NDArray[Any]]
"""The replicated state: the same on every rank, whatever their number, and all that a checkpoint holds."""


@dataclass(frozen=True)
class Context:
    """The resources and callbacks that a worker gives to its task."""

    scratch: Path
    """A private folder on local disk, removed after the run."""
    threads: int
    memory: int
    """The bytes that this worker may use."""
    on_read: Callable[[int], None]
    """Called from any thread with each further count of input bytes read. It raises to abandon the split."""
    on_note: Callable[[str], None]
    """Called with each message that the user should see."""
    input_bytes: int = 0
    """This worker's even share of the input, from which a task can foresee that it will not fit."""
    row_memory: int = 0
    """The bytes, beyond `memory`, that parsed rows may take. It is 0 unless the input is itself in memory."""


@dataclass(frozen=True)
class Round:
    """The result of one step of a task, such as a pass or a tree, after which it can be checkpointed."""

    progress: Json
    """The metrics to show, such as the pass number and the objective."""
    state: State
    """The state from which the task can resume. The task never changes these arrays afterwards."""
    even: bool = True
    """Whether each rank had work in proportion to its rows. If not, a busy rank is not taken for a straggler."""


@dataclass(frozen=True)
class Outcome:
    """The final result of a task, which is the same on every rank."""

    rows: int
    """The rows of all ranks, as the collectives counted them. The driver checks it against what `load` returned."""
    summary: Json
    checksum: str = ""
    """A checksum of the model. The driver publishes the model only if all ranks give the same one."""
    write: Callable[[BinaryIO], None] | None = None
    """Writes the model, if the task makes one. One rank is asked to."""


class Task(Protocol):
    """An algorithm as a worker runs it: it loads splits of the input, and then advances in rounds."""

    def load(self, split: Split) -> int:
        """Reads a split and returns its row count. If this raises, nothing of the split is kept."""

    def drop(self, split: Split) -> None:
        """Forgets a loaded split, which another worker now owns."""

    def rounds(self, communicator: Communicator, state: State | None) -> Generator[Round, None, Outcome]:
        """Runs the algorithm from the start or from `state`, yields a `Round` after each step, and returns the outcome.

        A collective that raises ends the generator. The task can then load or drop splits and be asked
        again, with another communicator. All ranks get the same state; a rank may hold no split.
        """


@dataclass(frozen=True)
class TaskSpec:
    """The description of a task that the driver sends to the workers, which build it from that."""

    factory: str
    """The `module:name` of a callable that takes the settings and a context, and returns the task."""
    settings: Json

    def build(self, context: Context) -> Task:
        task: Task = pkgutil.resolve_name(self.factory)(self.settings, context)
        return task


Result = TypeVar("Result")
Rounds = Generator[Round, None, Result]
"""Work that yields its progress and state after each round, and returns a result."""


def map_rounds(rounds: Rounds[Result], change: Callable[[Round], Round | None]) -> Rounds[Result]:
    """Yields `change(round)` for each round, unless that is None, and returns the result of `rounds`."""
    while True:
        try:
            done = next(rounds)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if changed := change(done):
            yield changed
