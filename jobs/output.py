"""The driver's hold on the model's place, and on the checkpoint beside it."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from terafit.jobs import checkpoint
from terafit.jobs.transfer import receive_file, send_file
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import absolute, explained, is_same_file, storage_of
from terafit.learner.errors import OptionError, StorageError
from terafit.learner.task import TaskSpec

CHECKPOINT_SECONDS = 10.0
"""The shortest time between checkpoints, and before the first."""
CHECKPOINT_SHARE = 0.04
"""The largest share of the time during which one is being written."""
_ASSUMED_BYTES_PER_SECOND = 100e6


class Output:
    def __init__(self, uri: str, spec: TaskSpec, splits: Sequence[Split]) -> None:
        self.uri = absolute(uri)
        self.checkpoint_uri = f"{self.uri}.terafit-checkpoint"
        self.run = checkpoint.describe_run(spec, splits)
        self.has_checkpoint = False
        """Whether one of this run is there, be it new or resumed."""
        self._storage = storage_of(self.uri)
        self._last_checkpoint = time.monotonic()
        self._checkpoint_cost: float | None = None

    def require_no_input(self, splits: Sequence[Split]) -> None:
        """For users' own tasks. terafit's commands have made a fuller check by now."""
        with explained("write", self.uri):
            existing = self._storage.stat(self.uri)
            if existing and any(is_same_file(split.file, existing) for split in splits):
                raise OptionError(f"{self.uri} is one of the inputs: give the output another name")

    def resume(self) -> str:
        """Adopts the checkpoint, if there is one, and says so."""
        with explained("read", self.checkpoint_uri):
            if not self._storage.stat(self.checkpoint_uri):
                return f"there is no checkpoint at {self.checkpoint_uri}: starting from the beginning"
            with self._storage.open(self.checkpoint_uri) as file:
                number = checkpoint.require_same_run(file, self.checkpoint_uri, self.run)
        self.has_checkpoint = True
        return f"resuming after round {number} from {self.checkpoint_uri}"

    def checkpoint_is_due(self, state_bytes: int) -> bool:
        cost = self._checkpoint_cost or state_bytes / _ASSUMED_BYTES_PER_SECOND
        return time.monotonic() - self._last_checkpoint >= max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)

    def checkpoint_tried(self, since: float) -> None:
        self._last_checkpoint = time.monotonic()
        self._checkpoint_cost = self._last_checkpoint - since

    def receive_checkpoint(self, connection: socket.socket) -> None:
        self._receive(connection, self.checkpoint_uri)
        self.has_checkpoint = True

    def send_checkpoint(self, connection: socket.socket) -> None:
        with explained("read", self.checkpoint_uri), self._storage.open(self.checkpoint_uri) as file:
            send_file(file, connection)

    def receive_model(self, connection: socket.socket) -> None:
        self._receive(connection, self.uri)

    def remove_checkpoint(self) -> None:
        with suppress(StorageError), explained("remove", self.checkpoint_uri):  # The model is safe already.
            if self._storage.stat(self.checkpoint_uri):
                self._storage.remove(self.checkpoint_uri)

    def _receive(self, connection: socket.socket, uri: str) -> None:
        with explained("write", uri), self._storage.create(uri) as file:
            receive_file(connection, file)
