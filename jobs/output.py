"""A job's output: the model file, and the checkpoint beside it."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from terafit.jobs import checkpoint
from terafit.jobs.protocol import receive_file, send_file
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import absolute, explained, is_same_file, storage_of
from terafit.learner.errors import OptionError, StorageError
from terafit.learner.task import Json, TaskSpec

CHECKPOINT_SECONDS = 10.0
"""The shortest time between checkpoints and before the first, so that short runs write none."""
MAX_CHECKPOINT_SHARE = 0.04
"""The largest share of the run's time during which a checkpoint is being written."""
_ASSUMED_BYTES_PER_SECOND = 100e6
"""The speed from which the first checkpoint's cost is estimated. Later ones go by the measured time."""
_CHECKPOINT_SUFFIX = ".terafit-checkpoint"


def checkpoint_settings(output: str) -> Json:
    """Returns the task settings that are stored in this output's checkpoint, or {} if it has no checkpoint."""
    uri = absolute(output) + _CHECKPOINT_SUFFIX
    with explained("read", uri):
        if not storage_of(uri).stat(uri):
            return {}
        with storage_of(uri).open(uri) as file:
            return checkpoint.read_settings(file, uri)


class Output:
    """Reads and writes the model and the checkpoint for the driver, and decides when a checkpoint is due."""

    def __init__(self, uri: str, spec: TaskSpec, splits: Sequence[Split]) -> None:
        self.uri = absolute(uri)
        self.checkpoint_uri = self.uri + _CHECKPOINT_SUFFIX
        self.run = checkpoint.describe_run(spec, splits)
        self.has_checkpoint = False
        """Whether a checkpoint of this run exists, be it new or resumed."""
        self._storage = storage_of(self.uri)
        self._last_checkpoint = time.monotonic()
        self._checkpoint_cost: float | None = None

    def require_not_an_input(self, splits: Sequence[Split]) -> None:
        """Refuses an output that is also an input. It is for users' own tasks, as terafit's commands check earlier."""
        with explained("write", self.uri):
            existing = self._storage.stat(self.uri)
            if existing and any(is_same_file(file, existing) for split in splits for file in split.files):
                raise OptionError(f"{self.uri} is one of the inputs: give the output another name")

    def resume(self) -> str:
        """Adopts the checkpoint if there is one, and returns a note for the user."""
        with explained("read", self.checkpoint_uri):
            if not self._storage.stat(self.checkpoint_uri):
                return f"there is no checkpoint at {self.checkpoint_uri}: starting from the beginning"
            with self._storage.open(self.checkpoint_uri) as file:
                number = checkpoint.require_same_run(file, self.checkpoint_uri, self.run)
        self.has_checkpoint = True
        return f"resuming after round {number} from {self.checkpoint_uri}"

    def checkpoint_is_due(self, state_bytes: int) -> bool:
        cost = self._checkpoint_cost or state_bytes / _ASSUMED_BYTES_PER_SECOND
        elapsed = time.monotonic() - self._last_checkpoint
        return elapsed >= max(CHECKPOINT_SECONDS, cost / MAX_CHECKPOINT_SHARE)

    def record_checkpoint_attempt(self, started: float) -> None:
        self._last_checkpoint = time.monotonic()
        self._checkpoint_cost = self._last_checkpoint - started

    def receive_checkpoint(self, connection: socket.socket) -> None:
        self.receive(connection, self.checkpoint_uri)
        self.has_checkpoint = True

    def send_checkpoint(self, connection: socket.socket) -> None:
        with explained("read", self.checkpoint_uri), self._storage.open(self.checkpoint_uri) as file:
            send_file(file, connection)

    def remove_checkpoint(self) -> None:
        with suppress(StorageError), explained("remove", self.checkpoint_uri):  # The model is safe already.
            if self._storage.stat(self.checkpoint_uri):
                self._storage.remove(self.checkpoint_uri)

    def receive(self, connection: socket.socket, uri: str) -> None:
        with explained("write", uri), self._storage.create(uri) as file:
            receive_file(connection, file)
