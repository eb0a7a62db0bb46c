"""The driver's side of copying checkpoints and the model between a worker and the output.

Only the driver touches the output. So workers need no right to it, and one that was replaced cannot change it.
"""

import itertools
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from terafit.allreduce import LinkError
from terafit.allreduce.handshake import shut_down
from terafit.allreduce.wire import Message
from terafit.jobs.membership import WorkerHandle
from terafit.jobs.output import Output
from terafit.jobs.protocol import CONTROL
from terafit.learner.errors import ClusterError, StorageError

MAX_MODEL_ATTEMPTS = 3
Copy = Callable[[socket.socket], None]
OnEnd = Callable[[Exception | None], None]


@dataclass
class _Transfer:
    worker: WorkerHandle
    copy: Copy
    on_end: OnEnd
    running: tuple[socket.socket, threading.Thread] | None = None


class TransferManager:
    """Copies checkpoints and the model between the workers and the output, each file in a thread of its own.

    Only the supervisor's thread may call its methods. The copying threads pass calls to that thread with `post`.
    """

    def __init__(
        self, output: Output | None, timeout: float, post: Callable[..., None], note: Callable[[str], None]
    ) -> None:
        self.is_done = False
        """Whether the model is published, or there is none to publish."""
        self._output, self._timeout, self._post, self._note = output, timeout, post, note
        self._ids = itertools.count(CONTROL + 1)
        self._transfers: dict[int, _Transfer] = {}
        self._model_id = CONTROL
        self._model_failures = 0

    @property
    def is_done_or_publishing(self) -> bool:
        return self.is_done or self._model_id in self._transfers

    def accept(self, connection: socket.socket, transfer_id: int) -> None:
        """Starts the copy for which a worker has connected."""
        transfer = self._transfers.get(transfer_id)
        if not transfer or transfer.running:
            connection.close()
            return
        connection.settimeout(self._timeout)
        thread = threading.Thread(target=self._copy, args=(transfer_id, transfer, connection), daemon=True)
        transfer.running = connection, thread
        thread.start()

    def checkpoint_if_due(self, worker: WorkerHandle, state_bytes: int) -> None:
        if (output := self._output) and not self._transfers and output.checkpoint_is_due(state_bytes):
            on_end = partial(self._on_checkpoint_end, output, time.monotonic())
            worker.send("send", transfer=self._add(worker, output.receive_checkpoint, on_end), run=output.run)

    def offer_checkpoint(self, worker: WorkerHandle) -> Message | None:
        """Returns what the worker needs to fetch the checkpoint, or None if there is none."""
        if not (self._output and self._output.has_checkpoint):
            return None
        self.cancel()
        transfer_id = self._add(worker, self._output.send_checkpoint, _raise_unless_link_error)
        return {"transfer": transfer_id, "uri": self._output.checkpoint_uri}

    def publish_model(self, worker: WorkerHandle | None) -> None:
        """Cancels other transfers, and has the worker send the model. `worker` is None if the task makes no model."""
        self.cancel()
        if self._output and worker:
            receive = partial(self._output.receive, uri=self._output.uri)
            self._model_id = self._add(worker, receive, partial(self._on_model_end, worker))
            worker.send("send", transfer=self._model_id, run=None)
        else:
            self.is_done = True

    def on_worker_error(self, transfer_id: int, error: Exception) -> None:
        """Fails the transfer if it has not started. In one that has, the driver's own copy reports a better error."""
        if (transfer := self._transfers.get(transfer_id)) and not transfer.running:
            self._end(transfer_id, error)

    def cancel(self, worker: WorkerHandle | None = None) -> None:
        """Cancels this worker's transfers, or all, and waits until each file is either whole or gone."""
        for transfer_id in [key for key, each in self._transfers.items() if worker in (None, each.worker)]:
            if running := self._transfers.pop(transfer_id).running:
                shut_down(running[0])
                running[1].join(self._timeout)

    def _add(self, worker: WorkerHandle, copy: Copy, on_end: OnEnd) -> int:
        self._transfers[transfer_id := next(self._ids)] = _Transfer(worker, copy, on_end)
        return transfer_id

    def _copy(self, transfer_id: int, transfer: _Transfer, connection: socket.socket) -> None:
        try:
            with connection:
                transfer.copy(connection)
        except Exception as error:
            self._post(self._end, transfer_id, error)
        else:
            self._post(self._end, transfer_id, None)

    def _end(self, transfer_id: int, error: Exception | None) -> None:
        if transfer := self._transfers.pop(transfer_id, None):
            transfer.on_end(error)

    def _on_checkpoint_end(self, output: Output, started: float, error: Exception | None) -> None:
        output.record_checkpoint_attempt(started)
        if error and not isinstance(error, LinkError):
            self._note(f"going on without a new checkpoint: {error}")

    def _on_model_end(self, worker: WorkerHandle, error: Exception | None) -> None:
        if error is None:
            self.is_done = True
            return
        self._model_failures += 1
        is_transient = isinstance(error, LinkError | ClusterError | StorageError)
        if not is_transient or self._model_failures >= MAX_MODEL_ATTEMPTS:
            raise ClusterError(str(error)) if isinstance(error, LinkError) else error
        self.publish_model(worker)


def _raise_unless_link_error(error: Exception | None) -> None:
    """Ignores a broken connection, which the worker reports itself."""
    if error and not isinstance(error, LinkError):
        raise error
