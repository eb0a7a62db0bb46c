"""The driver's side of moving checkpoints and the model. Used from the supervisor's thread only."""

import itertools
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from terafit.allreduce import LinkError
from terafit.allreduce.wire import Message
from terafit.jobs.output import Output
from terafit.jobs.remote import Remote
from terafit.jobs.ticket import CONTROL
from terafit.jobs.transfer import Transfer
from terafit.learner.errors import ClusterError, StorageError

MODEL_ATTEMPTS = 3
OnEnd = Callable[[Exception | None], None]


@dataclass
class _Errand:
    remote: Remote
    transfer: Transfer
    on_end: OnEnd


class Courier:
    def __init__(
        self,
        output: Output | None,
        timeout: float,
        post: Callable[[Callable[[], None]], None],
        note: Callable[[str], None],
    ) -> None:
        self.model_is_settled = False
        """It is published, or there is none to publish."""
        self._output = output
        self._timeout = timeout
        self._post = post
        self._note = note
        self._numbers = itertools.count(CONTROL + 1)
        self._errands: dict[int, _Errand] = {}
        self._model_errand = CONTROL
        self._model_failures = 0

    @property
    def model_is_coming(self) -> bool:
        return self.model_is_settled or self._model_errand in self._errands

    def admit(self, connection: socket.socket, number: int) -> None:
        if errand := self._errands.get(number):
            errand.transfer.begin(connection)
        else:
            connection.close()

    def checkpoint_if_due(self, remote: Remote, state_bytes: int) -> None:
        if self._output and not self._errands and self._output.checkpoint_is_due(state_bytes):
            on_end = partial(self._checkpoint_ended, self._output, time.monotonic())
            remote.order(
                "send",
                transfer=self._open(remote, self._output.receive_checkpoint, on_end),
                run=self._output.run,
            )

    def offer_checkpoint(self, remote: Remote) -> Message | None:
        """What the worker needs to fetch the checkpoint, if there is one."""
        if not (self._output and self._output.has_checkpoint):
            return None
        self.cancel_all()
        number = self._open(remote, self._output.send_checkpoint, _raise_unless_link)
        return {"transfer": number, "uri": self._output.checkpoint_uri}

    def collect_model(self, remote: Remote | None) -> None:
        self.cancel_all()
        if self._output and remote:
            self._model_errand = self._open(
                remote, self._output.receive_model, partial(self._model_ended, remote)
            )
            remote.order("send", transfer=self._model_errand, run=None)
        else:
            self.model_is_settled = True

    def failed_at_worker(self, number: int, error: Exception) -> None:
        """If the transfer had begun, the driver's end knows better what went wrong."""
        if (errand := self._errands.get(number)) and not errand.transfer.has_begun:
            self._end(number, error)

    def forget(self, remote: Remote) -> None:
        for number in [number for number, errand in self._errands.items() if errand.remote is remote]:
            self._errands.pop(number).transfer.cancel()

    def cancel_all(self) -> None:
        while self._errands:
            self._errands.popitem()[1].transfer.cancel()

    def _open(self, remote: Remote, move: Callable[[socket.socket], None], on_end: OnEnd) -> int:
        number = next(self._numbers)
        transfer = Transfer(move, lambda error: self._post(partial(self._end, number, error)), self._timeout)
        self._errands[number] = _Errand(remote, transfer, on_end)
        return number

    def _end(self, number: int, error: Exception | None) -> None:
        if errand := self._errands.pop(number, None):
            errand.on_end(error)

    def _checkpoint_ended(self, output: Output, since: float, error: Exception | None) -> None:
        output.checkpoint_tried(since)
        if error and not isinstance(error, LinkError):
            self._note(f"going on without a new checkpoint: {error}")

    def _model_ended(self, remote: Remote, error: Exception | None) -> None:
        if error is None:
            self.model_is_settled = True
            return
        self._model_failures += 1
        if self._model_failures < MODEL_ATTEMPTS and isinstance(
            error, LinkError | ClusterError | StorageError
        ):
            self.collect_model(remote)
        else:
            raise ClusterError(str(error)) if isinstance(error, LinkError) else error


def _raise_unless_link(error: Exception | None) -> None:
    """A broken transfer is the worker's to report."""
    if error and not isinstance(error, LinkError):
        raise error
