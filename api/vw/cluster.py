"""Implements VW's cluster flags with terafit's AllReduce tree. Each node reads its own data, as in VW."""

import ipaddress
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from terafit.allreduce import AllreduceError, join
from terafit.learner.data.storage import explained
from terafit.learner.errors import ClusterError, OptionError
from terafit.learner.runtime.communicator import Communicator, LocalCommunicator, allgather_json
from terafit.learner.task import Json

SECRET_VARIABLE, SECRET_FILE_VARIABLE = "TERAFIT_SECRET", "TERAFIT_SECRET_FILE"
_MIN_SECRET_LENGTH = 16
_NO_SECRET = "known to all on this machine"


def secret_for(host: str) -> str:
    """Returns the nodes' shared secret from the environment. Only a loopback host may go without one."""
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
    if len(secret.strip()) < _MIN_SECRET_LENGTH:
        raise OptionError(f"the secret must have {_MIN_SECRET_LENGTH} characters or more")
    return secret.strip()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Cluster:
    """The flags that make this process one node of a cluster."""

    span_server: str | None = None
    total: int | None = None
    node: int | None = None
    unique_id: int | None = None
    span_server_port: int = 26543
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
    def connect(self, shared: Callable[[], Json]) -> Iterator[Communicator]:
        """Waits for all nodes and yields their communicator. Raises if they differ in any of the `shared` settings."""
        if not (self.span_server and self.total):
            yield LocalCommunicator()
            return
        address, secret = (self.span_server, self.span_server_port), secret_for(self.span_server)
        options: Json = {"group": str(self.unique_id), "timeout": self.span_timeout}
        options["patience"] = self.span_patience
        try:
            with join(address, secret, self.total, self.node, **options) as communicator:
                first, *others = allgather_json(communicator, shared())
                for node, other in enumerate(others, 1):
                    for name in (name for name in first if other.get(name) != first[name]):
                        flag = name.replace("bits", "bit_precision")
                        raise OptionError(f"nodes 0 and {node} differ in --{flag}")
                yield communicator
        except AllreduceError as error:
            raise ClusterError(str(error)) from error
