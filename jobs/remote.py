"""A worker as the driver knows it, and the check that all of them arrived at the same end."""

from dataclasses import dataclass
from typing import Any

from terafit.allreduce.channel import Channel
from terafit.allreduce.handshake import Address
from terafit.allreduce.wire import Message
from terafit.jobs.listener import Result, WorkerReport
from terafit.jobs.scheduler import Reader
from terafit.learner.errors import ClusterError


@dataclass(eq=False, kw_only=True)
class Remote(Reader):
    name: str
    attempt: str
    address: Address
    channel: Channel
    ready: bool = False
    """It has built the task, and has left the last tree."""
    latest: list[int] | None = None
    """The generation and number of the last round whose state it holds, as of when it became ready."""

    @property
    def is_idle(self) -> bool:
        return self.ready and not self.reading

    def order(self, kind: str, **fields: Any) -> None:
        self.channel.send({"kind": kind, **fields})


def agreed_result(outcomes: dict[Remote, Message], recoveries: int) -> Result:
    """The result of a tree whose ranks, in order, have these outcomes."""
    rows = sum(sum(remote.held.values()) for remote in outcomes)
    first = next(iter(outcomes.values()))
    for remote, outcome in outcomes.items():
        if outcome["rows"] != rows:
            raise ClusterError(
                f"{rows} rows were read, but {remote.name} counted {outcome['rows']}: nothing is saved"
            )
        if outcome["checksum"] != first["checksum"]:
            raise ClusterError(f"{remote.name} ended with another model than rank 0: nothing is saved")
    splits = [(split, remote.is_near(split)) for remote in outcomes for split in remote.held]
    local_share = None
    if any(split.hosts for split, _ in splits):
        local_share = sum(split.size for split, near in splits if near) / sum(
            split.size for split, _ in splits
        )
    reports = [
        WorkerReport(remote.name, remote.held_bytes, **outcome["figures"])
        for remote, outcome in outcomes.items()
    ]
    return Result(first["summary"], rows, recoveries, local_share, tuple(reports))
