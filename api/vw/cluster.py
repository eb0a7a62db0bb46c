"""VW's cluster flags, on terafit's tree. Each node reads its own data, as in VW."""

import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from terafit.allreduce import AllreduceError, join
from terafit.learner.data.storage import explained
from terafit.learner.errors import ClusterError, OptionError
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator, LocalCommunicator
from terafit.learner.task import Json

SECRET_VARIABLE, SECRET_FILE_VARIABLE = "TERAFIT_SECRET", "TERAFIT_SECRET_FILE"
PORT = 26543
_SHORTEST_SECRET = 16
_NO_SECRET = "known to all on this machine"


def secret_for(host: str) -> str:
    secret = os.environ.get(SECRET_VARIABLE)
    if not secret and (file := os.environ.get(SECRET_FILE_VARIABLE)):
        with explained("read", file):
            secret = Path(file).read_text(errors="replace")
    if secret is None or (not secret and SECRET_FILE_VARIABLE not in os.environ):
        if _is_loopback(host):
            return _NO_SECRET
        raise OptionError(
            f"{host} is open to other machines, so the coordinator and every node need the same secret: "
            f"set {SECRET_VARIABLE}, or name a file in {SECRET_FILE_VARIABLE}"
        )
    if len(secret.strip()) < _SHORTEST_SECRET:
        raise OptionError(f"the secret must have {_SHORTEST_SECRET} characters or more")
    return secret.strip()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Cluster:
    span_server: str | None = None
    total: int | None = None
    node: int | None = None
    unique_id: int | None = None
    span_server_port: int = PORT
    span_timeout: float = 60.0
    span_patience: float = 3600.0

    def __post_init__(self) -> None:
        if not self.span_server:
            if (self.total or 1) > 1 or self.node:
                raise OptionError("--total and --node need --span_server, where `terafit coordinator` runs")
        elif self.total is None or self.node is None or self.unique_id is None:
            raise OptionError("--span_server needs --total, --node and --unique_id")
        elif self.node >= self.total:
            raise OptionError(f"--node counts from 0, so it must be below --total {self.total}")

    @contextmanager
    def joined(self, shared: Json) -> Iterator[Communicator]:
        """Waits for all the nodes, which must have the same `shared` flags."""
        if not (self.span_server and self.total):
            yield LocalCommunicator()
            return
        try:
            with join(
                *(
                    (self.span_server, self.span_server_port),
                    secret_for(self.span_server),
                    self.total,
                    self.node,
                ),
                group=str(self.unique_id),
                timeout=self.span_timeout,
                patience=self.span_patience,
            ) as communicator:
                first, *others = allgather_json(communicator, shared)
                for node, own in enumerate(others, 1):
                    for name in (name for name in first if own.get(name) != first[name]):
                        raise OptionError(
                            f"nodes 0 and {node} differ in --{name.replace('bits', 'bit_precision')}"
                        )
                yield communicator
        except AllreduceError as error:
            raise ClusterError(str(error)) from error
